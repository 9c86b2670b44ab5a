"""Runs procedures on the worker's thread, so that all their requests share its exchanges."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from time import monotonic
from typing import Any, Final, TypeVar

from duly.client.store_client import StoreClient
from duly.model.errors import LeaseLost, StoreError
from duly.model.rows import Row
from duly.runtime.procedures import Answer, Procedure
from duly.runtime.threads import Wakeup
from duly.store.batching.batch import PendingRequest
from duly.store.batching.sender import Sender
from duly.store.contract import Claim, Reply

T = TypeVar("T")

_WORTH_A_CONNECTION: Final = 200
_WORTH_GATHERING: Final = 4
_LULL: Final = 0.0003
_LONGEST_GATHERING: Final = 0.004


class StoreSession:
    """`persist` says whether to try a failed exchange again. With `by_hand`, a caller serves the desk itself."""

    def __init__(
        self, client: StoreClient, wakeup: Wakeup, should_retry: Callable[[StoreError], bool], has_own_thread: bool
    ) -> None:
        self._sender = Sender(client.store, client.test_clock)
        self._beside = Sender(client.store, client.test_clock, self._sender) if client.store.works_in_parallel else None
        self._thread = ThreadPoolExecutor(1, "duly-beside")
        self._wakeup = wakeup
        self._should_retry = should_retry
        self._has_own_thread = has_own_thread
        self._inbox: deque[tuple[Procedure[Any], Future[Any]]] = deque()
        self._futures: set[Future[Any]] = set()
        self._lock = threading.RLock()
        self._closed = False

    @property
    def has_work(self) -> bool:
        return bool(self._inbox or self._sender.queue) or self._sender.next_retry() <= monotonic()

    @property
    def is_clear(self) -> bool:
        return not (self._inbox or self._sender.queue or self._sender.blocked)

    @property
    def only_reads(self) -> bool:
        return not (self._inbox or self._sender.blocked or any(pending.unsent for pending in self._sender.queue))

    def next_retry(self) -> float:
        return self._sender.next_retry()

    def start(self, procedure: Procedure[Any]) -> None:
        """For the worker's own thread."""
        self._advance(procedure, None, None)

    def submit(self, procedure: Procedure[T]) -> Future[T]:
        """For any other thread."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # so that a cancelled waiter leaves it alone
        with self._lock:
            if self._closed:
                future.set_exception(_stopped())
                return future
            self._futures.add(future)
            self._inbox.append((procedure, future))
            while not self._has_own_thread and not future.done():
                self.deliver(self.exchange(None)[1])
        self._wakeup.set()
        return future

    def call(self, procedure: Procedure[T]) -> T:
        return self.submit(procedure).result()

    async def acall(self, procedure: Procedure[T]) -> T:
        return await asyncio.wrap_future(self.submit(procedure))

    def exchange(
        self, claim: Claim | None, take: Callable[[list[Row]], None] = lambda jobs: None, after_turns: bool = False
    ) -> tuple[Reply, list[PendingRequest]]:
        """`take` gets the claimed jobs as soon as they come, which may be before the outcomes are stored.

        With `after_turns`, a request that reads, as a keeper's early turn does, is not sent beside the claim.
        """
        while self._inbox:
            self._advance(*self._inbox.popleft(), None)
        queue = self._sender.queue
        if self._beside and claim and claim.limit >= _WORTH_A_CONNECTION:
            for pending in queue:
                if len(pending.unsent) >= _WORTH_A_CONNECTION and not (after_turns and pending.request.reads):
                    queue.remove(pending)
                    return self._exchange_both(self._beside, pending, claim, take)
        return self._send(claim, take)

    def _send(self, claim: Claim | None, take: Callable[[list[Row]], None]) -> tuple[Reply, list[PendingRequest]]:
        if claim and self._sender.queue and self._sender.queue[0].partial:
            claim.keepers = 0  # the reads of those in hand do not fit one exchange, and more would only fill memory
        reply, answered = self._sender.send(self._sender.next_batch(), self._should_retry, claim)
        if reply.jobs:
            take(reply.jobs)
        return reply, answered

    def _exchange_both(
        self, beside: Sender, pending: PendingRequest, claim: Claim, take: Callable[[list[Row]], None]
    ) -> tuple[Reply, list[PendingRequest]]:
        """Many outcomes go on a second connection, so that the server stores them while it makes the claim."""
        beside.queue.append(pending)
        batch = beside.next_batch()
        sent = self._thread.submit(beside.send, batch, self._should_retry)  # it packs them once the claim is on its way
        try:
            reply, answered = self._send(claim, take)
        finally:
            wait([sent])
        answered += sent.result()[1]
        self._sender.queue.extendleft(beside.queue)  # what did not fit, or met a lock, goes on in the usual way
        self._sender.blocked += beside.blocked
        beside.queue.clear()
        beside.blocked.clear()
        if batch.notifications:  # the claim may have looked too early to see what they announce
            reply.next_due = min(reply.next_due, reply.now)
        return reply, answered

    def deliver(self, answered: list[PendingRequest]) -> None:
        callers = len(self._futures) - len(self._inbox)
        for pending in answered:
            self._advance(*pending.waiter, pending.answer)  # type: ignore[call-arg]
        if callers >= _WORTH_GATHERING and self._has_own_thread:
            self._gather(callers)

    def _gather(self, callers: int) -> None:
        """While slots keep coming back, wait for them. Or the first would have an exchange to itself, each time."""
        until = monotonic() + _LONGEST_GATHERING
        while len(self._futures) < callers and monotonic() < until and self._wakeup.wait(_LULL):
            pass

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for future in self._futures:
            future.set_exception(_stopped())
        self._sender.close()
        if self._beside:
            self._thread.shutdown()
            self._beside.close()

    def _advance(self, procedure: Procedure[Any], future: Future[Any] | None, answer: Answer | None) -> None:
        try:
            request = procedure.send(answer)  # type: ignore[arg-type]
        except Exception as end:
            if future is None:
                if isinstance(end, StopIteration):
                    return
                raise
            self._futures.discard(future)
            future.set_result(end.value) if isinstance(end, StopIteration) else future.set_exception(end)
        else:
            self._sender.queue.append(PendingRequest(request, request.changes, monotonic(), (procedure, future)))


def _stopped() -> LeaseLost:
    return LeaseLost("the worker has stopped, and has handed this job back.")
