"""Sorts claimed jobs into those to run here, and those that must wait elsewhere."""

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
from duly.worker.completion.outcomes import CRASHES_TO_RUN_ALONE, plan_recovery
from duly.worker.leases import live_workers
from duly.worker.permits.handoff import PermitHandoff
from duly.worker.run import Run

_ITS_OWN_LINE: Final = "its own line"


def dispatch_jobs(
    claimed_jobs: ClaimedJobs,
    handoff: PermitHandoff,
    jobs: list[Row],
    alone: bool,
    now: int,
    offer: Callable[[list[Run]], None],
) -> None:
    """`offer` gets those that need a slot."""
    tasks, held, runs = claimed_jobs.core.tasks, claimed_jobs.runs, []
    for job in jobs:
        if job.id in held:  # it was taken back from this worker, which has now claimed it anew
            claimed_jobs.mark_lost(held[job.id])
        definition = tasks.get(job.task)
        if definition is None and (find := claimed_jobs.core.ports.find_task):
            definition = find(job.task)
        notes = decode_notes(job.notes) if job.notes else Notes()
        if definition is None or definition.remote or notes.version > definition.version or notes.reason:
            elsewhere = UNKNOWN_TASK_LINE
        else:
            elsewhere = RUN_ALONE_LINE if (notes.crashes >= CRASHES_TO_RUN_ALONE or notes.alone) and not alone else ""
        if notes.features and handoff.must_return(job, notes, not elsewhere, now):
            elsewhere = _ITS_OWN_LINE
        if elsewhere or definition is None:
            claimed_jobs.session.start(_turn_away(claimed_jobs, job, elsewhere))
        else:
            run = held[job.id] = Run(job, notes, definition, claimed_jobs, now, notes.attempts + 1)
            if definition.needs_slot:
                runs.append(run)
            else:
                claimed_jobs.session.start(_pass_on(claimed_jobs, run, offer))
    offer(handoff.keep_standby(runs))


def _pass_on(claimed_jobs: ClaimedJobs, run: Run, offer: Callable[[list[Run]], None]) -> Procedure[None]:
    """In slots, only as many starts as there are slots could share a commit."""
    if (yield from claimed_jobs.record_start(run)):  # its hook has failed
        offer([run])
    else:
        claimed_jobs.finished.append(run)


def _turn_away(claimed_jobs: ClaimedJobs, job: Row, prefix: str) -> Procedure[None]:
    return send_to_line(claimed_jobs.core, job, prefix, claimed_jobs.reporter.count_and_report, claimed_jobs.runs)


def send_to_line(
    core: Core, job: Row, prefix: str, report: Callable[[Cause, Row, Notes], None], claimed_anew: Container[str] = ()
) -> Procedure[None]:
    """A job on its way to a process of its own, or to a remote worker, keeps its place under any limit.

    One that nobody here knows does not.
    """
    worker_id = job.place
    cause: Cause | None
    while True:
        notes = decode_notes(job.notes)
        line = line_for(prefix, job, notes.version)
        if notes.cancel or notes.reason:
            cause, change = plan_recovery(core, job, notes)
        elif prefix == _ITS_OWN_LINE:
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
        if decode_notes(found.notes).begun:  # a remote worker's, by a later claim
            return None
        job = found


def _is_remote(core: Core, job: Row, notes: Notes) -> Procedure[bool]:
    """A job that gave up its permits would be ready again once it had new ones, and a remote worker, being the slower,
    would never be the first to claim it. Only a job with features' notes has any, so only for such a one is it asked.
    """
    if (definition := core.tasks.get(job.task)) and definition.remote and notes.version <= definition.version:
        return True
    workers = (yield from live_workers()) if notes.features else []
    return any(job.queue in (each.queues or ()) and each.tasks.get(job.task, 0) >= notes.version for each in workers)
