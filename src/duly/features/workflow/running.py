"""The phase in which a workflow's code runs, and the ways out of it."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Final

from msgspec import Raw
from msgspec.structs import replace

from duly.client.definition import Definition
from duly.client.errors import describe, locate, storable
from duly.client.events import ALREADY_REPORTED, log
from duly.client.retry import Abort
from duly.client.serialization.codec import explain
from duly.client.steering import rewritten
from duly.features.workflow import fanout, signals
from duly.features.workflow.execution import Execution, Mismatch
from duly.features.workflow.flow import Flow
from duly.features.workflow.history import LINE, RUN, STALLED
from duly.features.workflow.replay import Replay
from duly.features.workflow.sitting import Sitting, is_exclusive, permits_in
from duly.model.clock import SECOND
from duly.model.errors import InvalidValue
from duly.model.notes import NOTHING, Error, Failure, Notes, Reason
from duly.store.procedures import Procedure
from duly.worker.completion.reporter import log_unstored_result

_TRY_STALLED_EVERY: Final = 60 * SECOND
_MISMATCH: Final = "WorkflowMismatch"


def run_code(
    sitting: Sitting, definition: Definition, execution: Execution | None, is_current: bool
) -> Procedure[Execution | None]:
    """Gives the execution, if it has more to do."""
    try:
        if execution is None:
            if (execution := _begin(sitting, definition)) is None:
                return None
            sitting.turn.run_inline(execution.advance)
        if job := sitting.job:  # a turn that writes to the job, as `_unstall` does, leaves this one out of date
            execution.job = None if sitting.run.stalled else replace(job, body=None)
        if not (yield from Replay(sitting, execution, is_current).catch_up()):
            if not sitting.run.pauses:
                _unstall(sitting)
            return execution
    except Mismatch as mismatch:
        if (yield from sitting.confirm_job()):
            _stall(sitting, mismatch)
        return None
    if execution.error is None:  # if the job has changed, its stamp refuses the ending, and the next try reads it
        sitting.job = sitting.job or execution.job
    if not (yield from sitting.confirm_job()):
        return None  # a message about that is on its way
    if error := execution.error:
        sitting.turn.afterwards.append(partial(_report_failure, sitting, definition, execution, error))
        _unwind(sitting, "ABORTED" if isinstance(error, Abort) else "FAILED", describe(error))
    else:
        _finish(sitting, definition, execution)
    return None


def _report_failure(sitting: Sitting, definition: Definition, execution: Execution, error: BaseException) -> None:
    is_from_step = bool(execution.fatal_steps())  # which has been reported already, with its own stack
    if (reporter := sitting.core.hooks.error_reporter()) and sitting.job and not is_from_step:
        reporter.report(sitting.job, error, is_final=True)
    text, extra = "workflow %s of %s failed with %s", {ALREADY_REPORTED: is_from_step}
    log.error(text, sitting.id, definition.name, locate(error), exc_info=error, extra=extra)


def _begin(sitting: Sitting, definition: Definition) -> Execution | None:
    assert sitting.job is not None
    notes = sitting.notes()
    version, body = notes.version, sitting.job.body or b""
    try:
        body = definition.current_body(body, version)
        arguments = definition.signature.load(body)
    except Exception as error:
        misfit = Mismatch(f"its stored arguments do not fit {definition.name}", explain(error))
        if sitting.run.steps:
            raise misfit from None
        sitting.run.phase = "over"
        sitting.fail("SCHEMA_MISMATCH", Error("InvalidValue", str(misfit)))
        return None
    flow = Flow(sitting.job, notes, sitting.run.started, sitting.core)
    bound: Callable[..., Coroutine[Any, Any, Any]] = definition.options.extra[RUN]
    execution = Execution(flow, partial(bound, flow, arguments), sitting.run.life, permits_in(notes))
    execution.outer_runs, sitting.run.exclusive = fanout.outer_runs(notes), is_exclusive(notes)
    if tracer := sitting.core.hooks.tracer:
        execution.context.run(tracer.mute)
    return execution


def _finish(sitting: Sitting, definition: Definition, execution: Execution) -> None:
    result, result_error = NOTHING, ""
    try:
        result = Raw(definition.signature.result.dump(execution.result, sitting.core.max_size))
    except InvalidValue as error:
        result_error = storable(f"cannot store the result of {definition.name}: {error}")
        sitting.turn.afterwards.append(partial(log_unstored_result, sitting.id, definition.name))
    for step in execution.flow.steps:
        if step.kind == "wait" and step.record and step.ending is None:
            address = sitting.address(sitting.history.outcome_key(step.index, step.record))
            sitting.turn.add(signals.message(step.record.mark, signals.Withdrawn(address)))
    sitting.run.phase = "over"
    return sitting.end(replace(_mended_notes(sitting), result=result, result_error=result_error))


def _unwind(sitting: Sitting, reason: Reason, error: Error) -> None:
    _unstall(sitting)
    sitting.run.reason, sitting.run.failure = reason, error
    sitting.enter("cancelling", sitting.run.steps)


def _stall(sitting: Sitting, mismatch: Mismatch) -> None:
    """It waits where a deploy will find it. Nothing is undone, since the fault is the code's and not the run's."""
    job, notes, now = sitting.job, sitting.notes(), sitting.turn.now
    assert job is not None
    error = Error(_MISMATCH, str(mismatch))
    sitting.run.stalled, sitting.run.pauses = True, 0
    if not now < sitting.run.reminder <= now + _TRY_STALLED_EVERY:
        sitting.remind_at(now + _TRY_STALLED_EVERY)
    if job.place != STALLED + job.task or not notes.failures or notes.failures[-1].error != error:
        notes.record(Failure(notes.attempts + 1, "SCHEMA_MISMATCH", error, "", notes.started, now))
        sitting.turn.add(replace(rewritten(job, notes), place=STALLED + job.task))
        sitting.turn.emit("workflow.stalled", id=job.id, task=job.task, queue=job.queue, error=error)
        log.error("workflow %s of %s has stalled until its code is mended: %s", job.id, job.task, mismatch.summary)


def _unstall(sitting: Sitting) -> None:
    if sitting.run.stalled and (job := sitting.job):
        sitting.run.stalled = False
        sitting.turn.add(replace(rewritten(job, _mended_notes(sitting)), place=LINE + job.task))


def _mended_notes(sitting: Sitting) -> Notes:
    notes = sitting.notes()
    notes.failures = [failure for failure in notes.failures if failure.error.type != _MISMATCH]
    return notes
