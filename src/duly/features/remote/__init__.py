"""Claims and settles jobs for workers in other languages, with the leases and the fencing of a Python worker."""

import atexit
import threading
from collections.abc import Sequence
from typing import Any

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.tasks.call import Call
from duly.features.remote import leases, once
from duly.features.remote.attempts import REMOTE_PREFIX
from duly.features.remote.long_poll import LongPoller
from duly.features.remote.once import Enqueued, KeyReused
from duly.features.remote.recorder import OutcomeRecorder
from duly.features.remote.slotless import SlotlessWorker
from duly.features.remote.types import (
    MOST_JOBS,
    ClaimedJob,
    Done,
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
    """The threads and connections for one store. Under a test's clock, the test gives keepers their turns."""

    def __init__(self, core: Core) -> None:
        self.client = core.client
        self.recorder = OutcomeRecorder(core)
        self.claims = LongPoller(self.recorder)
        self._slotless = (
            None if core.client.test_clock else SlotlessWorker(self.recorder, self.claims.waiters.on_notifications)
        )

    def close(self) -> None:
        if self._slotless:
            self._slotless.stop()
        self.claims.close()
        self.recorder.close()


class RemoteWork(ForkAware):
    """`app.remote`, which the HTTP API calls. All that it knows is in the store, so any process can take any call.

    From a worker's first call until `app.close()`, this process also does what a worker does between jobs: it gives
    keepers their turns, takes back the jobs of lost workers, and prunes.
    """

    _runtime: _RemoteRuntime | None

    def __init__(self, core: Core) -> None:
        self._core = core
        self.after_fork(in_child=True)
        self.watch_forks()
        core.hooks.on_enqueue(once.on_enqueue, [once.OPTION])

    def send(self, calls: Sequence[Call[Any]], key: str | None = None, request: bytes = b"") -> list[Enqueued]:
        """Enqueue. For a day, the same `key` gives the same jobs; with another `request`, it raises `KeyReused`."""
        return self._core.client.run(self._send(calls, key, request))

    async def asend(self, calls: Sequence[Call[Any]], key: str | None = None, request: bytes = b"") -> list[Enqueued]:
        """`send`, for async code."""
        return await self._core.client.arun(self._send(calls, key, request))

    def claim(self, worker: RemoteWorker, limit: int = 1, wait: Duration = 0) -> list[ClaimedJob]:
        """Start up to `limit` jobs, as soon as there is one or after `wait`. They are the worker's for one lease."""
        return self._core.client.run(self._claim(worker, limit, wait))

    async def aclaim(self, worker: RemoteWorker, limit: int = 1, wait: Duration = 0) -> list[ClaimedJob]:
        """Cancelling this strands no job."""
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
        """Store how far attempts have come, and the state that they save."""
        return self._core.client.run(self._open().recorder.progress(news))

    async def aprogress(self, news: Sequence[Progressed]) -> list[Receipt]:
        """`progress`, for async code."""
        return await self._core.client.arun(self._open().recorder.progress(news))

    def leave(self, worker: str) -> None:
        """End the lease of the worker with this id. Jobs that it still holds count as lost with it."""
        self._core.client.run(recover_ended_worker(self._core, REMOTE_PREFIX + checks.name("a worker's id", worker)))

    def close(self) -> None:
        with self._lock:
            runtime, self._runtime = self._runtime, None
        if runtime:
            atexit.unregister(self.close)
            runtime.close()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._lock = threading.RLock()
            self._runtime = None

    def _send(self, calls: Sequence[Call[Any]], key: str | None, request: bytes) -> Procedure[list[Enqueued]]:
        return once.send(self._core, calls) if key is None else once.send_once(self._core, calls, key, request)

    def _claim(self, worker: RemoteWorker, limit: int, wait: Duration) -> Procedure[list[ClaimedJob]]:
        limit, timeout = checks.integer("limit", limit, 1, MOST_JOBS), checks.duration("wait", wait)
        return self._open().claims.claim(worker, limit, timeout)

    def _renew(self, worker: RemoteWorker, jobs: Sequence[Held]) -> Procedure[list[Stop]]:
        self._open()  # after a restart, a busy worker makes no other call
        return leases.renew(self._core, worker, jobs)

    def _open(self) -> _RemoteRuntime:
        with self._lock:
            if self._runtime and self._runtime.client is not self._core.client:  # `app.testing()` has begun or ended
                self.close()
            if self._runtime is None:
                self._runtime = _RemoteRuntime(self._core)
                atexit.register(self.close)
            return self._runtime
