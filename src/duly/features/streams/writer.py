"""The writer takes a run's items from its handler, and has the worker's thread store them in batches."""

import os
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Final

from duly.client.serialization.codec import untyped_codec
from duly.features.streams import chunks
from duly.features.streams.chunks import FEATURE
from duly.model.errors import DulyError, InvalidValue, LeaseLost
from duly.model.notes import Notes
from duly.model.writes import ABSENT, Change, Check, Move, Put, writes_of
from duly.runtime.procedures import Procedure, Request, read

if TYPE_CHECKING:
    from concurrent.futures import Future

    from duly.worker.run import Run

_BUFFER_BYTES: Final = 2**20
_ITEM_OVERHEAD: Final = 40  # what an item takes in memory besides its bytes
_STOP_CHECK_GAP: Final = 0.05


class Writer:
    """The `StreamWriter` of one run. Thread-safe.

    One write is in flight at a time, and the next takes all that was emitted meanwhile. So no item waits for a batch to
    fill. The run's outcome carries whatever is not known to be stored: storing a chunk twice does no harm.
    """

    def __init__(self, run: "Run") -> None:
        self._run = run
        self._max_item = run.owner.core.max_size
        self._limit = chunks.size_limit(run.owner.core, run.definition)
        self._codec = untyped_codec("item")
        self._lock = threading.RLock()
        self._items: list[bytes] = []  # not yet numbered
        self._unconfirmed: list[Put] = []  # numbered, and perhaps not stored
        self._end = None if FEATURE in run.notes.features else chunks.start_of_run([], run.attempt)
        self._emitted_bytes = 0
        self._buffered = 0  # the memory that `_items` and `_unconfirmed` take
        self._writing: Future[None] | None = None
        self._stamp = ABSENT  # of the writer record
        self._is_closed = False

    def emit(self, item: object) -> None:
        stored = self._encode(item)
        while writing := self._add(stored):
            with suppress(TimeoutError):
                writing.exception(_STOP_CHECK_GAP)

    async def aemit(self, item: object) -> None:
        stored = self._encode(item)
        while writing := self._add(stored):
            with suppress(LeaseLost):  # `_add` raises it
                await sys.modules["asyncio"].wrap_future(writing)

    def prepare(self) -> Procedure[None]:
        if self._end is None:
            end = chunks.start_of_run((yield from read(chunks.last_chunks(self._run.id))), self._run.attempt)
            with self._lock:
                self._end = self._end or end  # if another thread was first, this read may have found its items

    def mark(self, notes: Notes) -> None:
        chunks.mark(notes)

    def add_rest(self, outcome: Change) -> Change:
        return (*writes_of(outcome), *self._cut()[0])

    def _encode(self, item: object) -> bytes:
        try:
            return self._codec.dump(item, self._max_item)
        except InvalidValue as error:
            raise InvalidValue(f"cannot emit to the stream of job {self._run.id}: {error}") from None

    def _add(self, item: bytes) -> "Future[None] | None":
        """Add an item to the buffer. If that is full, return the write to wait for instead."""
        run = self._run
        if os.getpid() != run.owner.pid:
            raise DulyError(f"cannot emit to the stream of job {run.id} from a forked process. Emit in the handler's.")
        with self._lock:
            if run.completed:
                raise DulyError(f"cannot emit to the stream of job {run.id} after complete(). Emit before it.")
            if self._is_closed or run.is_closed or run.ended or run.cause:
                raise LeaseLost(f"cannot emit to the stream of job {run.id}: this attempt no longer holds the job.")
            if self._emitted_bytes + len(item) > self._limit:
                raise chunks.too_long(run.id, self._limit)
            if self._buffered >= _BUFFER_BYTES and self._writing:
                if run.stop and run.cancelled:
                    raise LeaseLost(f"cannot emit to the stream of job {run.id}: the attempt has been told to stop.")
                return self._writing
            self._emitted_bytes += len(item)
            self._buffered += len(item) + _ITEM_OVERHEAD
            self._items.append(item)
            if self._writing is None:
                self._start_writing()
        return None

    def _start_writing(self) -> None:
        self._writing = writing = self._run.owner.session.submit(self._write())
        writing.add_done_callback(self._after_writing)

    def _after_writing(self, writing: "Future[None]") -> None:
        with self._lock:
            self._writing = None
            self._is_closed |= writing.exception() is not None  # the worker has stopped
            if self._items and not self._is_closed:
                self._start_writing()

    def _cut(self) -> tuple[list[Put], int]:
        """Number the new items. Return the writes of all that may not be stored yet, and the room that those take."""
        with self._lock:
            if self._end:  # or else the handler first emitted as its job was being handed back
                puts, self._end = chunks.append(self._run.id, self._end, self._items)
                self._items, self._unconfirmed = [], self._unconfirmed + puts
            return self._unconfirmed, self._buffered

    def _write(self) -> Procedure[None]:
        """Store the items that are waiting. This runs on the worker's thread."""
        run = self._run
        yield from self.prepare()
        puts, room = self._cut()
        while not (run.cause or run.is_closed):
            is_open = self._stamp != ABSENT
            guard = [Check(chunks.writer_key(run.id), self._stamp)] if is_open else chunks.opening(run.row, run.notes)
            answer = yield Request([(*guard, *puts)], announce=[chunks.notification(run.id)])
            if not (refusal := answer.refusals.get(0)):
                if isinstance(guard[0], Move) and not run.cause:
                    self._stamp = answer.stamp
                    run.note_write(guard[0], answer.stamp)
                with self._lock:
                    self._unconfirmed, self._buffered = self._unconfirmed[len(puts) :], self._buffered - room
                return
            if is_open:  # the job has ended or been taken away
                yield from run.owner.reread([run.id])
                break
            if run.cause or not run.owner.catch_up(run, refusal.job):
                break
        self._is_closed = True
