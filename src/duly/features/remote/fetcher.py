"""Claims jobs from the store for remote workers. Requests that want the same jobs and come together share one claim.

The store gives all of a claim's jobs to one worker id. Each job then passes to its own worker in the write that starts
it.
"""

import random
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic
from typing import Final, NamedTuple

from duly.features.remote.attempts import REMOTE_PREFIX
from duly.features.remote.recorder import OutcomeRecorder
from duly.features.remote.starter import AttemptStarter
from duly.features.remote.types import ClaimedJob, Held, RemoteWorker
from duly.features.remote.waiters import Wants, wants_of
from duly.model.clock import SECOND
from duly.model.errors import StoreUnavailable
from duly.model.reads import Places
from duly.model.rows import Row
from duly.model.writes import Put
from duly.runtime.procedures import together
from duly.store.batching.batch import Batch
from duly.store.batching.request_batcher import RETRY_TIMEOUT
from duly.store.batching.sender import Sender
from duly.store.contract import Claim, Lane, Reply
from duly.worker.claiming.lanes import UNKNOWN_TASK_LINE, line_lane, parse_line, ready_lane

_THREADS: Final = 4
_MOST_LINES: Final = 10_000
_MOST_AT_ONCE: Final = 2000


class FetchResult(NamedTuple):
    """The jobs that one fetch has started."""

    jobs: list[ClaimedJob]
    pause: float  # seconds until another fetch is worth trying


class _FetchRequest(NamedTuple):
    """One worker's request for jobs, with the renewal of its lease."""

    worker: RemoteWorker
    limit: int
    lease: Put
    result: Future[FetchResult]


class Fetcher:
    """Makes claims on a few threads of its own. Any thread may call it."""

    def __init__(self, recorder: OutcomeRecorder) -> None:
        self._recorder = recorder
        self._client = recorder.core.client
        self._sender = Sender(self._client.store, self._client.test_clock)
        self._sending = threading.Lock()
        self._requests_lock = threading.Lock()
        self._requests: dict[Wants, list[_FetchRequest]] = {}
        self._threads = ThreadPoolExecutor(_THREADS, "duly-claims")
        self._lines: dict[str, tuple[str, str, int]] = {}  # as the last claim saw them: only a hint

    def fetch(self, worker: RemoteWorker, limit: int, lease: Put) -> Future[FetchResult]:
        """Ask for up to `limit` jobs, once, without waiting for any to come."""
        request, wants = _FetchRequest(worker, limit, lease, Future()), wants_of(worker)
        with self._requests_lock:
            if wants not in self._requests:
                self._threads.submit(self._serve, wants)
            self._requests.setdefault(wants, []).append(request)
        return request.result

    def abandon(self, fetch: Future[FetchResult]) -> None:
        """Cancel a fetch. If it is too late for that, hand its jobs straight back."""
        if not fetch.cancel():
            self._threads.submit(self._hand_back, fetch)

    def close(self) -> None:
        self._threads.shutdown()
        self._sender.close()

    def _hand_back(self, fetch: Future[FetchResult]) -> None:
        self._client.run(self._recorder.report([Held(job.id, job.token) for job in fetch.result().jobs]))

    def _serve(self, wants: Wants) -> None:
        """Make one claim for all the requests that want these jobs, and answer each."""
        requests: list[_FetchRequest] = []
        try:
            with self._sending:
                with self._requests_lock:
                    asked = self._requests.pop(wants)
                requests = [request for request in asked if request.result.set_running_or_notify_cancel()]
                if not requests:
                    return
                starter = AttemptStarter(self._recorder, requests[0].worker)
                lanes = self._lanes(requests[0].worker, starter.versions)
                reply = self._claim(requests, lanes)
            has_new_lanes = not set(lanes).issuperset(self._lanes(requests[0].worker, starter.versions))
            pause = 0 if has_new_lanes else max(0, reply.next_due - reply.now) / SECOND
            shares = list(zip(requests, _distribute(reply.jobs, [request.limit for request in requests]), strict=True))
            starts = [starter.start(REMOTE_PREFIX + request.worker.id, share, reply.now) for request, share in shares]
            for (request, share), jobs in zip(shares, self._client.run(together(starts)), strict=True):
                request.result.set_result(FetchResult(jobs, 0 if share else pause))
        except Exception as error:
            for request in requests:
                request.result.set_exception(error)

    def _claim(self, requests: list[_FetchRequest], lanes: list[Lane]) -> Reply:
        """Renew the workers' leases, claim for them all, and list the lines of parked jobs, in one exchange."""
        limit, until = min(sum(request.limit for request in requests), _MOST_AT_ONCE), monotonic() + RETRY_TIMEOUT
        shuffled = random.sample(lanes, len(lanes))  # so that no lane starves another
        claim = Claim(REMOTE_PREFIX + requests[0].worker.id, shuffled, limit)
        leases = {request.lease.key: request.lease for request in requests}
        batch = Batch([*leases.values()], [Places("held", UNKNOWN_TASK_LINE, _MOST_LINES)])
        reply = self._sender.exchange(
            batch, lambda error: isinstance(error, StoreUnavailable) and monotonic() < until, claim
        )
        self._lines = {line: self._lines.get(line) or parse_line(line) for line in reply.reads[0]}
        return reply

    def _lanes(self, worker: RemoteWorker, versions: dict[str, int]) -> list[Lane]:
        """Return the lanes of a worker's queues, and the lines where other workers left jobs that it can run."""
        queues = set(worker.queues)
        lanes = [ready_lane(queue) for queue in queues]
        for line, (queue, task, version) in self._lines.items():
            if queue in queues and version <= versions.get(task, 0):
                lanes.append(line_lane(line, queue))
        return lanes


def _distribute(jobs: list[Row], limits: list[int]) -> list[list[Row]]:
    """Give one job to each worker in rotation, up to its limit, so that even a few jobs are spread out."""
    order = sorted((rank, index) for index, limit in enumerate(limits) for rank in range(min(limit, len(jobs))))
    shares: list[list[Row]] = [[] for _ in limits]
    for job, (_, index) in zip(jobs, order, strict=False):
        shares[index].append(job)
    return shares
