"""Serves workers in other languages, which claim jobs and report outcomes through the HTTP API.

They get the same leases and guards as a Python worker. Read `RemoteWork` below first. A claim goes through
`long_poll.py`, `fetcher.py` and `starter.py`, and an outcome through `recorder.py`.
"""

import atexit
import threading
from collections.abc import Sequence
from typing import Any

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.tasks.call import Call
from duly.features.remote import emitting, leases, once
from duly.features.remote.attempts import REMOTE_PREFIX
from duly.features.remote.long_poll import LongPoller
from duly.features.remote.once import Enqueued, KeyReused
from duly.features.remote.recorder import OutcomeRecorder
from duly.features.remote.slotless import SlotlessWorker
from duly.features.remote.types import (
    MOST_JOBS,
    ClaimedJob,
    Done,
    Emitted,
    Failed,
    Held,
    Progressed,
    Receipt,
    RemoteError,
    RemoteWorker,
    Snoozed,
    Stop,
)
from duly.runtime.procedures import Procedure
from duly.runtime.threads import ForkAware
from duly.worker.maintenance.recovery import recover_ended_worker

__all__ = [
    "ClaimedJob",
    "Done",
    "Emitted",
    "Enqueued",
    "Failed",
    "Held",
    "KeyReused",
    "Progressed",
    "Receipt",
    "RemoteError",
    "RemoteWork",
    "RemoteWorker",
    "Snoozed",
    "Stop",
]


class _RemoteRuntime:
    """The threads and connections that serve remote workers on one store. In a test, the test runs the keepers."""

    def __init__(self, core: Core) -> None:
        self.client = core.client
        self.recorder = OutcomeRecorder(core)
        self.poller = LongPoller(self.recorder)
        self._slotless = (
            None if core.client.test_clock else SlotlessWorker(self.recorder, self.poller.waiters.on_notifications)
        )

    def close(self) -> None:
        if self._slotless:
            self._slotless.stop()
        self.poller.close()
        self.recorder.close()


class RemoteWork(ForkAware):
    """The operations behind the HTTP API for workers, at `app.remote`.

    All their state is in the store, so any process can take any call. From a worker's first call until `app.close()`,
    this process also does a worker's maintenance: it runs keepers, recovers the jobs of lost workers, and prunes.
    """

    _runtime: _RemoteRuntime | None

    def __init__(self, core: Core) -> None:
        self._core = core
        self.watch_forks()
        core.hooks.on_enqueue(once.on_enqueue, [once.OPTION])

    def send(self, calls: Sequence[Call[Any]], key: str | None = None, request: bytes = b"") -> list[Enqueued]:
        """Enqueue calls. For a day, the same `key` gives the same jobs, or raises `KeyReused` if `request` differs."""
        return self._core.client.run(self._send(calls, key, request))

    async def asend(self, calls: Sequence[Call[Any]], key: str | None = None, request: bytes = b"") -> list[Enqueued]:
        """`send`, for async code."""
        return await self._core.client.arun(self._send(calls, key, request))

    def claim(self, worker: RemoteWorker, limit: int = 1, wait: Duration = 0) -> list[ClaimedJob]:
        """Start up to `limit` jobs for `worker`, waiting up to `wait` for the first. They are its own for one lease."""
        return self._core.client.run(self._claim(worker, limit, wait))

    async def aclaim(self, worker: RemoteWorker, limit: int = 1, wait: Duration = 0) -> list[ClaimedJob]:
        """`claim`, for async code. Cancelling it leaves no job claimed."""
        return await self._core.client.arun(self._claim(worker, limit, wait))

    def renew(self, worker: RemoteWorker, jobs: Sequence[Held]) -> list[Stop]:
        """Keep these jobs, and no others, for one more lease. Returns those that should stop."""
        return self._core.client.run(self._renew(worker, jobs))

    async def arenew(self, worker: RemoteWorker, jobs: Sequence[Held]) -> list[Stop]:
        """`renew`, for async code."""
        return await self._core.client.arun(self._renew(worker, jobs))

    def report(self, outcomes: Sequence[Held]) -> list[Receipt]:
        """End attempts: each is `Done`, `Failed` or `Snoozed`, or a plain `Held` to hand its job back."""
        return self._core.client.run(self._open().recorder.report(outcomes))

    async def areport(self, outcomes: Sequence[Held]) -> list[Receipt]:
        """`report`, for async code."""
        return await self._core.client.arun(self._open().recorder.report(outcomes))

    def progress(self, news: Sequence[Progressed]) -> list[Receipt]:
        """Store the progress of attempts, and the state that they save."""
        return self._core.client.run(self._open().recorder.progress(news))

    async def aprogress(self, news: Sequence[Progressed]) -> list[Receipt]:
        """`progress`, for async code."""
        return await self._core.client.arun(self._open().recorder.progress(news))

    def emit(self, batches: Sequence[Emitted]) -> list[Receipt]:
        """Append items to the streams of attempts."""
        return self._core.client.run(emitting.emit(self._open().recorder, batches))

    async def aemit(self, batches: Sequence[Emitted]) -> list[Receipt]:
        """`emit`, for async code."""
        return await self._core.client.arun(emitting.emit(self._open().recorder, batches))

    def leave(self, worker: str) -> None:
        """End the lease of the worker with this id. Jobs that it still holds count as lost with it."""
        self._core.client.run(recover_ended_worker(self._core, REMOTE_PREFIX + checks.name("a worker's id", worker)))

    def close(self) -> None:
        with self._lock:
            runtime, self._runtime = self._runtime, None
        if runtime:
            atexit.unregister(self.close)
            runtime.close()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._runtime = None

    def _send(self, calls: Sequence[Call[Any]], key: str | None, request: bytes) -> Procedure[list[Enqueued]]:
        return once.send(self._core, calls) if key is None else once.send_once(self._core, calls, key, request)

    def _claim(self, worker: RemoteWorker, limit: int, wait: Duration) -> Procedure[list[ClaimedJob]]:
        limit, timeout = checks.integer("limit", limit, 1, MOST_JOBS), checks.duration("wait", wait)
        return self._open().poller.claim(worker, limit, timeout)

    def _renew(self, worker: RemoteWorker, jobs: Sequence[Held]) -> Procedure[list[Stop]]:
        self._open()  # after a restart, a busy worker makes no other call
        return leases.renew(self._core, worker, jobs)

    def _open(self) -> _RemoteRuntime:
        """Return the runtime for the app's current store, and start it if need be."""
        with self._lock:
            if self._runtime and self._runtime.client is not self._core.client:  # `app.testing()` has begun or ended
                self.close()
            if self._runtime is None:
                self._runtime = _RemoteRuntime(self._core)
                atexit.register(self.close)
            return self._runtime
