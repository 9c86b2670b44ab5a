"""This module has what duly must do differently in a process that gevent has monkey-patched."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from socket import socket
    from subprocess import Popen

_subscribers: list[Callable[[Any], None]] = []
with suppress(ImportError):  # gevent needs this package, and announces there what it patches
    _subscribers = import_module("zope.event").subscribers


def is_patched(module: str = "threading") -> bool:
    """Return whether gevent has patched a module. By default, that is whether it has turned threads into greenlets."""
    return bool(getattr(sys.modules.get("gevent.monkey"), "saved", {}).get(module))


def is_patched_except_threads() -> bool:
    """Return whether I/O yields to other greenlets while locks do not, as after `patch_all(thread=False)`."""
    return not is_patched() and any(map(is_patched, ("socket", "select", "time")))


def original(module: str, name: str) -> Any:
    """Return an attribute of a standard module as it was before any patch."""
    if is_patched(module):
        return sys.modules["gevent.monkey"].get_original(module, name)
    return getattr(import_module(module), name)


def start_program(command: list[str], **options: Any) -> "Popen[bytes]":
    """Start one of duly's own processes, in a new session so that a signal to this process's group misses it.

    gevent's `Popen` will not do: it runs the fork hooks, which wait for any exchange, and it fails on a native thread.
    """
    if is_patched("subprocess"):  # the original `Popen` needs these two unpatched, and gevent's does not use them
        plain_os = SimpleNamespace(**{name: original("os", name) for name in vars(import_module("os"))})
        vars(sys.modules["subprocess"]).update(os=plain_os, _fork_exec=original("subprocess", "_fork_exec"))
    process: Popen[bytes] = original("subprocess", "Popen")(command, start_new_session=True, **options)
    return process


def for_any_thread(sock: "socket") -> "socket":
    """Return the socket in a form that any thread may use. gevent's sockets belong to the thread that made them."""
    return original("socket", "socket")(fileno=sock.detach()) if is_patched_except_threads() else sock


def start_native_thread(target: Callable[[], object]) -> None:
    """Start a thread of the operating system, whether or not gevent has patched the process.

    `threading` does not list it, because gevent patches less if it finds that another thread is running.
    """
    original("_thread", "start_new_thread")(target, ())


def raise_in_greenlet(ident: int, error: type[BaseException], is_wanted: Callable[[], bool]) -> bool:
    """Raise `error` in a thread that is really a greenlet, if `is_wanted()` is still true at that moment.

    Return False, and do nothing, if the thread is native.
    """
    if not is_patched() or ident in sys._current_frames():
        return False
    import ctypes

    target = ctypes.cast(ident, ctypes.py_object).value  # gevent's id of a thread is the address of its greenlet
    import_module("gevent").get_hub().loop.run_callback(lambda: is_wanted() and target.throw(error))
    return True


def forget_other_greenlets() -> None:
    """Stop the parent's greenlets in a forked child. Unlike threads, they survive a fork and would go on working."""
    if is_patched():
        hubs = import_module("gevent.hub")
        hubs.get_hub().loop.destroy()  # `Hub.destroy` would switch to the main greenlet
        hubs.set_loop(None)
        hubs.set_hub(None)


def on_patch(callback: Callable[[str], object]) -> None:
    """Call `callback` with the name of each module that gevent patches later, as happens under gunicorn."""

    def on_event(event: Any) -> None:
        if type(event).__name__ == "GeventDidPatchModuleEvent":
            callback(event.module_name)

    _subscribers.append(on_event)


@contextmanager
def refusing_patches() -> Iterator[None]:
    """Keep gevent from patching the process. Its locks would raise `LoopExit` in the threads that already run."""

    def on_event(event: Any) -> None:
        if type(event).__name__ == "GeventWillPatchAllEvent" and not is_patched():
            text = "gevent may not patch a worker that is running. Call patch_all() at the top of the app's module"
            logging.getLogger("duly").warning(text)
            raise import_module("gevent.events").DoNotPatch

    _subscribers.append(on_event)
    try:
        yield
    finally:
        _subscribers.remove(on_event)
