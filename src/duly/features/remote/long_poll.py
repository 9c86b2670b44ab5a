"""Long polling: a claim that waits until there is a job to take."""

import asyncio
from concurrent import futures
from concurrent.futures import Future
from functools import partial
from time import monotonic
from typing import Any, Final

from duly.features.remote.fetcher import Fetcher, FetchResult
from duly.features.remote.leases import next_lease
from duly.features.remote.recorder import OutcomeRecorder
from duly.features.remote.types import ClaimedJob, RemoteWorker
from duly.features.remote.waiters import Waiters
from duly.runtime.procedures import Procedure, together, wait
from duly.worker.leases import heartbeat_interval
from duly.worker.maintenance.seal import refuse_if_sealed

_TIME_TO_SORT: Final = 1.0  # beyond its wait, a claim may spend this on jobs that turn out to be for others


class LongPoller:
    """Repeats a remote worker's claim until it gets a job or its time is up."""

    def __init__(self, recorder: OutcomeRecorder) -> None:
        self.waiters = Waiters()
        self._core = recorder.core
        self._fetcher = Fetcher(recorder)

    def claim(self, worker: RemoteWorker, limit: int, timeout: float) -> Procedure[list[ClaimedJob]]:
        """Claim now, at each notification, and at each heartbeat, which renews the lease and misses no job."""
        deadline = monotonic() + timeout
        with self.waiters.joined(worker) as waiter:
            while True:
                woken = waiter.woken = Future()
                reads: list[Procedure[Any]] = [next_lease(self._core, worker), refuse_if_sealed()]
                lease, _ = yield from together(reads)
                fetch = self._fetcher.fetch(worker, limit, lease)
                jobs, pause = yield from wait(fetch.result, partial(self._await, fetch))
                left = deadline - monotonic()
                if jobs or left <= (0 if pause else -_TIME_TO_SORT):
                    return jobs
                if pause:
                    yield from _until(woken, min(pause, left, heartbeat_interval(self._core.lease)))

    def close(self) -> None:
        self._fetcher.close()

    async def _await(self, fetch: Future[FetchResult]) -> FetchResult:
        try:
            return await asyncio.wrap_future(fetch)
        except asyncio.CancelledError:
            self._fetcher.abandon(fetch)
            raise


def _until(woken: Future[None], timeout: float) -> Procedure[object]:
    return wait(
        lambda: futures.wait([woken], timeout), lambda: asyncio.wait([asyncio.wrap_future(woken)], timeout=timeout)
    )
