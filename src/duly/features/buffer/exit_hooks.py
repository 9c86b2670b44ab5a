"""Sends what buffers still hold as the interpreter exits."""

import atexit
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Final

to_flush: Final[set[Callable[[], object]]] = set()
to_close: Final[set[Callable[[], object]]] = set()


@cache
def watch_exit() -> None:
    """Register the exit hooks, once.

    `atexit` alone is too late. By then thread pools refuse work, so an async send cannot even look up a host, and the
    children of `multiprocessing` never get there. So buffers are also flushed by the earlier hook that shuts those
    pools down.
    """
    atexit.register(_call_each, to_close)
    with suppress(RuntimeError):  # the exit has begun
        import_module("concurrent.futures.thread")  # its hook must be registered before ours, to run after it
        threading._register_atexit(_call_each, to_flush)  # type: ignore[attr-defined]


def _call_each(actions: set[Callable[[], object]]) -> None:
    for action in list(actions):
        action()
