"""Sorts newly claimed jobs into those that run here, and those that must wait in a line for another worker."""

from collections.abc import Callable, Container
from typing import Final

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.extend.plan import Cause
from duly.client.jobs.control import rewrite_notes
from duly.model.notes import Notes, decode_notes
from duly.model.rows import Row
from duly.runtime.procedures import Procedure, Request
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.claiming.lanes import LINES_NOTIFICATION, RUN_ALONE_LINE, UNKNOWN_TASK_LINE, line_for
from duly.worker.claiming.standby import StandbyJobs
from duly.worker.completion.outcomes import CRASHES_TO_RUN_ALONE, plan_recovery
from duly.worker.leases import live_workers
from duly.worker.run import Run

_BACK_TO_LIMIT: Final = "back to its limit"  # in place of a line's prefix; it is never stored


def dispatch_jobs(
    claimed_jobs: ClaimedJobs,
    standby: StandbyJobs,
    jobs: list[Row],
    alone: bool,
    now: int,
    offer: Callable[[list[Run]], None],
) -> None:
    """Make a `Run` for each job that this worker can run, and pass those that need a slot to `offer`.

    With `alone`, this worker is a process that was started to run jobs in isolation.
    """
    tasks, held, runs = claimed_jobs.core.tasks, claimed_jobs.runs, []
    for job in jobs:
        if job.id in held:  # it was taken from this worker, which has now claimed it again
            claimed_jobs.mark_lost(held[job.id])
        definition = tasks.get(job.task)
        if definition is None and (find := claimed_jobs.core.ports.find_task):
            definition = find(job.task)
        notes = decode_notes(job.notes) if job.notes else Notes()
        if definition is None or definition.remote or notes.version > definition.version or notes.reason:
            elsewhere = UNKNOWN_TASK_LINE
        elif (notes.crashes >= CRASHES_TO_RUN_ALONE or notes.alone) and not alone:
            elsewhere = RUN_ALONE_LINE
        else:
            elsewhere = ""
        if notes.features and standby.must_return(job, notes, not elsewhere, now):
            elsewhere = _BACK_TO_LIMIT
        if elsewhere or definition is None:
            report = claimed_jobs.reporter.count_and_report
            claimed_jobs.session.start(send_to_line(claimed_jobs.core, job, elsewhere, report, held))
        else:
            run = held[job.id] = Run(job, notes, definition, notes.attempts + 1, owner=claimed_jobs, claimed_at=now)
            if definition.needs_slot:
                runs.append(run)
            else:
                claimed_jobs.session.start(_start_without_slot(claimed_jobs, run, offer))
    offer(standby.keep_standby(runs))


def _start_without_slot(claimed_jobs: ClaimedJobs, run: Run, offer: Callable[[list[Run]], None]) -> Procedure[None]:
    """Record the start of a job that a start hook sends elsewhere, as a workflow is sent to its keeper.

    If these went through slots, only as many starts as there are slots could share a commit.
    """
    if (yield from claimed_jobs.record_start(run)):  # the hook failed, so the job is still here
        offer([run])
    else:
        claimed_jobs.finished.append(run)


def send_to_line(
    core: Core, job: Row, prefix: str, report: Callable[[Cause, Row, Notes], None], claimed_anew: Container[str] = ()
) -> Procedure[None]:
    """Hold a claimed job in the line with this `prefix`, from which a worker that can run it will claim it.

    A job that waits for a process of its own, or for an HTTP worker, keeps its permits. A job that no worker is known
    to run is *parked*, and gives them up. A job that was cancelled or has failed for good ends instead. `claimed_anew`
    has the ids of the worker's current runs, which this must leave alone.
    """
    worker_id = job.place
    cause: Cause | None
    while True:
        notes = decode_notes(job.notes)
        line = line_for(prefix, job, notes.version)
        if notes.cancel or notes.reason:
            cause, change = plan_recovery(core, job, notes)
        elif prefix == _BACK_TO_LIMIT:
            cause, change = None, core.move(job, notes, "release", "ready")
        elif prefix == UNKNOWN_TASK_LINE and not (yield from _is_remote(core, job, notes)):
            cause, change = "park", core.move(job, notes, "park", "held", place=line)
        else:
            cause, change = None, replace(rewrite_notes(job, notes), state="held", place=line)
        refusal = (yield Request([change], wake=[LINES_NOTIFICATION])).refusals.get(0)
        if refusal is None:
            return report(cause, job, notes) if cause else None
        if not (found := refusal.job) or (found.state, found.place) != ("running", worker_id) or job.id in claimed_anew:
            return None
        if decode_notes(found.notes).begun:  # an HTTP worker has claimed and started it since
            return None
        job = found


def _is_remote(core: Core, job: Row, notes: Notes) -> Procedure[bool]:
    """Return whether an HTTP worker can run the job, so that it must keep its permits.

    Otherwise it would get new permits, be ready again, and always be claimed first by the quicker Python worker.
    """
    if (definition := core.tasks.get(job.task)) and definition.remote and notes.version <= definition.version:
        return True
    # Only a job with features can have permits, so no other is worth the read.
    workers = (yield from live_workers()) if notes.features else []
    return any(job.queue in (each.queues or ()) and each.tasks.get(job.task, 0) >= notes.version for each in workers)
