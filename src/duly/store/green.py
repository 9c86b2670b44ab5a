"""What duly must do differently in a process that gevent has monkey-patched, where threads are greenlets."""

import sys
from collections.abc import Callable
from importlib import import_module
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


def raise_in_greenlet(ident: int, error: type[BaseException], is_wanted: Callable[[], bool]) -> bool:
    """Have `error` raised where a patched thread is waiting, if it `is_wanted` then. False if the thread is native."""
    if not is_patched() or ident in sys._current_frames():
        return False
    import ctypes

    target = ctypes.cast(ident, ctypes.py_object).value  # gevent's id of a thread is the address of its greenlet
    import_module("gevent").get_hub().loop.run_callback(lambda: is_wanted() and target.throw(error))
    return True


def forget_other_greenlets() -> None:
    """Call this in a forked child. Threads do not survive a fork, but greenlets do, and would go on with their work."""
    if is_patched():
        hubs = import_module("gevent.hub")
        hubs.get_hub().loop.destroy()  # `Hub.destroy` would switch to the main greenlet
        hubs.set_loop(None)
        hubs.set_hub(None)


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
