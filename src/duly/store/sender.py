"""Sends batches over one connection, again and again if need be, so that each applies once."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Final

from duly.model.clock import Clock
from duly.model.errors import StoreError
from duly.store.batch import MOST_TICKETS, Batch, Ticket
from duly.store.contract import Claim, Exchange, Reply, Store
from duly.store.procedures import Request
from duly.store.threads import ForkAware

_FIRST_PAUSE: Final = 0.01
_LONGEST_PAUSE: Final = 0.5


def fresh_stamp() -> int:
    return int.from_bytes(os.urandom(8)) >> 3 | 1


class Sender(ForkAware):
    """Any thread may append to `queue`. One at a time may take batches and send them.

    One that is only an extra for `main` resends over that one's connection: the server may have no other to give.
    """

    def __init__(self, store: Store, clock: Clock | None, main: "Sender | None" = None) -> None:
        self._main = main
        self._store = store
        self._connection = store.connection()
        self._clock = clock
        self._begin()
        self.watch_forks()

    def _begin(self) -> None:
        self.queue: deque[Ticket] = deque()
        self.blocked: list[Ticket] = []
        self._in_use = threading.Lock()
        self._id = os.urandom(12).hex()
        self._sequence = 0
        self.stamp = fresh_stamp()

    def next_batch(self, most: int = MOST_TICKETS) -> Batch:
        if self.blocked:
            now = time.monotonic()
            self.queue += [ticket for ticket in self.blocked if ticket.retry_at <= now]
            self.blocked = [ticket for ticket in self.blocked if ticket.retry_at > now]
        return Batch().fill(self.queue, most)

    def next_retry(self) -> float:
        """When, by `time.monotonic`, a ticket that met a lock is due again."""
        return min([ticket.retry_at for ticket in self.blocked]) if self.blocked else float("inf")

    def send(
        self, batch: Batch, persist: Callable[[StoreError], bool], claim: Claim | None = None
    ) -> tuple[Reply, list[Ticket]]:
        """The reply, and the tickets that it finished."""
        reply = self.exchange(batch, persist, claim)
        answered, blocked = batch.deal(reply, self.stamp)
        for ticket in blocked:
            now = time.monotonic()
            ticket.retry_at = now + min(_FIRST_PAUSE + (now - ticket.since) / 4, _LONGEST_PAUSE)
            self.blocked.append(ticket)
        return reply, answered

    def exchange(
        self, load: Batch | Request, persist: Callable[[StoreError], bool], claim: Claim | None = None
    ) -> Reply:
        """After each failure, `persist` says whether to try again."""
        self._sequence += 1
        self.stamp += 2
        exchange = Exchange(
            self._id, self._sequence, self.stamp, load.changes, load.reads, load.wake, claim, load.prune
        )
        exchange.durable = load.durable
        pause, carrier = 0.0, self
        while True:
            if self._clock:
                exchange.now = self._clock()
            try:
                with carrier._in_use:
                    if interceptor := self._store.interceptor:
                        return interceptor(exchange, carrier._connection.exchange)
                    return carrier._connection.exchange(exchange)
            except StoreError as error:
                if carrier._main:
                    carrier = carrier._main
                elif not persist(error):
                    raise
            time.sleep(pause)
            pause = min(pause * 2 or _FIRST_PAUSE, _LONGEST_PAUSE)

    def close(self) -> None:
        with self._in_use:
            self._connection.close()

    def before_fork(self) -> None:
        """A socket shared with a child garbles both; a SQLite connection that crosses a fork can lose commits."""
        self._in_use.acquire()
        self._connection.close()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._begin()
        else:
            self._in_use.release()
