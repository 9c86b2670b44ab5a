"""A worker's connection to the store."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from time import monotonic
from typing import Any, Final, TypeVar

from duly.client.store_client import StoreClient
from duly.model.errors import LeaseLost, StoreError
from duly.model.rows import Row
from duly.model.writes import Change, Move, Post, writes_of
from duly.runtime.procedures import Answer, Procedure
from duly.runtime.threads import Wakeup
from duly.store.batching.batch import PendingRequest
from duly.store.batching.sender import Sender
from duly.store.contract import Claim, Reply
from duly.store.durability import inserts_jobs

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
        self._second = Sender(client.store, client.test_clock, self._sender)
        self._in_flight: Future[PendingRequest] | None = None  # on the second connection
        self._has_memory_limit = client.store.has_memory_limit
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
        """Whether there is a request to send now, or an answer to collect."""
        return (
            bool(self._submitted or self._sender.queue or self._in_flight) or self._sender.next_retry() <= monotonic()
        )

    @property
    def is_clear(self) -> bool:
        """Whether every request has been answered, including those that wait for a lock."""
        return not (self._submitted or self._sender.queue or self._in_flight or self._sender.blocked)

    @property
    def only_reads(self) -> bool:
        """Whether no pending request has anything to write."""
        has_writes = any(pending.unsent for pending in self._sender.queue)
        return not (has_writes or self._submitted or self._in_flight or self._sender.blocked)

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

        A large batch of outcomes goes on a second connection, and is answered by the next call. So the store has work
        while this thread handles a claim's jobs, which `on_jobs` gets as soon as they come. With `after_turns`, the
        claim must see the effect of a keeper's turn, so no request that reads goes on the second connection.
        """
        while self._submitted:
            self._advance(*self._submitted.popleft(), None)
        earlier, self._in_flight = self._in_flight, None
        if claim and claim.limit >= _WORTH_A_CONNECTION and (outcomes := self._take_large_request(after_turns)):
            # That thread gets the GIL once the claim is sent.
            self._in_flight = self._thread.submit(self._send_on_second, outcomes)
        elif earlier:
            wait([earlier])  # these requests may rely on it, as the removal of the lease does
        reply, answered = self._send(claim, on_jobs)
        if earlier:
            pending = earlier.result()
            (answered if pending.answer else self._sender.blocked).insert(0, pending)
        return reply, answered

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

    def _take_large_request(self, after_turns: bool) -> PendingRequest | None:
        """Remove and return a request that is worth the second connection, and that needs no claim to go with it."""
        for pending in self._sender.queue:
            if not _is_large(pending.unsent) or (after_turns and pending.request.reads):
                continue
            if not (self._has_memory_limit and inserts_jobs(pending.unsent)):  # a full store takes those with a claim
                self._sender.queue.remove(pending)
                return pending
        return None

    def _send_on_second(self, pending: PendingRequest) -> PendingRequest:
        """Send a request until it has its answer, or has met a lock. This runs on the second connection's thread."""
        self._second.queue.append(pending)
        while self._second.queue:
            self._second.send(self._second.next_batch(), self._should_retry)
            self._second.blocked.clear()
        return pending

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
        self._thread.shutdown()
        self._sender.close()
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


def _is_large(changes: Sequence[Change]) -> bool:
    """Whether these are many jobs' changes, even if coalescing has made one of them. A keeper's turn does not count."""
    if len(changes) >= _WORTH_A_CONNECTION:
        return True
    last = writes_of(changes[-1]) if changes else ()
    return len(last) >= _WORTH_A_CONNECTION and all(type(write) in (Move, Post) for write in last)


def _stopped() -> LeaseLost:
    return LeaseLost("the worker has stopped, and has handed this job back.")
