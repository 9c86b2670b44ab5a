"""Takes jobs from the store for remote workers. Claims that want the same jobs and come together share an exchange.

The store gives a claim's jobs to one holder. Each then passes to its own worker with the write that starts it.
"""

import random
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic
from typing import Final, NamedTuple

from duly.client.jobs.control import PAUSE_KEY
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
from duly.worker.claiming.lanes import UNKNOWN_TASK_LINE, parse_line

_THREADS: Final = 4
_MOST_LINES: Final = 10_000
_MOST_AT_ONCE: Final = 2000


class FetchResult(NamedTuple):
    jobs: list[ClaimedJob]
    pause: float  # until it is worth another try


class _FetchRequest(NamedTuple):
    worker: RemoteWorker
    limit: int
    lease: Put
    result: Future[FetchResult]


class Fetcher:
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
        request, wants = _FetchRequest(worker, limit, lease, Future()), wants_of(worker)
        with self._requests_lock:
            if wants not in self._requests:
                self._threads.submit(self._serve, wants)
            self._requests.setdefault(wants, []).append(request)
        return request.result

    def abandon(self, result: Future[FetchResult]) -> None:
        """If the store is already answering, the jobs go straight back."""
        if not result.cancel():
            self._threads.submit(self._hand_back, result)

    def close(self) -> None:
        self._threads.shutdown()
        self._sender.close()

    def _hand_back(self, result: Future[FetchResult]) -> None:
        self._client.run(self._recorder.report([Held(job.id, job.token) for job in result.result().jobs]))

    def _serve(self, wants: Wants) -> None:
        requests: list[_FetchRequest] = []
        try:
            with self._sending:
                with self._requests_lock:
                    requests = [
                        request
                        for request in self._requests.pop(wants)
                        if request.result.set_running_or_notify_cancel()
                    ]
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
        limit, until = min(sum(request.limit for request in requests), _MOST_AT_ONCE), monotonic() + RETRY_TIMEOUT
        claim = Claim(
            REMOTE_PREFIX + requests[0].worker.id, random.sample(lanes, len(lanes)), limit
        )  # no lane starves another
        leases = {request.lease.key: request.lease for request in requests}
        batch = Batch([*leases.values()], [Places("held", UNKNOWN_TASK_LINE, _MOST_LINES)])
        reply = self._sender.exchange(
            batch, lambda error: isinstance(error, StoreUnavailable) and monotonic() < until, claim
        )
        self._lines = {line: self._lines.get(line) or parse_line(line) for line in reply.reads[0]}
        return reply

    def _lanes(self, worker: RemoteWorker, versions: dict[str, int]) -> list[Lane]:
        """Its queues, and the lines in which other workers have left jobs that it can run."""
        queues = set(worker.queues)
        lanes = [Lane("ready", queue, PAUSE_KEY + queue) for queue in queues]
        for line, (queue, task, version) in self._lines.items():
            if queue in queues and version <= versions.get(task, 0):
                lanes.append(Lane("held", line, PAUSE_KEY + queue))
        return lanes


def _distribute(jobs: list[Row], limits: list[int]) -> list[list[Row]]:
    """One to each in turn, so that a few jobs are spread over the workers."""
    turns = sorted((turn, index) for index, limit in enumerate(limits) for turn in range(min(limit, len(jobs))))
    shares: list[list[Row]] = [[] for _ in limits]
    for job, (_, index) in zip(jobs, turns, strict=False):
        shares[index].append(job)
    return shares
