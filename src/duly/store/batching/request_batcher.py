"""This module is a process's way to the store, for everything but a worker's own loop."""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Final

from duly.model.clock import Clock
from duly.model.errors import StoreError, StoreFull, StoreUnavailable
from duly.runtime.gevent_support import is_patched_except_threads, on_patch
from duly.runtime.procedures import Answer, Request
from duly.runtime.threads import ForkAware, Wakeup, start_thread
from duly.store.batching.batch import MAX_REQUESTS, PendingRequest, notifications_for
from duly.store.batching.sender import Sender
from duly.store.contract import Store
from duly.store.durability import NotDurable, inserts_jobs

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

RETRY_TIMEOUT: Final = 3.5  # a little over a store's own timeout, so that a dead connection is followed by a fresh one
_IDLE_TIMEOUT: Final = 5.0
_MIN_REQUESTS_TO_HALVE: Final = 64
_LOCKED: Final = "another transaction has held this job or key for too long. Commit or roll it back, then try again."
_REENTERED: Final = (
    "duly was called from a signal handler that broke into another of its calls, and nothing was stored. In a signal "
    "handler, start a thread to make the call."
)


def _update_callers_send(*_: str) -> None:
    """Decide whether callers may use the connection themselves.

    Where gevent has patched I/O but not locks, neither greenlets nor threads can share a connection.
    """
    global _callers_send
    _callers_send = not is_patched_except_threads()


_callers_send = not is_patched_except_threads()
on_patch(_update_callers_send)


