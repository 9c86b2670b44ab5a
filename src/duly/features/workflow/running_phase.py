"""The "running" phase, in which the keeper drives a workflow's code until it returns, fails or stalls."""

from functools import partial
from typing import Final

from msgspec import Raw
from msgspec.structs import replace

from duly.client.error_text import describe, locate, storable
from duly.client.extend.events import ALREADY_REPORTED, log
from duly.client.jobs.control import rewrite_notes
from duly.client.retry import Abort
from duly.features.workflow import cleanup, matching, order, progress, recording, restarts
from duly.features.workflow.execution import Execution, Mismatch
from duly.features.workflow.flow import Restart
from duly.features.workflow.names import STALLED_LINE, WAITING_LINE
from duly.features.workflow.replay import Replay
from duly.features.workflow.turn import WorkflowTurn
from duly.model.clock import SECOND
from duly.model.errors import InvalidValue
from duly.model.notes import NOTHING, Error, Failure, Notes, Reason
from duly.runtime.procedures import Procedure
from duly.worker.completion.reporter import log_unstored_result

_TRY_STALLED_EVERY: Final = 60 * SECOND
_MISMATCH: Final = "WorkflowMismatch"


def run_code(workflow: WorkflowTurn, execution: Execution | None, is_current: bool) -> Procedure[Execution | None]:
    """Run the code as far as it can go in this turn. Return the execution if it has more to do."""
    run, turn = workflow.run, workflow.turn
    if not turn.state:
        workflow.report_start()
    workflow.announced_before, run.announced = run.announced, None
    try:
        if execution is None:
            if (execution := _begin(workflow)) is None:
                return None
            turn.run_on_worker_thread(execution.advance)
        if job := workflow.job:  # it is kept to save a read at the end, unless it is about to be rewritten
            execution.job = None if run.stalled else replace(job, body=None)
        if not (yield from _advance(workflow, execution, is_current)):
            if run.stalled and not run.pauses:
                _rewrite_job(workflow, execution)
            elif execution.flow.reported_progress and not run.pauses and progress.is_new(workflow, execution):
                yield from progress.store(workflow, execution)
            return execution
        if execution.error is None:  # if the kept job is stale, its stamp fails the commit, and the next try reads it
            workflow.job = workflow.job or execution.job
        if workflow.job is None and workflow.defers_reads():
            return execution
        if (yield from workflow.confirm_job()):  # or it was ended from outside, and a stop message is on its way
            _end(workflow, execution)
    except order.Diverged:
        turn.schedule()
    except cleanup.UndoHasFailed as failure:
        if execution and (yield from workflow.confirm_job()):
            _begin_compensation(workflow, execution, "FAILED", failure.error)
    except Mismatch as mismatch:
        if (yield from workflow.confirm_job()):
            _stall(workflow, mismatch)
    if execution:
        execution.close()
    return None


def _advance(workflow: WorkflowTurn, execution: Execution, is_current: bool) -> Procedure[bool]:
    """Replay the code, and store what it has done. Return whether it has ended, with nothing left to store."""
    run, scheduler = workflow.run, execution.scheduler
    matching.begin_turn(workflow, execution, is_current)
    replay = Replay(workflow, execution, is_current)
    has_caught_up = yield from replay.catch_up()
    if has_caught_up and (scheduler.end or (execution.unbegun and scheduler.has_forked)):
        yield from matching.check_none_skipped(workflow, execution)
    if (scheduler.has_forked and replay.is_past_stored_order) or (has_caught_up and run.order_is_old):
        order.save(workflow, execution)
    if scheduler.failures:
        recording.note_caught(execution)
    is_busy = not has_caught_up
    try:
        if has_caught_up and scheduler.end and execution.error:  # its new steps are not begun
            cleanup.note_losers(workflow, execution)
        elif has_caught_up:
            if run.dropped_cleaned < len(scheduler.dropped):
                is_busy = yield from cleanup.clean_up(workflow, execution)
            if execution.unbegun and not is_busy:
                yield from recording.begin_steps(workflow, execution)
            is_busy |= bool(execution.just_begun or execution.unbegun) or run.dropped_cleaned < len(scheduler.dropped)
    finally:
        if execution.edited:
            recording.store_edits(workflow, execution)
    run.reached = max(run.reached, len(execution.recorded))
    if has_caught_up and scheduler.has_forked:
        run.announced, run.racing = [], scheduler.open_steps if scheduler.races else 0
    return scheduler.end is not None and not is_busy


