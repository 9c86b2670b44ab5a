"""The "running" phase, in which the keeper drives a workflow's code until it returns, fails or stalls."""

from functools import partial
from typing import Final

from msgspec import Raw
from msgspec.structs import replace

from duly.client.error_text import describe, locate, storable
from duly.client.extend.events import ALREADY_REPORTED, log
from duly.client.jobs.control import rewrite_notes
from duly.client.retry import Abort
from duly.client.serialization.errors import explain
from duly.client.tasks.definition import Definition
from duly.features.gates.long_running import gates_held
from duly.features.unique import keys as unique
from duly.features.workflow import fanout, signals
from duly.features.workflow.execution import Execution, Mismatch
from duly.features.workflow.flow import Flow
from duly.features.workflow.names import RUN_NOTE, STALLED_LINE, WAITING_LINE
from duly.features.workflow.replay import Replay
from duly.features.workflow.step_jobs import permits_in
from duly.features.workflow.turn import WorkflowTurn
from duly.model.clock import SECOND
from duly.model.errors import InvalidValue
from duly.model.notes import NOTHING, Error, Failure, Notes, Reason
from duly.runtime.procedures import Procedure
from duly.worker.completion.reporter import log_unstored_result

_TRY_STALLED_EVERY: Final = 60 * SECOND
_MISMATCH: Final = "WorkflowMismatch"


def run_code(
    workflow: WorkflowTurn, definition: Definition, execution: Execution | None, is_current: bool
) -> Procedure[Execution | None]:
    """Run the code as far as it can go in this turn. Return the execution if it has more to do."""
    if not workflow.turn.state:
        workflow.report_start()
    try:
        if execution is None:
            if (execution := _begin(workflow, definition)) is None:
                return None
            workflow.turn.run_on_worker_thread(execution.advance)
        if job := workflow.job:  # it is kept to save a read at the end, unless `_unstall` is about to rewrite it
            execution.job = None if workflow.run.stalled else replace(job, body=None)
        if not (yield from Replay(workflow, execution, is_current).catch_up()):
            if not workflow.run.pauses:
                _unstall(workflow)
            return execution
    except Mismatch as mismatch:
        if (yield from workflow.confirm_job()):
            _stall(workflow, mismatch)
        return None
    if execution.error is None:  # if the kept job is stale, its stamp fails the commit, and the next try reads it
        workflow.job = workflow.job or execution.job
    if not (yield from workflow.confirm_job()):
        return None  # the job was ended from outside, and a stop message is on its way
    if error := execution.error:
        workflow.turn.afterwards.append(partial(_report_failure, workflow, definition, execution, error))
        _begin_compensation(workflow, "ABORTED" if isinstance(error, Abort) else "FAILED", describe(error))
    else:
        _finish(workflow, definition, execution)
    return None


def _report_failure(workflow: WorkflowTurn, definition: Definition, execution: Execution, error: BaseException) -> None:
    is_from_step = bool(execution.fatal_steps())  # then the step's error has been reported already
    if (reporter := workflow.core.ports.error_reporter()) and workflow.job and not is_from_step:
        reporter.report(workflow.job, error, is_final=True)
    text, extra = "workflow %s of %s failed with %s", {ALREADY_REPORTED: is_from_step}
    log.error(text, workflow.id, definition.name, locate(error), exc_info=error, extra=extra)


def _begin(workflow: WorkflowTurn, definition: Definition) -> Execution | None:
    """Make the run's coroutine. If its arguments cannot be read and it has no steps, fail the run and return None."""
    assert workflow.job is not None
    notes = workflow.notes()
    version, body = notes.version, workflow.job.body or b""
    try:
        body = definition.current_body(body, version)
        args, kwargs = definition.signature.split(definition.signature.load(body))
    except Exception as error:
        mismatch = Mismatch(f"its stored arguments do not fit {definition.name}", explain(error))
        if workflow.run.steps:
            raise mismatch from None
        workflow.run.phase = "over"
        workflow.fail("SCHEMA_MISMATCH", Error("InvalidValue", str(mismatch)))
        return None
    flow = Flow(workflow.job, notes, workflow.run.started, workflow.core)
    code = partial(definition.options.extra[RUN_NOTE], flow, *args, **kwargs)
    execution = Execution(flow, code, workflow.run.generation, permits_in(notes))
    execution.outer_runs = fanout.outer_runs(notes)
    workflow.run.exclusive = unique.FEATURE in notes.features or bool(gates_held(notes))
    if tracer := workflow.core.ports.tracer:
        execution.context.run(tracer.mute)
    return execution


def _finish(workflow: WorkflowTurn, definition: Definition, execution: Execution) -> None:
    """End the run as done, and withdraw the waits that it never awaited."""
    result, result_error = NOTHING, ""
    try:
        result = Raw(definition.signature.result.dump(execution.result, workflow.core.max_size))
    except InvalidValue as error:
        result_error = storable(f"cannot store the result of {definition.name}: {error}")
        workflow.turn.afterwards.append(partial(log_unstored_result, workflow.id, definition.name))
    for step in execution.flow.steps:
        if step.kind == "wait" and step.record and step.ended is None:
            address = workflow.address(workflow.history.outcome_key(step.index, step.record))
            workflow.turn.add(signals.message(step.record.fingerprint, signals.Withdrawn(address)))
    execution.flow.steps.clear()  # they hold the flow, and a cycle would keep every result until a full collection
    workflow.run.phase = "over"
    workflow.end(replace(_notes_without_mismatches(workflow), result=result, result_error=result_error))


def _begin_compensation(workflow: WorkflowTurn, reason: Reason, error: Error) -> None:
    _unstall(workflow)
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


def _unstall(workflow: WorkflowTurn) -> None:
    """Move a stalled run's job back to its usual line, now that the code matches the history again."""
    if workflow.run.stalled and (job := workflow.job):
        workflow.run.stalled = False
        notes = _notes_without_mismatches(workflow)
        workflow.turn.add(replace(rewrite_notes(job, notes), place=WAITING_LINE + job.task))


def _notes_without_mismatches(workflow: WorkflowTurn) -> Notes:
    notes = workflow.notes()
    notes.failures = [failure for failure in notes.failures if failure.error.type != _MISMATCH]
    return notes
