"""The phases that follow a run's failure or cancel: cancel its open steps, wait for them, and undo what was done.

Each phase goes through the steps a page at a time, and keeps its place in the run's `cursor`.
"""

from collections.abc import Sequence
from typing import Final, Literal

from msgspec import json

from duly.client.extend.events import log
from duly.client.jobs.control import find_job, plan_cancel, stop_notifications
from duly.client.jobs.dead_groups import pruned_at
from duly.features.unique.moves import free_after_undo
from duly.features.unique.shared_jobs import user_of
from duly.features.workflow import fanout, signals, step_jobs, undo_functions
from duly.features.workflow.addresses import addresses_in
from duly.features.workflow.history import Outcome, StepRecord, outcome_of
from duly.features.workflow.names import RUN_NOTE, STEP_NOTE, task_of
from duly.features.workflow.turn import WorkflowTurn
from duly.model.clock import NEVER
from duly.model.notes import Error, decode_notes
from duly.model.reads import JobsById, RecordsByKey
from duly.model.rows import FINISHED, Record, Row
from duly.model.writes import Delete, Put
from duly.runtime.procedures import Procedure, read

_PAGE: Final = 256


def cancel_steps(workflow: WorkflowTurn) -> Procedure[None]:
    """The "cancelling" phase: cancel the steps that are still open.

    It works from the last step back, because workers are least likely to have reached those, and a job that moves
    meanwhile makes the whole turn fail.
    """
    cursor = workflow.run.cursor
    page = range(max(cursor - workflow.turn.batch_size(_PAGE), 0), cursor)
    yield from cancel(workflow, page)
    return workflow.enter("cancelling", page.start) if page.start else workflow.enter("settling")


def cancel(workflow: WorkflowTurn, indices: Sequence[int]) -> Procedure[None]:
    """Cancel those of these steps that are open. Each reports its outcome, now or later."""
    history, turn = workflow.history, workflow.turn
    steps = [pair for pair in (yield from history.load(indices)) if history.is_open(*pair)]
    ids = [step.job for _, step in steps if step.job]
    yield from workflow.shared_jobs.load(step.job for _, step in steps if step.shared)
    jobs: dict[str, Row] = {job.id: job for job in (yield from read(JobsById(ids)))} if ids else {}
    yield from history.load_outcomes(steps)  # again, since a job may have ended between the two reads
    steps = [pair for pair in steps if history.is_open(*pair)]
    unwanted = {step.job for index, step in steps if _give_up(workflow, index, step, jobs.get(step.job))}
    for index, step in steps:
        address, job = workflow.address(history.outcome_key(index, step)), jobs.get(step.job)
        given_up = Outcome("cancelled", turn.now, history.job_of(index, step))
        if step.kind == "wait":
            turn.add(signals.message(step.fingerprint, signals.Withdrawn(address)))
        elif step.job not in unwanted:
            turn.writes += address.deliver(given_up)
            if job and job.state not in FINISHED and workflow.is_first_write_to(job):
                turn.add(fanout.exempt(workflow.core, job, decode_notes(job.notes)))
        elif job and job.state not in FINISHED:
            _cancel(workflow, step, job)
        elif history.followed(index, step):
            if not step.has_undo:  # the followed job is not this run's to cancel; only an undo must wait for it
                turn.writes += address.deliver(given_up)
        elif job and RUN_NOTE not in (notes := decode_notes(job.notes)).features:
            # It ended without reporting, so its notes were damaged. (A child workflow reports after its own undos.)
            turn.writes += address.deliver(outcome_of(job.id, job.state, notes, turn.now))


def _give_up(workflow: WorkflowTurn, index: int, step: StepRecord, job: Row | None = None) -> bool:
    """Drop the run's need for a step's job. True if nobody else needs it, so that it may be cancelled or undone."""
    if step.shared:
        return workflow.shared_jobs.release(step.job, user_of(workflow.id, index))
    # A step that was stored in format 1 has no `SharedJob` record, but the job's notes show who else waits for it.
    return not job or all(address.flow == workflow.id for address in addresses_in(decode_notes(job.notes), STEP_NOTE))


def _cancel(workflow: WorkflowTurn, step: StepRecord, job: Row) -> None:
    if job.state == "running" and step.has_undo and workflow.run.failure:
        return  # it is left to finish, so that its undo does not meet half-done work
    if not workflow.is_first_write_to(job):
        return
    if job.state == "running" and step.undo_by_result:  # its undo needs its result
        workflow.turn.add(fanout.exempt(workflow.core, job, decode_notes(job.notes)))
        return
    workflow.turn.add(plan_cancel(workflow.core, job, decode_notes(job.notes)) or ())
    workflow.turn.wake += stop_notifications(job)
    if job.state != "running":
        workflow.turn.emit_for_job("job.cancelled", job)


def await_steps(workflow: WorkflowTurn) -> Procedure[None]:
    """The "settling" phase: wait until every step has reported, and any undo that began while the code ran."""
    run = workflow.run
    if run.undoing_dropped is not None:
        ((index, step),) = yield from workflow.history.load([run.undoing_dropped], undos=True)
        if not workflow.history.outcome(index, step, undo=True):
            return None
        run.undoing, run.undoing_dropped = "", None
    page = range(run.cursor, min(run.cursor + _PAGE, run.steps))
    for index, step in (yield from workflow.history.load(page)):
        if workflow.history.is_open(index, step):
            run.cursor = index
            return None
        give_back_signal(workflow, index, step)
    return workflow.enter("settling", page.stop) if page.stop < run.steps else workflow.enter("undoing", run.steps)


