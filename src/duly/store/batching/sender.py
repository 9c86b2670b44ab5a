"""This module delivers exchanges over one connection, and resends them so that each is applied exactly once."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Final

from msgspec.structs import replace

from duly.model.clock import Clock
from duly.model.errors import StoreError, StoreUnavailable
from duly.model.reads import JobsById
from duly.model.writes import Refusal
from duly.runtime.procedures import Request
from duly.runtime.threads import ForkAware
from duly.store.batching.batch import MAX_REQUESTS, Batch, PendingRequest
from duly.store.batching.partial_reads import READS_PER_EXCHANGE, PartialReads
from duly.store.batching.size_limits import Budget, split_changes, was_withdrawn, withdrawal_of
from duly.store.contract import FULL_BUDGET, Claim, Exchange, Reply, Store

_FIRST_PAUSE: Final = 0.01
_LONGEST_PAUSE: Final = 0.5


def fresh_stamp() -> int:
    """Return a random stamp. It is odd, so that it is never ABSENT, and has room to grow."""
    return int.from_bytes(os.urandom(8)) >> 3 | 1


class Sender(ForkAware):
    """One connection, and the queue of requests that wait for it.

    Any thread may append to `queue`. One thread at a time may take batches and send them. `blocked` has the requests
    that met a lock, until they are due again.

    A second sender that only helps `main` resends over `main`'s connection, since the server may have no other to give.
    """

    def __init__(self, store: Store, clock: Clock | None, main: "Sender | None" = None) -> None:
        self._main = main
        self._store = store
        self._connection = store.connection()
        self._clock = clock
        self.watch_forks()

    def _reset(self) -> None:
        self.queue: deque[PendingRequest] = deque()
        self.blocked: list[PendingRequest] = []
        self._in_use = threading.Lock()
        self._id = os.urandom(12).hex()
        self._sequence = 0
        self._budget = Budget()
        self._max_reads = READS_PER_EXCHANGE
        self.stamp = fresh_stamp()

    def next_batch(self, max_requests: int = MAX_REQUESTS) -> Batch:
        """Take the next batch from the queue, after adding the blocked requests that are due."""
        if self.blocked:
            now = time.monotonic()
            self.queue += [pending for pending in self.blocked if pending.retry_at <= now]
            self.blocked = [pending for pending in self.blocked if pending.retry_at > now]
        return Batch().fill(self.queue, max_requests, self._max_reads)

    def next_retry(self) -> float:
        """Return when, by `time.monotonic`, the next blocked request is due."""
        return min([pending.retry_at for pending in self.blocked]) if self.blocked else float("inf")

    def send(
        self, batch: Batch, should_retry: Callable[[StoreError], bool], claim: Claim | None = None
    ) -> tuple[Reply, list[PendingRequest]]:
        """Send a batch. Return the reply, and the requests that are now answered."""
        reply = self.exchange(batch, should_retry, claim)
        answered, blocked = batch.distribute(reply, self.stamp)
        if batch.reads:  # a store may work on reads that it then has no room for, so send about as many as fit
            self._max_reads = min(2 * (self._max_reads if reply.cut is None else reply.cut + 1), READS_PER_EXCHANGE)
        for pending in blocked:
            now = time.monotonic()
            pending.retry_at = now + min(_FIRST_PAUSE + (now - pending.since) / 4, _LONGEST_PAUSE)
            self.blocked.append(pending)
        return reply, answered

    def exchange(
        self, contents: Batch | Request, should_retry: Callable[[StoreError], bool], claim: Claim | None = None
    ) -> Reply:
        """Make one exchange. After each failure, `should_retry` says whether to try again.

        The reply has every claimed job. The reads of a request are answered in full; those of a batch may be cut.
        """
        self.stamp += 2
        reads = contents.reads and contents.reads[:READS_PER_EXCHANGE]
        exchange = Exchange(self._id, 0, self.stamp, contents.changes, reads, contents.wake, claim, contents.prune)
        exchange.durable, exchange.announce = contents.durable, contents.announce
        reply = self._deliver(exchange, should_retry)
        if reads and type(contents) is Request and (reply.cut is not None or len(reads) < len(contents.reads)):
            partial = PartialReads(contents.reads)
            _add_reads(partial, reply)
            reply.reads = self._read_remaining(partial, should_retry)
        return reply

    def _read_remaining(self, partial: PartialReads, should_retry: Callable[[StoreError], bool]) -> list[list[Any]]:
        while reads := partial.remaining[:READS_PER_EXCHANGE]:
            _add_reads(partial, self._deliver(Exchange(self._id, 0, self.stamp, reads=reads), should_retry))
        return partial.answers

    def _deliver(self, exchange: Exchange, should_retry: Callable[[StoreError], bool]) -> Reply:
        """Number an exchange, and send it until it is answered. Each resend has a smaller budget than the last."""
        budget = self._budget
        if budget.size < FULL_BUDGET:
            budget.grow_if_due()
            exchange.budget = budget.size
            if len(split_changes(exchange.changes, budget.size)) > 1:
                return self._deliver_in_parts(exchange, should_retry)
        self._sequence = exchange.sequence = self._sequence + 1
        # `carrier` is the sender whose connection is used. `sent` is the exchange, or its withdrawal once it is too
        # large for the budget.
        pause, carrier, sent = 0.0, self, exchange
        while True:
            if self._clock:
                sent.now = self._clock()
            try:
                with carrier._in_use:
                    if interceptor := self._store.interceptor:
                        reply = interceptor(sent, carrier._connection.exchange)
                    else:
                        reply = carrier._connection.exchange(sent)
                break
            except StoreError as error:
                if isinstance(error, StoreUnavailable):
                    budget.shrink()
                    if sent is exchange and len(split_changes(exchange.changes, budget.size)) > 1:
                        sent = withdrawal_of(exchange)
                    sent.budget = budget.size
                if carrier._main:
                    carrier = carrier._main
                elif not should_retry(error):
                    raise
            time.sleep(pause)
            pause = min(pause * 2 or _FIRST_PAUSE, _LONGEST_PAUSE)
        if sent is not exchange and was_withdrawn(exchange, reply):
            return self._deliver_in_parts(exchange, should_retry, reply.promoted)
        if ids := reply.jobs_left_out:
            [jobs] = self._read_remaining(PartialReads([JobsById(ids, bodies=True)]), should_retry)
            claimed = {job.id: job for job in jobs if job.stamp == exchange.stamp + 1}
            reply.jobs = reply.jobs + [claimed[id] for id in ids if id in claimed]
        return reply

    def _deliver_in_parts(
        self, exchange: Exchange, should_retry: Callable[[StoreError], bool], promoted: Sequence[str] = ()
    ) -> Reply:
        """Send the changes a few at a time, and then the claim and the reads.

        The changes name different jobs, so they can share a stamp. A worker's parts carry an empty claim, because a
        full store takes changes only with one. An empty claim may promote jobs, so the real claim needs a stamp of its
        own.
        """
        refusals: dict[int, Refusal] = {}
        first, empty = 0, exchange.claim and Claim(exchange.claim.worker_id)
        for part in split_changes(exchange.changes, self._budget.size):
            reply = self._deliver(
                replace(exchange, changes=part, reads=(), wake=(), claim=empty, prune=0, announce=()), should_retry
            )
            refusals |= {first + index: refusal for index, refusal in reply.refusals.items()}
            first, promoted = first + len(part), [*promoted, *reply.promoted]
        reply = self._deliver(replace(exchange, changes=(), stamp=fresh_stamp()), should_retry)
        return replace(reply, refusals=refusals, promoted=[*promoted, *reply.promoted])

    def close(self) -> None:
        with self._in_use:
            self._connection.close()

    def before_fork(self) -> None:
        """Close the connection. A shared socket garbles replies, and a shared SQLite connection can lose commits."""
        self._in_use.acquire()
        self._connection.close()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._reset()
        else:
            self._in_use.release()


def _add_reads(partial: PartialReads, reply: Reply) -> None:
    partial.add(reply.reads[: reply.cut], [] if reply.cut is None else reply.reads[reply.cut])
