"""A table of the running attempts that have a timeout, in memory that a child shares with its supervisor.

The supervisor reads it when C code holds the child's GIL, so that the child can neither enforce timeouts nor answer.
"""

import mmap
import os
import struct
import threading
import types
from collections.abc import Awaitable, Generator
from typing import Any, Final, NamedTuple

from duly.runtime.gevent_support import is_patched
from duly.worker.run import Run

_ROW: Final = struct.Struct("dqQ?63p")
_SHARES_THREAD: Final = struct.calcsize("dqQ")  # that field's offset
_EMPTY: Final = bytes(_ROW.size)
_SPARE_ROWS: Final = 1000  # for handlers that run on without a slot


class TimedAttempt(NamedTuple):
    """One row of the table. `thread` is the operating system's id for the handler's thread.

    `shares_thread` says that another job may be running on that thread: the handler is a greenlet, or a suspended
    coroutine.
    """

    timeout: float
    started: int
    thread: int
    shares_thread: bool
    job: bytes


def create(concurrency: int) -> int:
    """Create an empty table, and return its file descriptor."""
    if memory_file := getattr(os, "memfd_create", None):  # a container may have no folder to write to
        descriptor: int = memory_file("duly")
    else:
        import tempfile  # it is slow to load

        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, _ROW.size * (concurrency + _SPARE_ROWS))
    return descriptor


def read(descriptor: int) -> list[TimedAttempt]:
    with mmap.mmap(descriptor, 0) as memory:
        return [TimedAttempt(*row) for row in _ROW.iter_unpack(memory[:]) if row[0]]


class Table:
    """The child's side of the table. It does nothing until it is opened, which happens only under a supervisor."""

    def __init__(self) -> None:
        self._free: list[int] = []
        self._offsets: dict[Run, int] = {}

    def open(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, 0)
        os.close(descriptor)
        self._free = list(range(0, len(self._memory), _ROW.size))

    def add(self, run: Run, timeout: float) -> None:
        """List a run, if there is a free row. Call this on the thread that runs the handler."""
        try:
            self._offsets[run] = offset = self._free.pop()
        except IndexError:
            return
        thread, is_shared = threading.get_native_id(), run.definition.is_async or is_patched()
        _ROW.pack_into(self._memory, offset, timeout, run.started, thread, is_shared, run.id.encode())

    def remove(self, run: Run) -> None:
        if (offset := self._offsets.pop(run, None)) is not None:
            self._memory[offset : offset + _ROW.size] = _EMPTY
            self._free.append(offset)

    @types.coroutine
    def follow(self, run: Run, handler: Awaitable[Any]) -> Generator[Any, Any, Any]:
        """Await an async handler, and keep its row's `shares_thread` false exactly while the handler's code runs."""
        steps = handler.__await__()
        resume: Any = steps.send
        value = None
        while True:
            self._set_shares_thread(run, False)
            try:
                awaited = resume(value)
            except StopIteration as end:
                return end.value
            finally:
                value = None  # an error would hold this frame in a cycle
                self._set_shares_thread(run, True)
            try:
                resume, value = steps.send, (yield awaited)
            except BaseException as error:
                resume, value = steps.throw, error

    def close(self) -> None:
        """Empty the table for good, so that the supervisor never kills this process for a timeout."""
        for run in list(self._offsets):
            self.remove(run)
        self._free = []

    def _set_shares_thread(self, run: Run, shares: bool) -> None:
        if (offset := self._offsets.get(run)) is not None:
            self._memory[offset + _SHARES_THREAD] = shares


table: Final = Table()