class RequestBatcher(ForkAware):
    """A queue of requests that share one connection. Thread-safe.

    Requests pile up while an exchange is in flight, and the next exchange takes them all. So the batcher never waits to
    fill a batch. Its thread starts when it is first needed, and ends when it has been idle for a few seconds.
    """

    def __init__(
        self,
        store: Store,
        clock: Clock | None,
        is_in_job: Callable[[], bool] = lambda: False,
        make_room: Callable[[], bool] = lambda: False,
    ) -> None:
        """Make an idle batcher.

        If `is_in_job()`, a caller may add jobs even to a volatile store, so that workers can drain it. `make_room` is
        called when the store is full, and returns whether to try again.
        """
        self._may_be_volatile = store.may_be_volatile
        self._is_in_job = is_in_job
        self._make_room = make_room
        self._sender = Sender(store, clock)
        self._has_server = store.has_server
        self.watch_forks()

    def _reset(self) -> None:
        self._sending = threading.RLock()
        self._starting = threading.RLock()
        self._wakeup = Wakeup()
        self._thread: threading.Thread | None = None
        self._closing = False
        self._last_duration = 0.0

    def call(self, request: Request) -> Answer:
        """Send a request, and wait for its answer.

        If the batcher is idle and the request has at most one change, the calling thread makes the exchange itself,
        which saves two thread switches.
        """
        sender, began = self._sender, monotonic()
        if self._sending._is_owned():  # type: ignore[attr-defined]
            raise StoreError(_REENTERED)
        if self._may_be_volatile():
            self._require_durability(request)
        if len(request.changes) < 2 and not sender.queue and _callers_send:
            try:  # this covers `acquire` too, because Ctrl-C or a timeout can strike just after it
                if self._sending.acquire(False):
                    self._sent_at = began
                    request.wake = [*request.wake, *notifications_for(request.changes)]
                    reply = sender.exchange(request, self._should_retry)
                    if not (reply.refusals and reply.refusals[0].busy):
                        return Answer(reply.now, sender.stamp, reply.refusals, reply.reads, reply.pruned)
            except StoreError as error:
                self._wake_callers(self._fail_long_waiters(error))
                raise
            finally:
                try:  # noqa: SIM105 - `suppress` is a call, during which Ctrl-C could strike
                    self._sending.release()
                except RuntimeError:  # it was not acquired
                    pass
        pending = PendingRequest(request, request.changes, began, Wakeup())
        sender.queue.append(pending)
        self._wake_thread()
        pending.waiter.wait()
        return pending.result()

    def acall(self, request: Request) -> "Future[Answer]":
        """Queue a request, and return a future for its answer on the running event loop."""
        # Importing asyncio would add a third to duly's import time, and an async caller has imported it already.
        future: Future[Answer] = sys.modules["asyncio"].get_running_loop().create_future()
        if self._may_be_volatile():
            self._require_durability(request)
        self._sender.queue.append(PendingRequest(request, request.changes, monotonic(), future))
        self._wake_thread()
        return future

    def close(self) -> None:
        """Send what is waiting, then end the thread and close the connection. A later call starts them again."""
        if thread := self._thread:
            self._closing = True
            self._wakeup.set()
            thread.join()
        self._closing = False
        self._sender.close()

    def _require_durability(self, request: Request) -> None:
        if inserts_jobs(request.changes) and not self._is_in_job():
            request.durable = True

    def _wake_thread(self) -> None:
        self._wakeup.set()
        if self._thread is None:
            with self._starting:
                if self._thread is None:
                    self._thread = start_thread("pump", self._run)

    def _run(self) -> None:
        sender = self._sender
        while True:
            with self._sending:
                if sender.queue or sender.next_retry() <= monotonic():
                    self._send_next_batch()
                    continue
                timeout = min(sender.next_retry() - monotonic(), _IDLE_TIMEOUT)
            if sender.blocked:
                self._wakeup.wait(timeout)
            elif self._closing or not self._wakeup.wait(timeout):
                with self._starting:
                    thread, self._thread = self._thread, None
                    if not sender.queue and not sender.blocked:
                        if not _callers_send:
                            sender.close()
                        return
                    self._thread = thread

    def _send_next_batch(self) -> None:
        sender = self._sender
        batch = sender.next_batch(self._batch_size())
        self._sent_at = monotonic()
        try:
            finished = sender.send(batch, self._should_retry)[1]
        except StoreError as error:
            finished = self._fail_batch(batch.requests, error)
        except Exception as error:
            text = f"an exchange with the store raised {type(error).__name__}."
            finished = self._fail_batch(batch.requests, StoreError(text))
        self._last_duration = monotonic() - self._sent_at
        if sender.blocked:
            overdue = [pending for pending in sender.blocked if monotonic() - pending.since > RETRY_TIMEOUT]
            sender.blocked = [pending for pending in sender.blocked if pending not in overdue]
            finished += _fail(overdue, StoreUnavailable(_LOCKED))
        self._wake_callers(finished)

    def _batch_size(self) -> int:
        """Return how many of the waiting requests to send.

        Many tasks on one event loop fall into step: all wait while the store works, and the store idles while they run.
        Sending half of their requests makes the two overlap from then on. That does not pay if the server is so far
        away that a second round trip costs more.
        """
        queue = self._sender.queue
        is_crowded = self._has_server and len(queue) >= _MIN_REQUESTS_TO_HALVE
        if is_crowded and queue[-1].since - queue[0].since > self._last_duration / 2:
            return min(len(queue) // 2, MAX_REQUESTS)
        return MAX_REQUESTS

    def _should_retry(self, error: StoreError) -> bool:
        if monotonic() - self._sent_at >= RETRY_TIMEOUT:
            return False
        return isinstance(error, StoreUnavailable) or (isinstance(error, StoreFull) and self._make_room())

    def _fail_batch(self, requests: list[PendingRequest], error: StoreError) -> list[PendingRequest]:
        """Fail the requests that caused an error, and return them. Any others go back to the head of the queue."""
        queue = self._sender.queue
        if queue and requests and queue[0] is requests[-1]:  # only a part of it was in the batch
            queue.popleft()
        if causes := [pending for pending in requests if _may_have_caused(pending, error)]:
            queue.extendleft(pending for pending in reversed(requests) if not _may_have_caused(pending, error))
        return _fail(causes or requests, error) + self._fail_long_waiters(error)

    def _fail_long_waiters(self, error: StoreError) -> list[PendingRequest]:
        """Fail the requests that have queued through most of an outage, or their wait would double. Return them."""
        queue, waiters = self._sender.queue, []
        while queue and isinstance(error, StoreUnavailable) and monotonic() - queue[0].since > RETRY_TIMEOUT / 2:
            waiters.append(queue.popleft())
        return _fail(waiters, error)

    def _wake_callers(self, requests: list[PendingRequest]) -> None:
        """Wake the callers of finished requests. An event loop is woken once, however many of its tasks wait."""
        by_loop: dict[AbstractEventLoop, list[PendingRequest]] = defaultdict(list)
        for pending in requests:
            if type(waiter := pending.waiter) is Wakeup:
                waiter.set()
            else:
                by_loop[waiter.get_loop()].append(pending)
        for loop, waiting in by_loop.items():
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(_resolve, waiting)


def _may_have_caused(pending: PendingRequest, error: StoreError) -> bool:
    """Return False if the store refused only new jobs, and this request can safely be sent again without them."""
    if isinstance(error, NotDurable):
        return pending.request.durable
    # An exchange that went in parts may have stored some writes, so only reads are safe to send again.
    return not isinstance(error, StoreFull) or bool(pending.unsent)


def _fail(requests: list[PendingRequest], error: StoreError) -> list[PendingRequest]:
    for pending in requests:
        pending.error = error
    return requests


def _resolve(requests: list[PendingRequest]) -> None:
    for pending in requests:
        future = pending.waiter
        if not future.cancelled():
            try:
                future.set_result(pending.answer or pending.result())
            except StoreError as error:
                future.set_exception(error)
