"""Where a job goes when a run ends. These are pure: they edit the notes that they are given, and plan a change."""

from typing import Final

from duly.client.core import Core
from duly.client.extend.plan import Cause
from duly.model.clock import after
from duly.model.notes import Error, Failure, Notes
from duly.model.rows import Row
from duly.model.writes import Change
from duly.worker.launch.signals import is_from_stop_signal
from duly.worker.run import AttemptFailure, Run

CRASHES_TO_RUN_ALONE: Final = 2
CRASHES_TO_DIE: Final = 5
_LOST: Final = Error("WorkerLost", "the worker that held this job stopped answering, or its process ended")


def plan_outcome(core: Core, run: Run) -> tuple[Cause, Change]:
    job, notes = run.row, run.notes
    if notes.begun or notes.at_most_once:
        notes.begun = notes.at_most_once = False
    if run.started:
        notes.started = run.started
        if run.reported_progress:
            notes.progress = run.reported_progress
    if notes.cancel:
        if run.has_returned and not run.result_error:  # a workflow that is retried must not do this work again
            notes.returned, notes.result = True, run.result
        return _cancel(core, job, notes)
    if notes.overdue or notes.reason:
        return _after_failure(core, job, notes)
    if run.failure and not run.stop and is_from_stop_signal(run.failure.exception) and run.owner.is_stopping:
        run.failure, run.stop = None, "shutdown"  # the signal that stops this worker has ended its program
    if run.failure:
        record_failure(notes, run, run.failure)
        return _after_failure(core, job, notes)
    if run.stop or (not run.started and run.snooze is None):
        return "interrupt", core.move(job, notes, "interrupt", "ready")
    if run.snooze is not None:
        if run.started:  # a part has been got through, so earlier crashes say nothing of the next
            notes.crashes = 0
        return "snooze", _again(core, job, notes, "snooze", run.snooze)
    notes.attempts, notes.result, notes.finished = run.attempt, run.result, run.ended
    notes.result_error = run.result_error
    return "done", core.move(job, notes, "done", "done")


def plan_recovery(core: Core, job: Row, notes: Notes) -> tuple[Cause, Change]:
    """A job that has crashed once records its starts, so a later crash counts only against one that was running."""
    begun, fragile = notes.begun, notes.at_most_once
    notes.begun = notes.at_most_once = False
    if notes.cancel:
        return _cancel(core, job, notes)
    if notes.overdue or notes.reason:
        return _after_failure(core, job, notes)
    if begun or not notes.crashes:
        notes.crashes += 1
        started = notes.started if begun else 0
        notes.record(Failure(notes.attempts + 1, "WORKER_LOST", _LOST, job.place, started, core.client.clock()))
    if fragile or notes.crashes >= CRASHES_TO_DIE:
        notes.reason = "WORKER_LOST"
        return _after_failure(core, job, notes)
    return "interrupt", core.move(job, notes, "interrupt", "ready")


def record_failure(notes: Notes, run: Run, failure: AttemptFailure) -> None:
    ended = run.ended or run.owner.core.client.clock()
    notes.attempts = run.attempt
    notes.record(Failure(run.attempt, failure.reason, failure.error, run.row.place, run.started, ended))
    if failure.retry_in is None:
        notes.reason = failure.reason
    else:
        notes.retry_in = failure.retry_in


def _after_failure(core: Core, job: Row, notes: Notes) -> tuple[Cause, Change]:
    pause, notes.retry_in, notes.overdue = notes.retry_in or 0.0, None, False
    if notes.reason:
        change = core.move(job, notes, "dead", "dead")
        return "dead" if notes.reason else "retry", change  # a hook clears the reason if the work goes on in parts
    return "retry", _again(core, job, notes, "retry", pause)


def _again(core: Core, job: Row, notes: Notes, cause: Cause, pause: float) -> Change:
    return core.move(job, notes, cause, "scheduled" if pause else "ready", after(pause))


def _cancel(core: Core, job: Row, notes: Notes) -> tuple[Cause, Change]:
    cause: Cause = "remove" if notes.cancel == "remove" else "cancel"
    notes.cancel, notes.reason, notes.overdue, notes.retry_in = None, None, False, None
    return cause, core.move(job, notes, cause, "cancelled")
