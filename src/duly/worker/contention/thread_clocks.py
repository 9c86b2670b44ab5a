"""Reads one thread's CPU time, and the time that it has waited for a core, from another thread."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Final

from duly.runtime.gevent_support import is_patched

_THREAD_BASIC_INFO: Final = 3
_INFO_WORDS: Final = 10
_libc: Final = ctypes.PyDLL(None)  # its calls keep the GIL


class ThreadClock:
    """A clock of the CPU time of the thread that made this object. Reading it does not release the GIL.

    The clock stands still once the thread has ended, and where CPU time cannot be read, as under gevent.
    """

    def __init__(self) -> None:
        self._read = _reader()
        self._last = self._queued = 0.0
        is_listed = sys.platform == "linux" and self._read is not float
        self._schedstat = b"/proc/self/task/%d/schedstat" % threading.get_native_id() if is_listed else b""
        self.advance()

    def total(self) -> float:
        """Return the seconds of CPU that the thread has used, or 0 if it has ended."""
        try:
            return self._read()
        except OSError:
            return 0.0

    def advance(self) -> float:
        """Return the seconds of CPU that the thread has used since the last call."""
        before, self._last = self._last, max(self._last, self.total())
        return self._last - before

    def advance_queued(self) -> float:
        """Return the seconds that the thread has waited for a core since the last call. Only Linux tells."""
        if not self._schedstat or (file := _libc.open(self._schedstat, os.O_RDONLY | os.O_CLOEXEC)) < 0:
            return 0.0
        text = ctypes.create_string_buffer(80)
        _libc.read(file, text, ctypes.c_size_t(len(text) - 1))
        _libc.close(file)
        before, fields = self._queued, text.value.split()
        self._queued = int(fields[1]) / 1e9 if len(fields) > 1 else before
        return self._queued - before


def _reader() -> Callable[[], float]:
    """Return a function that reads the calling thread's CPU time. `float` stands for one that always gives 0."""
    if is_patched():
        return float
    if sys.platform == "darwin":
        return _mach_reader()
    if not hasattr(time, "pthread_getcpuclockid"):
        return float
    clock = time.pthread_getcpuclockid(threading.get_ident())
    return lambda: time.clock_gettime(clock)


def _mach_reader() -> Callable[[], float]:
    """Return a reader for macOS, which lacks `pthread_getcpuclockid`."""
    port = _libc.pthread_mach_thread_np(ctypes.c_void_p(threading.get_ident()))

    def read() -> float:
        info, words = (ctypes.c_int * _INFO_WORDS)(), ctypes.c_uint(_INFO_WORDS)
        _libc.thread_info(port, _THREAD_BASIC_INFO, info, ctypes.byref(words))
        return float(info[0] + info[2] + (info[1] + info[3]) / 1e6)  # user and system time, in seconds and microseconds

    return read