def _report_failure(workflow: WorkflowTurn, execution: Execution, error: BaseException) -> None:
    is_from_step = bool(execution.fatal_steps())  # then the step's error has been reported already
    if (reporter := workflow.core.ports.error_reporter()) and workflow.job and not is_from_step:
        reporter.report(workflow.job, error, is_final=True)
    text, extra = "workflow %s of %s failed with %s", {ALREADY_REPORTED: is_from_step}
    log.error(text, workflow.id, workflow.definition.name, locate(error), exc_info=error, extra=extra)


def _begin(workflow: WorkflowTurn) -> Execution | None:
    """Make the run's execution. None if the run is left to a newer worker, or has failed for its arguments."""
    run = workflow.run
    assert workflow.job is not None
    if run.first_epoch and workflow.notes().version > workflow.definition.version:  # a restart has raised it
        workflow.turn.is_postponed = True
        return None
    try:
        execution = Execution(workflow.core, workflow.definition, workflow.job, run)
    except Mismatch as mismatch:
        if run.steps:
            raise
        run.phase = "over"
        workflow.fail("SCHEMA_MISMATCH", Error("InvalidValue", str(mismatch)))
        return None
    run.exclusive = execution.is_exclusive
    return execution


def _end(workflow: WorkflowTurn, execution: Execution) -> None:
    """Act on how the code has ended: with an error, a restart or a result."""
    assert execution.scheduler.end is not None
    value, error = execution.scheduler.end
    if error:
        workflow.turn.afterwards.append(partial(_report_failure, workflow, execution, error))
        reason: Reason = "ABORTED" if isinstance(error, Abort) else "FAILED"
        return _begin_compensation(workflow, execution, reason, describe(error))
    definition, notes = workflow.definition, _current_notes(workflow, execution)
    if isinstance(value, Restart):
        return restarts.restart(workflow, notes, value.body)
    try:
        notes.result, notes.result_error = Raw(definition.signature.result.dump(value, workflow.core.max_size)), ""
    except InvalidValue as invalid:
        notes.result, notes.result_error = NOTHING, storable(f"cannot store the result of {definition.name}: {invalid}")
        workflow.turn.afterwards.append(partial(log_unstored_result, workflow.id, definition.name))
    workflow.run.phase = "over"
    return workflow.end(notes)


def _begin_compensation(workflow: WorkflowTurn, execution: Execution, reason: Reason, error: Error) -> None:
    if workflow.run.stalled or progress.is_new(workflow, execution):
        _rewrite_job(workflow, execution)
    workflow.run.reason, workflow.run.failure = reason, error
    workflow.enter("cancelling", workflow.run.steps)


def _stall(workflow: WorkflowTurn, mismatch: Mismatch) -> None:
    """Move the job to the line of stalled runs, where a worker with mended code will find it.

    Nothing is undone, since the fault is the code's and not the run's.
    """
    job, notes, now = workflow.job, workflow.notes(), workflow.turn.now
    assert job is not None
    error = Error(_MISMATCH, str(mismatch))
    workflow.run.stalled, workflow.run.pauses = True, 0
    if not now < workflow.run.reminder <= now + _TRY_STALLED_EVERY:
        workflow.remind_at(now + _TRY_STALLED_EVERY)
    if job.place != STALLED_LINE + job.task or not notes.failures or notes.failures[-1].error != error:
        notes.record(Failure(notes.attempts + 1, "SCHEMA_MISMATCH", error, "", notes.started, now))
        workflow.turn.add(replace(rewrite_notes(job, notes), place=STALLED_LINE + job.task))
        workflow.turn.emit_for_job("workflow.stalled", job, error=error)
        log.error("workflow %s of %s has stalled until its code is mended: %s", job.id, job.task, mismatch.summary)


def _rewrite_job(workflow: WorkflowTurn, execution: Execution) -> None:
    """Store the job's progress, and take it out of the line of stalled runs, since its code matches the history."""
    if job := workflow.job:
        workflow.run.stalled = False
        notes = _current_notes(workflow, execution)
        workflow.turn.add(replace(rewrite_notes(job, notes), place=WAITING_LINE + job.task))


def _current_notes(workflow: WorkflowTurn, execution: Execution) -> Notes:
    """Return the job's notes with its latest progress, and without the errors of any stalls."""
    notes = workflow.notes()
    notes.failures = [failure for failure in notes.failures if failure.error.type != _MISMATCH]
    return progress.noted(workflow, execution, notes)
