"""Packs waiting requests into one exchange, and deals its reply back out."""

from collections import deque
from collections.abc import Sequence
from typing import Any, Final, Self

from msgspec import Struct

from duly.model.errors import StoreError
from duly.model.reads import JobsById, Read
from duly.model.rows import Row
from duly.model.writes import Ack, Add, Change, Insert, Move, Post, Put, Refusal, Remove
from duly.store.contract import Reply
from duly.store.partial_reads import READS_PER_EXCHANGE, PartialReads
from duly.store.procedures import Answer, Request

JOBS_WORD: Final = "jobs "
KEEPER_WORD: Final = "keeper "

_ROOM: Final = 16 * 2**20
_WRITE_COST: Final = _ROOM // 4000  # so that one figure bounds both the bytes and the writes of an exchange
MOST_TICKETS: Final = 2000
_SUM: Final = "\0"  # marks a record that only takes plain sums, of which an exchange may hold many


class Ticket(Struct, eq=False):
    """A request on its way. It is finished once it has an `answer` or an `error`."""

    request: Request
    unsent: Sequence[Change]
    since: float = 0.0
    waiter: Any = None
    refusals: dict[int, Refusal] = {}
    busy: tuple[int, ...] = ()
    indices: Sequence[int] | None = None  # of the unsent changes in the request; None until some have gone
    retry_at: float = 0.0
    partial: PartialReads | None = None  # once its changes are made, if its reads did not fit in the same exchange
    written: Answer | None = None  # what that exchange said of the changes
    answer: Answer | None = None
    error: StoreError | None = None

    @property
    def reads(self) -> Sequence[Read]:
        """Those that have yet to be answered."""
        return self.partial.remaining if self.partial else self.request.reads

    def result(self) -> Answer:
        if self.answer is None:
            assert self.error is not None
            raise type(self.error)(*self.error.args)  # many callers may share one failure
        return self.answer


