"""A process's one way to the store. Requests pile up while an exchange is in flight, and the next takes them all."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Final

from duly.model.clock import Clock
from duly.model.errors import StoreError, StoreFull, StoreUnavailable
from duly.runtime.gevent_support import is_patched_except_threads, on_patch
from duly.runtime.procedures import Answer, Request
from duly.runtime.threads import ForkAware, Wakeup, start_thread
from duly.store.batching.batch import MAX_REQUESTS, PendingRequest, with_notifications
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
    """Where gevent has patched I/O but not locks, greenlets cannot share a connection, and nor can threads."""
    global _callers_send
    _callers_send = not is_patched_except_threads()


_callers_send = True
_update_callers_send()
on_patch(_update_callers_send)


class RequestBatcher(ForkAware):
    def __init__(
        self,
        store: Store,
        clock: Clock | None,
        is_in_job: Callable[[], bool] = lambda: False,
        make_room: Callable[[], bool] = lambda: False,
    ) -> None:
        """A caller who `is_in_job` may add jobs to a volatile store, so that workers can drain it.

        `make_room` is called when the store is full, and says whether to try again.
        """
        self._may_be_volatile = store.may_be_volatile
        self._is_in_job = is_in_job
        self._make_room = make_room
        self._sender = Sender(store, clock)
        self._has_server = store.has_server
        self._reset()
        self.watch_forks()

    def _reset(self) -> None:
        self._sending = threading.RLock()
        self._starting = threading.RLock()
        self._wakeup = Wakeup()
        self._thread: threading.Thread | None = None
        self._closing = False
        self._last_duration = 0.0

    def call(self, request: Request) -> Answer:
        """A caller with one change or none who finds the pump idle does the exchange, and saves two thread switches."""
        sender, began = self._sender, monotonic()
        if self._sending._is_owned():  # type: ignore[attr-defined]
            raise StoreError(_REENTERED)
        if self._may_be_volatile():
            self._require_durability(request)
        if len(request.changes) < 2 and not sender.queue and _callers_send:
            try:  # around the acquiring too: Ctrl-C or a timeout can strike just after it
                if self._sending.acquire(False):
                    self._sent_at = began
                    reply = sender.exchange(with_notifications(request), self._should_retry)
                    if not (reply.refusals and reply.refusals[0].busy):
                        return Answer(reply.now, sender.stamp, reply.refusals, reply.reads, reply.pruned)
            except StoreError as error:
                self._wake_callers(self._fail([], error))
                raise
            finally:
                try:  # noqa: SIM105 - no other call may come first
                    self._sending.release()
                except RuntimeError:  # it was not acquired
                    pass
        pending = PendingRequest(request, request.changes, began, Wakeup())
        sender.queue.append(pending)
        self._wake_thread()
        pending.waiter.wait()
        return pending.result()

    def acall(self, request: Request) -> "Future[Answer]":
        # Importing asyncio would be a third of the time to import duly, and whoever awaits has done it already.
        future: Future[Answer] = sys.modules["asyncio"].get_running_loop().create_future()
        if self._may_be_volatile():
            self._require_durability(request)
        self._sender.queue.append(PendingRequest(request, request.changes, monotonic(), future))
        self._wake_thread()
        return future

    def close(self) -> None:
        """Finish what is waiting, and let go of the thread and the connection. A later call starts them again."""
        if thread := self._thread:
            self._closing = True
            self._wakeup.set()
            thread.join()
        self._closing = False
        self._sender.close()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._reset()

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
                patience = min(sender.next_retry() - monotonic(), _IDLE_TIMEOUT)
            if sender.blocked:
                self._wakeup.wait(patience)
            elif self._closing or not self._wakeup.wait(patience):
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
            finished = self._fail(self._requeue_unaffected(batch.requests, error), error)
        except Exception as error:
            finished = self._fail(
                batch.requests, StoreError(f"an exchange with the store raised {type(error).__name__}.")
            )
        self._last_duration = monotonic() - self._sent_at
        if sender.blocked:
            overdue = [pending for pending in sender.blocked if monotonic() - pending.since > RETRY_TIMEOUT]
            sender.blocked = [pending for pending in sender.blocked if pending not in overdue]
            finished += self._fail(overdue, StoreUnavailable(_LOCKED), outage=False)
        self._wake_callers(finished)

    def _batch_size(self) -> int:
        """How many of the waiting requests to send.

        Many tasks on one loop fall into step: all wait while the store works, and the store idles while they run.
        Sending half puts them out of step, and the two overlap from then on; unless the server is so far away that a
        second round trip costs more.
        """
        queue = self._sender.queue
        waiting = len(queue)
        in_step = (
            self._has_server
            and waiting >= _MIN_REQUESTS_TO_HALVE
            and queue[-1].since - queue[0].since > self._last_duration / 2
        )
        return min(waiting // 2 if in_step else MAX_REQUESTS, MAX_REQUESTS)

    def _should_retry(self, error: StoreError) -> bool:
        if monotonic() - self._sent_at >= RETRY_TIMEOUT:
            return False
        return isinstance(error, StoreUnavailable) or (isinstance(error, StoreFull) and self._make_room())

    def _requeue_unaffected(self, requests: list[PendingRequest], error: StoreError) -> list[PendingRequest]:
        """The tickets that an error is for. If the store only refused new jobs, the others go back in the queue."""

        def is_cause(pending: PendingRequest) -> bool:
            if isinstance(error, NotDurable):
                return pending.request.durable
            # An exchange that went in parts may have stored some writes, so only reads are safe to send again.
            return not isinstance(error, StoreFull) or bool(pending.unsent)

        causes = list(filter(is_cause, requests))
        if 0 < len(causes) < len(requests):
            queue = self._sender.queue
            if queue and queue[0] is requests[-1]:  # it was being sent in parts
                queue.popleft()
            queue.extendleft(pending for pending in reversed(requests) if not is_cause(pending))
        return causes or requests

    def _fail(self, requests: list[PendingRequest], error: StoreError, outage: bool = True) -> list[PendingRequest]:
        """Those who have queued through most of an outage share its fate, or their wait would double."""
        queue = self._sender.queue
        if queue and requests and queue[0] is requests[-1]:  # it was being sent in parts
            queue.popleft()
        while (
            outage
            and queue
            and isinstance(error, StoreUnavailable)
            and monotonic() - queue[0].since > RETRY_TIMEOUT / 2
        ):
            requests.append(queue.popleft())
        for pending in requests:
            pending.error = error
        return requests

    def _wake_callers(self, requests: list[PendingRequest]) -> None:
        """Wakes each event loop once, however many of its tasks were waiting."""
        by_loop: dict[AbstractEventLoop, list[PendingRequest]] = {}
        for pending in requests:
            if type(waiter := pending.waiter) is Wakeup:
                waiter.set()
            else:
                by_loop.setdefault(waiter.get_loop(), []).append(pending)
        for loop, waiting in by_loop.items():
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(_resolve, waiting)


def _resolve(requests: list[PendingRequest]) -> None:
    for pending in requests:
        future = pending.waiter
        if not future.cancelled():
            try:
                future.set_result(pending.answer or pending.result())
            except StoreError as error:
                future.set_exception(error)
