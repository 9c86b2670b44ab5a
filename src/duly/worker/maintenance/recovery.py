"""Recovers jobs that the store lists as running, but that no worker is running. Usually their worker has died.

`plan_recovery` in `completion/outcomes.py` decides where each goes. Every move is guarded by the job's stamp, so
several workers may recover the same jobs at once.
"""

import atexit
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final, TypeAlias

from duly.client.core import Core
from duly.client.extend.events import log
from duly.client.extend.keepers import busy_key
from duly.client.extend.plan import Cause
from duly.client.jobs.queries import places
from duly.model.clock import after
from duly.model.errors import StoreError
from duly.model.notes import Notes, decode_notes
from duly.model.reads import ClaimedKeepers, JobsById, JobsInLane
from duly.model.rows import Row
from duly.model.writes import Ack, Add, Change, Delete
from duly.runtime.procedures import Procedure, Request, read, write
from duly.runtime.threads import start_thread
from duly.store.contract import BROADCAST, KEEPER_NOTIFICATION
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.completion import failures
from duly.worker.completion.outcomes import plan_recovery
from duly.worker.completion.reporter import JobReporter
from duly.worker.completion.stats import StatsBuffer
from duly.worker.leases import WorkerInfo, heartbeat_interval, lease_removal, lease_renewal, leases_of, without_lease
from duly.worker.run import Run

_PAGE: Final = 500
_RELEASES_A_MINUTE: Final = 5

RecoveryPlanner: TypeAlias = Callable[[Core, Row, Notes], tuple[Cause, Change]]
"""Decides where a job goes once its worker has ended."""


def lost_workers(own_id: str) -> Procedure[list[str]]:
    """Return the ids of the other workers that have running jobs but no lease."""
    others = [worker_id for worker_id in (yield from places("running")) if worker_id != own_id]
    return (yield from without_lease(others)) if others else []


def recover_worker(
    core: Core,
    reporter: JobReporter,
    worker_id: str,
    may_recover: Callable[[], bool],
    plan: RecoveryPlanner = plan_recovery,
) -> Procedure[None]:
    """Recover a worker's jobs, a page at a time, for as long as it has no lease.

    The jobs are read before the lease, so they include none that the worker claimed after renewing it. `may_recover` is
    asked after each read, because a whole outage may lie between a request and its answer.
    """
    taken = 0
    while True:
        answer = yield Request(reads=[JobsInLane("running", worker_id, _PAGE), leases_of([worker_id])])
        jobs, lease = answer.reads
        if lease or not jobs or not may_recover():
            break
        taken += yield from recover_jobs(core, reporter, jobs, plan)
    if taken:
        log.warning("worker %s is lost; took back its %d jobs", worker_id, taken)
        reporter.emit("worker.lost", worker=worker_id, jobs=taken)


def recover_ended_worker(core: Core, worker_id: str, plan: RecoveryPlanner = plan_recovery) -> Procedure[None]:
    """Recover the jobs of a worker that is known to have ended, without waiting for its lease to expire."""
    yield from write(lease_removal(worker_id))
    stats = StatsBuffer(core)
    yield from recover_worker(core, JobReporter(core.events, True, stats), worker_id, lambda: True, plan)
    yield from stats.write()


def release_keepers(worker_id: str) -> Procedure[None]:
    """End a dead worker's claims on keepers, so that they go on at once and not when those claims lapse.

    That is always safe, since a turn is guarded by its record's stamp. But a workflow's own code may be what kills its
    workers, and must leave them time for other jobs. So each keeper is released only a few times a minute.
    """
    if keepers := (yield from read(ClaimedKeepers(worker_id))):
        changes = [
            (Add(f"released {key}", 1, _RELEASES_A_MINUTE, after(60)), Ack(kind, key, []), Delete(busy_key(key)))
            for kind, key in keepers
        ]
        # Every worker is told, since the one that died may still be the first waiter.
        yield Request(changes, wake=[BROADCAST, *{KEEPER_NOTIFICATION + kind for kind, _ in keepers}])


def hold_until_ended(core: Core, worker: WorkerInfo, runs: list[Run]) -> None:
    """Keep the jobs of handlers that have outlived their worker, where there is no supervisor to end them.

    Another thread renews the lease until the handlers or the process end, so that no retry overlaps them.
    """

    def recover() -> None:
        if os.getpid() == worker.pid:  # a fork inherits exit handlers
            with suppress(StoreError):
                core.client.run(recover_ended_worker(core, worker.id))

    def hold() -> None:
        while not all(run.ended for run in runs):
            with suppress(StoreError):
                core.client.run(write(lease_renewal(worker, core.lease)))
            time.sleep(heartbeat_interval(core.lease))
        recover()
        atexit.unregister(recover)

    if not core.lease:  # no lease expires, so nothing else would recover the jobs
        atexit.register(recover)
    start_thread("stragglers", hold)


def recover_jobs(
    core: Core, reporter: JobReporter, jobs: list[Row], plan: RecoveryPlanner = plan_recovery
) -> Procedure[int]:
    """Count a crash against each job and move it on, unless it has changed meanwhile. Return how many were moved."""
    all_notes = [decode_notes(job.notes) for job in jobs]
    outcomes = [plan(core, job, notes) for job, notes in zip(jobs, all_notes, strict=True)]
    refusals = (yield Request([change for _, change in outcomes])).refusals
    for index, (job, notes, (cause, _)) in enumerate(zip(jobs, all_notes, outcomes, strict=True)):
        if index in refusals:
            continue
        failure = None
        if cause == "dead" and notes.reason == "WORKER_LOST":
            failure = failures.from_lost_worker(notes.failures[-1].error)
            failures.report_to_tracker(core, job, failure)
        reporter.count_and_report(cause, job, notes, failure)
    return len(jobs) - len(refusals)


class OrphanedJobs:
    """Finds jobs that the store lists as running in this worker, although the worker is not running them.

    A failover can undo an outcome that the store had confirmed. The worker's lease is still valid, so only the worker
    itself can notice.
    """

    def __init__(self, claimed_jobs: ClaimedJobs) -> None:
        self._jobs = claimed_jobs
        self._seen: set[tuple[str, int]] = set()  # the ids and stamps of the unknown jobs at the last look

    def hand_back(self) -> Procedure[None]:
        """Recover the jobs that were found twice, unchanged. At one look, an outcome may only just have been stored."""
        own = self._jobs
        jobs = yield from read(JobsInLane("running", own.worker_id, len(own.runs) + _PAGE, notes=False))
        known = own.runs.keys() | {run.id for runs in own.storing for run in runs}
        seen, self._seen = self._seen, {(job.id, job.stamp) for job in jobs if job.id not in known}
        if not (stamps := dict(seen & self._seen)):
            return
        orphans = [job for job in (yield from read(JobsById([*stamps]))) if job.stamp == stamps[job.id]]
        if orphans and (taken := (yield from recover_jobs(own.core, own.reporter, orphans))):
            log.warning("the store has lost the outcomes of %d jobs of worker %s", taken, own.worker_id)