class Batch(Struct, gc=False):
    changes: list[Change] = []
    reads: list[Read] = []
    words: set[str] = set()
    prune: int = 0
    durable: bool = False
    _keys: set[str] = set()
    _room: int = _ROOM
    _by_id: dict[tuple[bool, bool, bool], tuple[int, dict[str, Row | None]]] = {}
    _parts: list[tuple[Ticket, int, Sequence[int]]] = []
    _queue: deque[Ticket] | None = None

    def fill(self, queue: deque[Ticket], most: int = MOST_TICKETS, most_reads: int = READS_PER_EXCHANGE) -> Self:
        """Take the longest run from the head of the queue that one exchange can carry.

        Once it has `most_reads`, it takes only the changes of further tickets, whose reads wait for the next exchange.
        """
        self._queue = queue
        while queue and len(self._parts) < most:
            ticket = queue[0]
            taken = self.admit(ticket.unsent)
            if ticket.request.durable and (taken or not ticket.unsent):
                self.durable = True
            if taken < len(ticket.unsent):
                self.changes += ticket.unsent[:taken]
                self._parts.append((ticket, taken, ()))
                break
            queue.popleft()
            request = ticket.request
            self.changes += ticket.unsent
            asks = request.reads and len(self.reads) < most_reads
            self._parts.append((ticket, taken, self._ask(ticket) if asks else ()))
            if (request.wake or request.prune) and not ticket.partial:
                self.words.update(request.wake)
                self.prune += request.prune
        if self._by_id:
            for options, (index, rows) in self._by_id.items():
                self.reads[index] = JobsById(list(rows), *options)
        return self

    @property
    def tickets(self) -> list[Ticket]:
        return [ticket for ticket, _, _ in self._parts]

    @property
    def wake(self) -> list[str]:
        return [*self.words]

    def admit(self, changes: Sequence[Change]) -> int:
        """How many of these fit: up to one that names a job or a record a second time, or until the batch is full."""
        keys, room, queue, taken = self._keys, self._room, None, 0
        for change in changes:
            if room <= 0:
                break
            write: Any
            for write in change if type(change) is tuple else (change,):
                kind = type(write)
                room -= _WRITE_COST
                if kind is Insert or kind is Move:
                    job = write if kind is Insert else write.job
                    key = job.id
                    room -= len(write.notes) + len(write.body or b"")
                    if job.queue is not queue and (write.state == "ready" or not write.place):
                        queue = job.queue
                        self.words.add(JOBS_WORD + queue)
                elif kind is Post:
                    room -= len(write.body)
                    if write.wakes:
                        self.words.add(KEEPER_WORD + write.kind)
                    continue
                elif kind is Ack:
                    continue
                elif kind is Remove:
                    key = write.job.id
                else:
                    key = write.key
                    if kind is Put:
                        room -= len(write.value)
                    elif kind is Add and write.cap is None:
                        if _SUM + key in keys:
                            continue
                        keys.add(_SUM + key)
                if key in keys and (taken or self._parts):
                    return taken
                keys.add(key)
            taken += 1
        self._room = room
        return taken

    def _ask(self, ticket: Ticket) -> list[int]:
        """Where the answers to its reads will be, for as many of them as the exchange has room for.

        Reads of jobs by id become one, since every waiting handle makes its own. Those of a ticket that has been cut
        stay apart, so that the budget goes to one ticket after another.
        """
        places = []
        for what in ticket.reads[: READS_PER_EXCHANGE - len(self.reads)]:
            index = len(self.reads)
            if isinstance(what, JobsById) and not ticket.partial:
                index, rows = self._by_id.setdefault((what.bodies, what.watch, what.notes), (index, {}))
                rows.update(dict.fromkeys(what.ids))
            if index == len(self.reads):
                self.reads.append(what)
            places.append(index)
        return places

    def _found(self, ticket: Ticket, what: Read, index: int, reply: Reply) -> list[Any]:
        if isinstance(what, JobsById) and not ticket.partial:
            return list(filter(None, map(self._by_id[what.bodies, what.watch, what.notes][1].get, what.ids)))
        return reply.reads[index]

    def _deal_reads(self, ticket: Ticket, places: Sequence[int], reply: Reply) -> list[list[Any]] | None:
        """The answers to all of a ticket's reads, or None if some are still to be made.

        A ticket that had to share the budget starts its reads over, so that they see one instant if they can.
        """
        reads, cut = ticket.reads, reply.cut
        found = [self._found(ticket, what, index, reply) for what, index in zip(reads, places, strict=False)]
        whole = len(found) if cut is None else next((n for n, index in enumerate(places) if index >= cut), len(found))
        if whole == len(reads) and not ticket.partial:
            return found
        is_first = ticket.partial and places and places[0] == 0
        partial = ticket.partial = ticket.partial or PartialReads(reads)
        if whole == len(reads) or is_first or len(self._parts) == 1:
            partial.add(found[:whole], found[whole] if whole < len(found) and places[whole] == cut else [])
        return None if partial.remaining else partial.answers

    def deal(self, reply: Reply, stamp: int) -> tuple[list[Ticket], list[Ticket]]:
        """The tickets that are answered, and those that met a lock and now hold the changes to send again.

        Those that still have reads to make go back to the head of the queue.
        """
        unread = []
        answered, blocked, first = [], [], 0
        if self._by_id:
            for index, rows in self._by_id.values():
                rows.update((row.id, row) for row in reply.reads[index])
        for ticket, taken, places in self._parts:
            whole, in_parts = taken == len(ticket.unsent), ticket.indices is not None
            if reply.refusals or not whole:
                _note_refusals(ticket, taken, reply.refusals, first)
            first += taken
            if not whole:
                continue
            if ticket.busy:
                ticket.unsent = [ticket.request.changes[index] for index in ticket.busy]
                ticket.indices, ticket.busy = ticket.busy, ()
                blocked.append(ticket)
                continue
            answer = ticket.written or Answer(reply.now, stamp, ticket.refusals, [], reply.pruned, in_parts)
            if ticket.request.reads:
                if (found := self._deal_reads(ticket, places, reply)) is None:
                    ticket.unsent, ticket.written, answer.in_parts = (), answer, True
                    unread.append(ticket)
                    continue
                answer.now, answer.reads = reply.now, found
            ticket.answer = answer
            answered.append(ticket)
        if unread and self._queue is not None:
            self._queue.extendleft(reversed(unread))
        return answered, blocked


def with_words(request: Request) -> Request:
    """With all that is to be announced, for a request that has at most one change and an exchange to itself."""
    job: Any = request.changes and request.changes[0]
    if type(job) is tuple and len(job) == 2 and type(job[1]) is Put:
        job = job[0]
    if type(job) is Insert and job.state == "ready" and not request.wake:  # the usual enqueue, spared a batch
        return Request(request.changes, request.reads, [JOBS_WORD + job.queue], request.prune, request.durable)
    batch = Batch(words={*request.wake})
    batch.admit(request.changes)
    return Request(request.changes, request.reads, batch.wake, request.prune, request.durable)


def _note_refusals(ticket: Ticket, taken: int, refusals: dict[int, Refusal], first: int) -> None:
    indices = ticket.indices or range(len(ticket.unsent))
    for position, index in enumerate(indices[:taken], first):
        if (refusal := refusals.get(position)) is None:
            continue
        if refusal.busy:
            ticket.busy += (index,)
        else:
            ticket.refusals[index] = refusal
    ticket.unsent, ticket.indices = ticket.unsent[taken:], indices[taken:]
