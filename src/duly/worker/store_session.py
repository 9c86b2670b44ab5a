"""A worker's connection to the store."""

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

_WORTH_A_CONNECTION: Final = 200  # outcomes
_WORTH_GATHERING: Final = 4  # callers
_LULL: Final = 0.0003
_LONGEST_GATHERING: Final = 0.004


class StoreSession:
    """Runs a worker's procedures side by side, and sends all their pending requests in one exchange.

    A procedure runs until it yields a request, and `deliver` resumes it with the answer. All of that happens on the
    worker's thread. Other threads may call only `submit`, `call` and `acall`. In a test there is no such thread
    (`has_own_thread` is false), so the caller of `submit` sends the requests.

    `should_retry` says whether to repeat an exchange that has failed. `trim_notifications` is called before each
    exchange that claims, and may remove any of its notifications.
    """

    def __init__(
        self,
        client: StoreClient,
        wakeup: Wakeup,
        should_retry: Callable[[StoreError], bool],
        trim_notifications: Callable[[set[str], Claim], None],
        has_own_thread: bool,
    ) -> None:
        self._trim_notifications = trim_notifications
        self._sender = Sender(client.store, client.test_clock)
        self._second = Sender(client.store, client.test_clock, self._sender) if client.store.works_in_parallel else None
        self._thread = ThreadPoolExecutor(1, "duly-beside")
        self._wakeup = wakeup
        self._should_retry = should_retry
        self._has_own_thread = has_own_thread
        self._submitted: deque[tuple[Procedure[Any], Future[Any]]] = deque()
        self._futures: set[Future[Any]] = set()
        self._lock = threading.RLock()
        self._closed = False

    @property
    def has_work(self) -> bool:
        """Whether there is a request to send now."""
        return bool(self._submitted or self._sender.queue) or self._sender.next_retry() <= monotonic()

    @property
    def is_clear(self) -> bool:
        """Whether every request has been answered, including those that wait for a lock."""
        return not (self._submitted or self._sender.queue or self._sender.blocked)

    @property
    def only_reads(self) -> bool:
        """Whether no pending request has anything to write."""
        return not (self._submitted or self._sender.blocked or any(pending.unsent for pending in self._sender.queue))

    def next_retry(self) -> float:
        """Return when, by `monotonic`, a request that met a lock is to be sent again."""
        return self._sender.next_retry()

    def start(self, procedure: Procedure[Any]) -> None:
        """Run a procedure up to its first request. An error that it raises, now or later, reaches the worker's loop."""
        self._advance(procedure, None, None)

    def submit(self, procedure: Procedure[T]) -> Future[T]:
        """Hand a procedure to the worker's thread, from any other."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # so that a waiter cannot cancel it
        with self._lock:
            if self._closed:
                future.set_exception(_stopped())
                return future
            self._futures.add(future)
            self._submitted.append((procedure, future))
            while not self._has_own_thread and not future.done():
                self.deliver(self.exchange(None)[1])
        self._wakeup.set()
        return future

    def call(self, procedure: Procedure[T]) -> T:
        return self.submit(procedure).result()

    async def acall(self, procedure: Procedure[T]) -> T:
        return await asyncio.wrap_future(self.submit(procedure))

    def exchange(
        self, claim: Claim | None, on_jobs: Callable[[list[Row]], None] = lambda jobs: None, after_turns: bool = False
    ) -> tuple[Reply, list[PendingRequest]]:
        """Send the pending requests and `claim`. Return the reply, and the requests to pass to `deliver`.

        `on_jobs` gets the claimed jobs as soon as they come, which may be before the outcomes are stored. With
        `after_turns`, the claim must see the effect of a keeper's turn, so no request that reads goes on the second
        connection.
        """
        while self._submitted:
            self._advance(*self._submitted.popleft(), None)
        queue = self._sender.queue
        if self._second and claim and claim.limit >= _WORTH_A_CONNECTION:
            for pending in queue:
                if len(pending.unsent) >= _WORTH_A_CONNECTION and not (after_turns and pending.request.reads):
                    queue.remove(pending)
                    return self._exchange_both(self._second, pending, claim, on_jobs)
        return self._send(claim, on_jobs)

    def _send(self, claim: Claim | None, on_jobs: Callable[[list[Row]], None]) -> tuple[Reply, list[PendingRequest]]:
        if claim and self._sender.queue and self._sender.queue[0].partial:
            claim.keepers = 0  # the current turns' reads exceed one exchange, and more would only fill memory
        batch = self._sender.next_batch()
        if claim and batch.notifications:
            self._trim_notifications(batch.notifications, claim)
        reply, answered = self._sender.send(batch, self._should_retry, claim)
        if reply.jobs:
            on_jobs(reply.jobs)
        return reply, answered

    def _exchange_both(
        self, second: Sender, pending: PendingRequest, claim: Claim, on_jobs: Callable[[list[Row]], None]
    ) -> tuple[Reply, list[PendingRequest]]:
        """Send a large batch of outcomes on a second connection, so that the server stores them while it claims."""
        second.queue.append(pending)
        batch = second.next_batch()
        sent = self._thread.submit(second.send, batch, self._should_retry)  # it gets the GIL once the claim is sent
        try:
            reply, answered = self._send(claim, on_jobs)
        finally:
            wait([sent])
        answered += sent.result()[1]
        self._sender.queue.extendleft(second.queue)  # what did not fit, or met a lock, goes in a later exchange
        self._sender.blocked += second.blocked
        second.queue.clear()
        second.blocked.clear()
        if batch.notifications:  # the claim may have come too early to see the jobs that they announce
            reply.next_due = min(reply.next_due, reply.now)
        return reply, answered

    def deliver(self, answered: list[PendingRequest]) -> None:
        """Resume the procedures whose requests have been answered."""
        callers = len(self._futures) - len(self._submitted)
        for pending in answered:
            self._advance(*pending.waiter, pending.answer)  # type: ignore[call-arg]
        if callers >= _WORTH_GATHERING and self._has_own_thread:
            self._gather(callers)

    def _gather(self, callers: int) -> None:
        """Wait a moment for the callers that were just answered to ask again, so that they share the next exchange."""
        until = monotonic() + _LONGEST_GATHERING
        while len(self._futures) < callers and monotonic() < until and self._wakeup.wait(_LULL):
            pass

    def close(self) -> None:
        """Close the connections, and fail the procedures that other threads are waiting for."""
        with self._lock:
            self._closed = True
        for future in self._futures:
            future.set_exception(_stopped())
        self._sender.close()
        if self._second:
            self._thread.shutdown()
            self._second.close()

    def _advance(self, procedure: Procedure[Any], future: Future[Any] | None, answer: Answer | None) -> None:
        """Run a procedure up to its next request, and queue that."""
        try:
            request = procedure.send(answer)  # type: ignore[arg-type]
        except StopIteration as end:
            if future:
                self._futures.discard(future)
                future.set_result(end.value)
        except Exception as error:
            if not future:
                raise
            self._futures.discard(future)
            future.set_exception(error)
        else:
            self._sender.queue.append(PendingRequest(request, request.changes, monotonic(), (procedure, future)))


def _stopped() -> LeaseLost:
    return LeaseLost("the worker has stopped, and has handed this job back.")
