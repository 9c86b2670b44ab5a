"""Takes back jobs that no worker is running, though the store says that one is."""

from collections.abc import Callable
from typing import Final, TypeAlias

from duly.client.core import Core
from duly.client.extend.events import log
from duly.client.extend.plan import Cause
from duly.client.jobs.queries import places
from duly.model.notes import Notes, decode_notes
from duly.model.reads import JobsById, JobsInLane
from duly.model.rows import Row
from duly.model.writes import Change
from duly.runtime.procedures import Procedure, Request, read, write
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.completion import failures
from duly.worker.completion.outcomes import plan_recovery
from duly.worker.completion.reporter import JobReporter
from duly.worker.completion.stats import StatsBuffer
from duly.worker.leases import lease_removal, leases_of, without_lease

_JOBS_PER_ROUND: Final = 500

RecoveryPlanner: TypeAlias = Callable[[Core, Row, Notes], tuple[Cause, Change]]
"""Decides where a job goes once its worker has ended."""


def lost_workers(me: str) -> Procedure[list[str]]:
    holders = [worker_id for worker_id in (yield from places("running")) if worker_id != me]
    return (yield from without_lease(holders)) if holders else []


def recover_worker(
    core: Core,
    reporter: JobReporter,
    worker_id: str,
    may_recover: Callable[[], bool],
    plan: RecoveryPlanner = plan_recovery,
) -> Procedure[None]:
    """The jobs are read before the lease, so none that the holder claims after a renewal is among them.

    `may_judge` is asked after each read, since a whole outage may lie between a request and its answer.
    """
    taken = 0
    while True:
        jobs, lease = (
            yield Request(reads=[JobsInLane("running", worker_id, _JOBS_PER_ROUND), leases_of([worker_id])])
        ).reads
        if lease or not jobs or not may_recover():
            break
        taken += yield from recover_jobs(core, reporter, jobs, plan)
    if taken:
        log.warning("worker %s is lost; took back its %d jobs", worker_id, taken)
        reporter.emit("worker.lost", worker=worker_id, jobs=taken)


def recover_ended_worker(core: Core, worker_id: str, plan: RecoveryPlanner = plan_recovery) -> Procedure[None]:
    """For a worker that is known to have ended: nobody need wait for its lease to run out."""
    yield from write(lease_removal(worker_id))
    stats = StatsBuffer(core)
    yield from recover_worker(core, JobReporter(core.events, True, stats), worker_id, lambda: True, plan)
    yield from stats.write()


class OrphanedJobs:
    """A failover can undo an outcome that the store had confirmed. The job is then running again, in the name of a
    worker that is alive and has forgotten it, so only that worker can tell.
    """

    def __init__(self, claimed_jobs: ClaimedJobs) -> None:
        self._claimed_jobs = claimed_jobs
        self._seen: set[tuple[str, int]] = set()

    def hand_back(self) -> Procedure[None]:
        """A job must be found twice, unchanged: at one look, its outcome may just have been stored."""
        claimed_jobs = self._claimed_jobs
        jobs = yield from read(
            JobsInLane("running", claimed_jobs.worker_id, len(claimed_jobs.runs) + _JOBS_PER_ROUND, notes=False)
        )
        known = claimed_jobs.runs.keys() | {run.id for runs in claimed_jobs.storing for run in runs}
        unknown = [job for job in jobs if job.id not in known]
        seen, self._seen = self._seen, {(job.id, job.stamp) for job in unknown}
        twice = dict(seen & self._seen)
        orphans = [job for job in (yield from read(JobsById([*twice]))) if job.stamp == twice[job.id]] if twice else []
        if orphans and (taken := (yield from recover_jobs(claimed_jobs.core, claimed_jobs.reporter, orphans))):
            log.warning("the store has lost the outcomes of %d jobs of worker %s", taken, claimed_jobs.worker_id)


def recover_jobs(
    core: Core, reporter: JobReporter, jobs: list[Row], plan: RecoveryPlanner = plan_recovery
) -> Procedure[int]:
    notes = [decode_notes(job.notes) for job in jobs]
    outcomes = [plan(core, *pair) for pair in zip(jobs, notes, strict=True)]
    refusals = (yield Request([change for _, change in outcomes])).refusals
    for index, (cause, _) in enumerate(outcomes):
        if index not in refusals:
            is_dead = cause == "dead" and notes[index].reason == "WORKER_LOST"
            failure = failures.from_lost_worker(notes[index].failures[-1].error) if is_dead else None
            if failure:
                failures.report_to_tracker(core, jobs[index], failure)
            reporter.count_and_report(cause, jobs[index], notes[index], failure)
    return len(jobs) - len(refusals)
