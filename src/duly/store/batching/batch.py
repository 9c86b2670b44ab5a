"""This module packs waiting requests into one exchange, and distributes its reply among them."""

from collections import deque
from collections.abc import Sequence
from typing import Any, Final, Self

from msgspec import Struct

from duly.model.errors import StoreError
from duly.model.reads import JobsById, Read
from duly.model.rows import Row
from duly.model.writes import Ack, Add, Change, Check, Insert, Move, Post, Put, Refusal, Remove
from duly.runtime.procedures import Answer, Request
from duly.store.batching.partial_reads import READS_PER_EXCHANGE, PartialReads
from duly.store.contract import BURST_NOTIFICATION, BURST_SIZE, JOBS_NOTIFICATION, KEEPER_NOTIFICATION, Reply

_CAPACITY: Final = 16 * 2**20
_WRITE_COST: Final = _CAPACITY // 4000  # so that one figure bounds both the bytes and the writes of an exchange
MAX_REQUESTS: Final = 2000
_SUM_PREFIX: Final = "\0"  # marks a key that has only uncapped `Add`s, of which an exchange may hold many
_CHECK_PREFIX: Final = "\1"  # marks a `Check`, which an exchange may repeat


class PendingRequest(Struct, eq=False):
    """A request that waits to be sent, and its progress. It is finished once it has an `answer` or an `error`."""

    request: Request
    unsent: Sequence[Change]
    since: float = 0.0  # when it was queued, by `time.monotonic`
    waiter: Any = None  # whatever its owner needs in order to pass the answer on
    refusals: dict[int, Refusal] = {}
    busy: tuple[int, ...] = ()  # the indices of changes that met a lock, and must be sent again
    indices: Sequence[int] | None = None  # of the unsent changes in the request; None until some have been sent
    retry_at: float = 0.0
    partial: PartialReads | None = None  # set if its reads did not fit in the exchange that made its changes
    written: Answer | None = None  # that exchange's answer to the changes
    answer: Answer | None = None
    error: StoreError | None = None

    @property
    def reads(self) -> Sequence[Read]:
        """The reads that have yet to be answered."""
        return self.partial.remaining if self.partial else self.request.reads

    def result(self) -> Answer:
        """Return the answer, or raise the error."""
        if self.answer is None:
            assert self.error is not None
            raise type(self.error)(*self.error.args)  # a copy, because many callers may share one error
        return self.answer


