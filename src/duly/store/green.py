"""What duly must do differently in a process that gevent has monkey-patched, where threads are greenlets."""

import sys
from collections.abc import Callable
from typing import Any


def is_patched() -> bool:
    """Whether gevent has turned this process's threads into greenlets."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(getattr(monkey, "saved", {}).get("threading"))


def start_native_thread(target: Callable[[], object]) -> None:
    """Start a thread of the operating system, whether or not gevent has patched the process.

    `threading` does not list it, because gevent patches less if it finds that another thread is running.
    """
    start: Any = sys.modules["_thread"].start_new_thread
    if is_patched():
        start = sys.modules["gevent.monkey"].get_original("_thread", "start_new_thread")
    start(target, ())


def on_patch(callback: Callable[[], object]) -> None:
    """Call `callback` if gevent patches threads later on, as gunicorn's gevent worker does after `--preload`."""

    def hear(event: object) -> None:
        if type(event).__name__ == "GeventDidPatchModuleEvent" and getattr(event, "module_name", "") == "threading":
            callback()

    try:
        from zope.event import subscribers  # type: ignore[import-untyped]  # gevent needs it, and announces there
    except ImportError:
        return
    subscribers.append(hear)
