"""The rules for where a job goes next: when it starts, when its run ends, and when its worker dies.

Python workers and HTTP workers share them. Each function edits the job's notes and plans a change; none does any I/O.
"""

from typing import Final

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.extend.plan import Cause, MovePlan
from duly.client.jobs.control import rewrite_notes
from duly.client.tasks.definition import Definition
from duly.model.clock import after
from duly.model.notes import Error, Failure, Notes
from duly.model.rows import Row
from duly.model.writes import Change, Move
from duly.worker.launch.signals import is_from_stop_signal
from duly.worker.run_state import AttemptFailure, RunState

CRASHES_TO_RUN_ALONE: Final = 2
CRASHES_TO_DIE: Final = 5
_LOST: Final = Error("WorkerLost", "the worker that held this job stopped answering, or its process ended")


def plan_start(core: Core, job: Row, notes: Notes, definition: Definition, worker_id: str, now: int) -> MovePlan:
    """Plan the write that records a job's start. A hook may send the job elsewhere instead, as to a gate."""
    notes.started, notes.begun, notes.at_most_once = now, True, definition.fragile
    plan = MovePlan("start", Move(job, "running", worker_id, job.rank, job.due, b""), notes, definition)
    core.hooks.run_move_hooks(plan)
    return plan


def plan_outcome(core: Core, run: RunState, is_stopping: bool = False) -> tuple[Cause, Change]:
    """Plan the change that ends a run: the job is cancelled, retried, dead, handed back, snoozed or done.

    `is_stopping` says that the worker is shutting down.
    """
    job, notes = run.row, run.notes
    if notes.begun or notes.at_most_once:
        notes.begun = notes.at_most_once = False
    if run.started:
        notes.started = run.started
        if run.reported_progress:
            notes.progress = run.reported_progress
    elif run.previous_start is not None:  # the handler was never called, so a workflow has nothing to undo
        notes.started = run.previous_start
    if notes.cancel:
        if run.has_returned and not run.result_error:  # a workflow that is retried must not do this work again
            notes.returned, notes.result = True, run.result
        return _cancel(core, job, notes)
    if notes.overdue or notes.reason:  # the failure is already in the notes
        return _retry_or_die(core, job, notes)
    if run.failure and not run.stop and is_stopping and is_from_stop_signal(run.failure.exception):
        run.failure, run.stop = None, "shutdown"  # the worker's stop signal also ended the job's subprocess
    if run.failure:
        record_failure(notes, run, run.failure, run.ended or core.client.clock())
        return _retry_or_die(core, job, notes)
    if run.stop or (not run.started and run.snooze is None):
        return "interrupt", core.move(job, notes, "interrupt", "ready", is_unstarted=not run.started)
    if run.snooze is not None:
        if run.started:  # it has made progress, so earlier crashes say nothing about the next part
            notes.crashes = 0
        return "snooze", _run_again(core, job, notes, "snooze", run.snooze, is_unstarted=not run.started)
    notes.attempts, notes.result, notes.finished = run.attempt, run.result, run.ended
    notes.result_error = run.result_error
    return "done", core.move(job, notes, "done", "done")


def plan_recovery(core: Core, job: Row, notes: Notes) -> tuple[Cause, Change]:
    """Plan the change for a running job whose worker has died. Usually the job is ready again, and counts a crash.

    Most starts are not recorded, so the first crash counts against every job that the worker had. A job that has
    crashed records its starts, and later crashes count only if it had started.
    """
    begun, at_most_once = notes.begun, notes.at_most_once
    notes.begun = notes.at_most_once = False
    if notes.cancel:
        return _cancel(core, job, notes)
    if notes.overdue or notes.reason:
        return _retry_or_die(core, job, notes)
    if begun or not notes.crashes:
        notes.crashes += 1
        started = notes.started if begun else 0
        notes.record(Failure(notes.attempts + 1, "WORKER_LOST", _LOST, job.place, started, core.client.clock()))
    if at_most_once or notes.crashes >= CRASHES_TO_DIE:
        notes.reason = "WORKER_LOST"
        return _retry_or_die(core, job, notes)
    return "interrupt", core.move(job, notes, "interrupt", "ready")


def can_end_while_overdue(core: Core, run: RunState, failure: AttemptFailure) -> bool:
    """Return whether a job whose handler ignores its timeout may end now: no retry, permit or key waits for it."""
    return failure.retry_in is None and run.notes.features.keys() <= core.hooks.holding_nothing


def plan_overdue(run: RunState, failure: AttemptFailure, now: int) -> Change:
    """Record a timeout but leave the job running, so that nothing overlaps a handler which has yet to stop."""
    notes = replace(run.notes, failures=list(run.notes.failures), started=run.started, overdue=True)
    record_failure(notes, run, failure, run.ended or now)
    return rewrite_notes(run.row, notes)


def record_failure(notes: Notes, run: RunState, failure: AttemptFailure, ended: int) -> None:
    """Add a failed attempt to `notes`, with either the delay until its retry or the reason why the job is dead."""
    notes.attempts = run.attempt
    notes.record(Failure(run.attempt, failure.reason, failure.error, run.row.place, run.started, ended))
    if failure.retry_in is None:
        notes.reason = failure.reason
    else:
        notes.retry_in = failure.retry_in


def _retry_or_die(core: Core, job: Row, notes: Notes) -> tuple[Cause, Change]:
    delay, notes.retry_in, notes.overdue = notes.retry_in or 0.0, None, False
    if notes.reason:
        change = core.move(job, notes, "dead", "dead")
        return "dead" if notes.reason else "retry", change  # a hook clears the reason to retry a batch in parts
    return "retry", _run_again(core, job, notes, "retry", delay)


def _run_again(core: Core, job: Row, notes: Notes, cause: Cause, delay: float, is_unstarted: bool = False) -> Change:
    return core.move(job, notes, cause, "scheduled" if delay else "ready", after(delay), is_unstarted=is_unstarted)


def _cancel(core: Core, job: Row, notes: Notes) -> tuple[Cause, Change]:
    cause: Cause = "remove" if notes.cancel == "remove" else "cancel"
    notes.cancel, notes.reason, notes.overdue, notes.retry_in = None, None, False, None
    return cause, core.move(job, notes, cause, "cancelled")