class Batch(Struct, gc=False):
    """The changes and reads of several requests, combined for one exchange. Call `fill`, send it, then `distribute`."""

    changes: list[Change] = []
    reads: list[Read] = []
    notifications: set[str] = set()
    prune: int = 0
    durable: bool = False
    announce: list[str] = []
    _keys: set[str] = set()  # the jobs and records that its writes name
    _room: int = _CAPACITY
    # For each set of options of `JobsById`: the index of the one read that serves them all, and its rows by id.
    _merged_reads: dict[tuple[bool, bool, bool], tuple[int, dict[str, Row | None]]] = {}
    # For each request: how many of its changes are in the batch, and the index in `reads` of each of its reads.
    _parts: list[tuple[PendingRequest, int, Sequence[int]]] = []
    _queue: deque[PendingRequest] | None = None

    def fill(
        self, queue: deque[PendingRequest], max_requests: int = MAX_REQUESTS, max_reads: int = READS_PER_EXCHANGE
    ) -> Self:
        """Take as many requests from the head of the queue as one exchange can carry.

        If only some changes of a request fit, it stays at the head of the queue. Once the batch has `max_reads`, it
        takes only the changes of further requests, whose reads wait for the next exchange.
        """
        self._queue = queue
        while queue and len(self._parts) < max_requests:
            pending = queue[0]
            request, unsent = pending.request, pending.unsent
            taken = self.reserve(unsent)
            if request.durable and (taken or not unsent):
                self.durable = True
            if taken < len(unsent):
                self.changes += unsent[:taken]
                self._parts.append((pending, taken, ()))
                break
            queue.popleft()
            self.changes += unsent
            has_room_to_read = request.reads and len(self.reads) < max_reads
            self._parts.append((pending, taken, self._add_reads_of(pending) if has_room_to_read else ()))
            if (request.wake or request.prune or request.announce) and not pending.partial:
                self.notifications.update(request.wake)
                self.prune += request.prune
                self.announce += request.announce
        self.notifications |= notifications_for(self.changes)
        if self._merged_reads:
            for options, (index, rows) in self._merged_reads.items():
                self.reads[index] = JobsById(list(rows), *options)
        return self

    @property
    def requests(self) -> list[PendingRequest]:
        return [pending for pending, _, _ in self._parts]

    @property
    def wake(self) -> list[str]:
        is_burst = len(self.changes) >= BURST_SIZE and self.notifications
        return [*self.notifications, BURST_NOTIFICATION] if is_burst else [*self.notifications]

    def reserve(self, changes: Sequence[Change]) -> int:
        """Reserve room for changes, and return how many fit.

        It stops when the batch is full, or at a change that names a job or a record which the batch already has.
        """
        keys, room, taken = self._keys, self._room, 0
        for change in changes:
            if room <= 0:
                break
            write: Any
            for write in change if type(change) is tuple else (change,):
                kind = type(write)
                room -= _WRITE_COST
                if kind is Move or kind is Insert:
                    key = write.job.id if kind is Move else write.id
                    room -= len(write.notes) + len(write.body or b"")
                elif kind is Post:
                    room -= len(write.body)
                    continue
                elif kind is Ack:
                    continue
                elif kind is Remove:
                    key = write.job.id
                else:
                    key = write.key
                    if kind is Put:
                        room -= len(write.value)
                    elif kind is Check or (kind is Add and write.cap is None):
                        mark = f"{_CHECK_PREFIX}{write.expect} {key}" if kind is Check else _SUM_PREFIX + key
                        if mark in keys:
                            continue
                        keys.add(mark)
                if key in keys and (taken or self._parts):
                    return taken
                keys.add(key)
            taken += 1
        self._room = room
        return taken

    def _add_reads_of(self, pending: PendingRequest) -> list[int]:
        """Add as many of a request's reads as fit, and return the index of each in the batch.

        Reads of jobs by id are merged into one, since every waiting handle makes its own. The reads of a request that
        has been cut short stay apart, so that the budget goes to one request after another.
        """
        read_indices = []
        for what in pending.reads[: READS_PER_EXCHANGE - len(self.reads)]:
            index = len(self.reads)
            if isinstance(what, JobsById) and not pending.partial:
                index, rows = self._merged_reads.setdefault((what.bodies, what.watch, what.notes), (index, {}))
                rows.update(dict.fromkeys(what.ids))
            if index == len(self.reads):
                self.reads.append(what)
            read_indices.append(index)
        return read_indices

    def _items_for(self, pending: PendingRequest, what: Read, index: int, reply: Reply) -> list[Any]:
        if isinstance(what, JobsById) and not pending.partial:
            return list(filter(None, map(self._merged_reads[what.bodies, what.watch, what.notes][1].get, what.ids)))
        return reply.reads[index]

    def _collect_reads(
        self, pending: PendingRequest, read_indices: Sequence[int], reply: Reply
    ) -> list[list[Any]] | None:
        """Return the answers to all of a request's reads, or None if some are still to be made.

        A request that had to share the budget starts its reads over, so that they see one instant if they can.
        """
        reads, cut = pending.reads, reply.cut
        found = [self._items_for(pending, what, index, reply) for what, index in zip(reads, read_indices, strict=False)]
        complete = (
            len(found) if cut is None else next((n for n, index in enumerate(read_indices) if index >= cut), len(found))
        )
        if complete == len(reads) and not pending.partial:
            return found
        is_first = pending.partial and read_indices and read_indices[0] == 0
        partial = pending.partial = pending.partial or PartialReads(reads)
        if complete == len(reads) or is_first or len(self._parts) == 1:
            partial.add(
                found[:complete], found[complete] if complete < len(found) and read_indices[complete] == cut else []
            )
        return None if partial.remaining else partial.answers

    def distribute(self, reply: Reply, stamp: int) -> tuple[list[PendingRequest], list[PendingRequest]]:
        """Give each request its part of the reply. Return the answered requests, and those that met a lock.

        The latter now hold the changes to send again. Requests that still have reads to make go back to the head of the
        queue.
        """
        unread = []
        answered, blocked, first = [], [], 0
        if self._merged_reads:
            for index, rows in self._merged_reads.values():
                rows.update((row.id, row) for row in reply.reads[index])
        for pending, taken, read_indices in self._parts:
            is_all_sent, in_parts = taken == len(pending.unsent), pending.indices is not None
            if reply.refusals or not is_all_sent:
                _record_refusals(pending, taken, reply.refusals, first)
            first += taken
            if not is_all_sent:
                continue
            if pending.busy:
                pending.unsent = [pending.request.changes[index] for index in pending.busy]
                pending.indices, pending.busy = pending.busy, ()
                blocked.append(pending)
                continue
            answer = pending.written or Answer(reply.now, stamp, pending.refusals, [], reply.pruned, in_parts)
            if pending.request.reads:
                if (found := self._collect_reads(pending, read_indices, reply)) is None:
                    pending.unsent, pending.written, answer.in_parts = (), answer, True
                    unread.append(pending)
                    continue
                answer.now, answer.reads = reply.now, found
            pending.answer = answer
            answered.append(pending)
        if unread and self._queue is not None:
            self._queue.extendleft(reversed(unread))
        return answered, blocked


def notifications_for(changes: Sequence[Change]) -> set[str]:
    """Return the notifications that wake workers for the ready or scheduled jobs and the messages in these changes."""
    notifications, last_queue = set(), ""
    write: Any
    for change in changes:
        for write in change if type(change) is tuple else (change,):
            kind = type(write)
            if kind is Move or kind is Insert:
                if write.state == "ready" or not write.place:
                    queue = write.job.queue if kind is Move else write.queue
                    if queue is not last_queue:  # neighbours mostly share one
                        notifications.add(JOBS_NOTIFICATION + (last_queue := queue))
            elif kind is Post and write.wakes:
                notifications.add(KEEPER_NOTIFICATION + write.kind)
    return notifications


def _record_refusals(pending: PendingRequest, taken: int, refusals: dict[int, Refusal], first: int) -> None:
    """Record the refusals of a request's `taken` changes, which start at `first` in the batch, and mark them sent."""
    indices = pending.indices or range(len(pending.unsent))
    for position, index in enumerate(indices[:taken], first):
        if (refusal := refusals.get(position)) is None:
            continue
        if refusal.busy:
            pending.busy += (index,)
        else:
            pending.refusals[index] = refusal
    pending.unsent, pending.indices = pending.unsent[taken:], indices[taken:]
