"""This module sends requests through the caller's own database transaction."""

from collections import deque
from collections.abc import Iterator

from duly.model.clock import Clock
from duly.runtime.procedures import Answer, Request
from duly.store.batching.batch import Batch, PendingRequest
from duly.store.batching.sender import fresh_stamp
from duly.store.contract import Exchange, Transaction


class CallerTransaction:
    """The stand-in for a `RequestBatcher` under `within()`. It sends each request at once, and never resends."""

    def __init__(self, transaction: Transaction, clock: Clock | None) -> None:
        self._transaction = transaction
        self._clock = clock

    def call(self, request: Request) -> Answer:
        pending = PendingRequest(request, request.changes)
        for batch, exchange in self._exchanges(pending):
            batch.distribute(self._transaction.exchange(exchange), exchange.stamp)
        return pending.result()

    async def acall(self, request: Request) -> Answer:
        pending = PendingRequest(request, request.changes)
        for batch, exchange in self._exchanges(pending):
            batch.distribute(await self._transaction.aexchange(exchange), exchange.stamp)
        return pending.result()

    def _exchanges(self, pending: PendingRequest) -> Iterator[tuple[Batch, Exchange]]:
        """Yield the exchanges that a request needs. Distribute each reply before asking for the next."""
        queue = deque([pending])
        while queue:
            batch, now = Batch().fill(queue), self._clock() if self._clock else None
            yield batch, Exchange("", 0, fresh_stamp(), batch.changes, batch.reads, [*batch.notifications], now=now)
