"""Checks the jobs of live remote workers for timeouts, and for jobs that their worker does not have."""

from collections.abc import Iterator
from typing import Final

from msgspec import json

from duly.client.extend.events import log
from duly.client.jobs.queries import places
from duly.features.remote.attempts import REMOTE_PREFIX, is_late, run_of
from duly.features.remote.leases import RENEWED_JOBS_KEY, RenewedJobs
from duly.features.remote.recorder import OutcomeRecorder
from duly.model.clock import SECOND
from duly.model.notes import decode_notes
from duly.model.reads import JobsById, JobsInLane, RecordsByKey
from duly.model.rows import Row
from duly.runtime.procedures import Procedure, Request, read, together, write
from duly.worker.completion import failures
from duly.worker.completion.outcomes import can_end_while_overdue, plan_overdue
from duly.worker.completion.reporter import JobReporter
from duly.worker.leases import leases_of
from duly.worker.maintenance.recovery import recover_jobs
from duly.worker.maintenance.store_health import StoreHealth
from duly.worker.run_state import RunState

_PAGE: Final = 500
_TIME_TO_NAME_A_JOB: Final = 10.0  # where there are no leases


class RemoteJobMonitor:
    """Does for remote workers what a Python worker's watchdog and `OrphanedJobs` do. It runs at each heartbeat."""

    def __init__(self, recorder: OutcomeRecorder, reporter: JobReporter, store_health: StoreHealth) -> None:
        self._core = recorder.core
        self._recorder = recorder
        self._reporter = reporter
        self._store_health = store_health
        self._grace = round((self._core.lease or _TIME_TO_NAME_A_JOB) * SECOND)
        self._unstarted: set[tuple[str, int]] = set()

    def check(self) -> Procedure[None]:
        seen, self._unstarted = self._unstarted, set()
        worker_ids = yield from places("running", REMOTE_PREFIX)
        yield from together([self._check_worker(worker_id, seen) for worker_id in worker_ids])

    def _check_worker(self, worker_id: str, seen: set[tuple[str, int]]) -> Procedure[None]:
        after = None
        while True:
            # The notes are read by id, because such a read is cached for a job that has not changed.
            listed = yield from read(JobsInLane("running", worker_id, _PAGE, after, notes=False))
            reads = [
                JobsById([job.id for job in listed]),
                RecordsByKey([RENEWED_JOBS_KEY + worker_id]),
                leases_of([worker_id]),
            ]
            answer = yield Request(reads=reads)  # type: ignore[arg-type]
            found, records, lease = answer.reads
            jobs = [job for job in found if (job.state, job.place) == ("running", worker_id)]
            runs = [run_of(self._core, job, decode_notes(job.notes), answer.now) for job in jobs]
            renewed = json.decode(records[0].value, type=RenewedJobs) if records else RenewedJobs(0, set())
            # The jobs of a worker with no lease are left to the recovery that every worker does.
            orphans = list(self._orphans(runs, renewed, answer.now, seen)) if lease else []
            if orphans and (taken := (yield from recover_jobs(self._core, self._reporter, orphans))):
                log.warning("worker %s has not renewed %d of its jobs; took them back", worker_id, taken)
            elif lease:
                yield from together([self._time_out(run) for run in runs if _has_just_timed_out(run)])
            if len(listed) < _PAGE:
                return
            after = listed[-1].cursor

    def _orphans(
        self, runs: list[RunState], renewed: RenewedJobs, now: int, seen: set[tuple[str, int]]
    ) -> Iterator[Row]:
        """Yield the jobs that their worker has not named for a whole lease, or that were claimed but never started.

        The latter were left by a server that failed. They must be seen twice, as at one look they may just be starting.
        """
        may_recover = self._store_health.may_recover or not self._core.lease
        started_before = (now if self._core.lease else renewed.at) - self._grace
        for run in runs:
            if not run.started:
                self._unstarted.add(sighting := (run.id, run.row.stamp))
                if sighting in seen:
                    yield run.row
            elif may_recover and run.started < started_before and run.id not in renewed.jobs:
                yield run.row

    def _time_out(self, run: RunState) -> Procedure[object]:
        """Record a timeout now. Whatever must not overlap the attempt waits until its worker lets go of the job."""
        failure = run.failure = failures.from_timeout(run, None)
        if can_end_while_overdue(self._core, run, failure):
            return self._recorder.end(run)
        return write(plan_overdue(run, failure, run.ended))


def _has_just_timed_out(run: RunState) -> bool:
    return bool(run.started) and not run.notes.overdue and not run.notes.cancel and is_late(run)