def give_back_signal(workflow: WorkflowTurn, index: int, step: StepRecord) -> None:
    """Return to its keeper any signal that a wait took before it could be withdrawn, and that the code never saw."""
    if step.lost and (outcome := workflow.history.outcome(index, step)) and outcome.signal:
        workflow.turn.add(signals.message(step.fingerprint, signals.Returned(outcome.result, *outcome.signal)))
        cancelled = Outcome("cancelled", workflow.turn.now)
        workflow.turn.add(Put(workflow.history.outcome_key(index, step), json.encode(cancelled)))


def undo_steps(workflow: WorkflowTurn) -> Procedure[None]:
    """The "undoing" phase: run the undos one at a time, from the last step to the first.

    An undo that fails stops the rest, so that they stay in order.
    """
    run, history = workflow.run, workflow.history
    page = range(run.cursor - 1, max(run.cursor - 1 - (2 if run.undoing else _PAGE), -1), -1)
    steps = yield from history.load(page, undos=True)
    yield from workflow.shared_jobs.load(step.job for _, step in steps if step.shared)
    for index, step in steps:
        if undo_functions.is_due(history, index, step):
            run.cursor = index + 1
            return (yield from undo_functions.call_in_replay(workflow, index, step))
        if (state := (yield from undo(workflow, index, step))) != "done":
            run.cursor = index + 1
            return _report_failed_undo(workflow, index, step) if state == "failed" else None
    if page.stop >= 0:
        return workflow.enter("undoing", page.stop + 1)
    if run.failure and workflow.holds_job:
        workflow.fail(run.reason, run.failure)
    run.failure = None
    return workflow.enter("over")


def undo(workflow: WorkflowTurn, index: int, step: StepRecord) -> Procedure[Literal["done", "waiting", "failed"]]:
    """Begin a step's undo if it needs one, and say how far that is. Its outcomes and shared job must be loaded."""
    run, history = workflow.run, workflow.history
    outcome, undone = history.outcome(index, step), history.outcome(index, step, undo=True)
    has_worked = outcome is not None and (outcome.state == "done" or outcome.ran)
    is_undone = undone is not None and undone.state == "done"
    if is_undone:
        run.undoing = ""
    if not (_give_up(workflow, index, step) and (step.undo or undone) and has_worked) or is_undone:
        if step.shared:
            workflow.shared_jobs.close(step.job, user_of(workflow.id, index))
        return "done"
    if undone:
        run.undoing = run.undoing or undone.job
        return "failed"
    if step.undo and not run.undoing:
        if step.shared and (shared := workflow.shared_jobs.get(step.job)):
            shared.undone = True
            if job := (yield from find_job(step.job)):
                workflow.turn.writes += free_after_undo(job.id, decode_notes(job.notes))
        if run.phase == "running":
            yield from workflow.confirm_job()
        key = history.outcome_key(index, step, undo=True)
        permits = step_jobs.permits_in(workflow.notes()) if workflow.job else []
        call = step_jobs.call_of(workflow.core, step.undo)
        run.undoing = (yield from step_jobs.enqueue(workflow, call, key, permits, None, ())) or ""
    return "waiting"


def retry_undo(workflow: WorkflowTurn) -> Procedure[None]:
    """The "stuck" phase: go on undoing once the failed undo's job is done. A retry of the run retries that job.

    If neither job is retried before both are pruned, the run is over.
    """
    run, history = workflow.run, workflow.history
    ((index, step),) = yield from history.load(range(run.cursor - 1, run.cursor))
    records: list[Record] = yield from read(RecordsByKey([history.outcome_key(index, step, undo=True)]))
    (undone,) = history.add_from_records(records).values()
    job = yield from find_job(undone.job)
    if undone.state in ("done", "follows"):
        workflow.enter("undoing", run.cursor)
    elif workflow.holds_job:
        if job is None:
            run.undoing = ""
            workflow.turn.add(Delete(records[0].key, records[0].stamp))
        else:
            workflow.follow(workflow.address(records[0].key), job.id, revive=True)
        workflow.enter("undoing", run.cursor)
    elif (wanted_until := max(_kept_until(job), _kept_until(workflow.job))) <= workflow.turn.now:
        workflow.enter("over")
    elif wanted_until != NEVER:
        workflow.remind_at(wanted_until)


def _kept_until(job: Row | None) -> int:
    """Return the instant until which a job can still be retried."""
    return 0 if job is None else pruned_at(job) if job.state in FINISHED else NEVER


def _report_failed_undo(workflow: WorkflowTurn, index: int, step: StepRecord) -> None:
    run, undone = workflow.run, workflow.history.outcome(index, step, undo=True)
    assert undone is not None
    if step.undo:
        text = f"the undo of step {index + 1} ({step}), job {undone.job} of {step.undo.task}, is {undone.state}"
        fix = ". Retry that job to go on undoing."
    else:
        text = f"the undo function of step {index + 1} ({step}) has made no call"
        fix = f". Mend the code, and retry the workflow. {undone.error}"
    log.error("workflow %s is only partly undone: %s", workflow.id, text)
    workflow.turn.emit(
        "workflow.undo_failed", id=workflow.id, task=task_of(workflow.turn.kind), step=index + 1, undo=undone.job
    )
    if workflow.holds_job:
        cause = f" It was being undone because of {run.failure}" if run.failure else ""
        trace = undone.error.traceback if undone.error else ""
        workflow.fail("FAILED", Error("UndoFailed", f"{text}{fix}{cause}", trace))
    run.failure = None
    workflow.enter("stuck", run.cursor)
