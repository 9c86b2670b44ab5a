"""Reads the CPU time of one thread from another."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Final

from duly.store.green import is_patched

_THREAD_BASIC_INFO: Final = 3
_INFO_WORDS: Final = 10


class ThreadClock:
    """The CPU time of the thread that made this object. Reading it does not release the GIL.

    It stands still once the thread has ended, and on a platform that cannot tell, as under gevent.
    """

    def __init__(self) -> None:
        self._read = _reader()
        self._last = 0.0
        self.advance()

    def advance(self) -> float:
        """Return the seconds of CPU that the thread has used since the last call."""
        before = self._last
        try:
            self._last = max(before, self._read())
        except OSError:  # the thread has ended
            return 0.0
        return self._last - before


def _reader() -> Callable[[], float]:
    if is_patched():
        return float
    if sys.platform == "darwin":
        return _mach_reader()
    if not hasattr(time, "pthread_getcpuclockid"):
        return float
    clock = time.pthread_getcpuclockid(threading.get_ident())
    return lambda: time.clock_gettime(clock)


def _mach_reader() -> Callable[[], float]:
    """macOS has no `pthread_getcpuclockid`. Its `thread_basic_info` begins with the user and the system time."""
    import ctypes

    system = ctypes.PyDLL(None)
    port = system.pthread_mach_thread_np(ctypes.c_void_p(threading.get_ident()))

    def read() -> float:
        info, words = (ctypes.c_int * _INFO_WORDS)(), ctypes.c_uint(_INFO_WORDS)
        system.thread_info(port, _THREAD_BASIC_INFO, info, ctypes.byref(words))
        return float(info[0] + info[2] + (info[1] + info[3]) / 1e6)

    return read
