"""Retries of runs and of their steps' jobs, in any order. Finished work is kept, and undone work is done again.

A step keeps its job through retries. When a run is retried, it retries that job as soon as its code reaches the step
again. When the job itself is retried, it waits in a line, and the run's keeper retries the run. So the two never race,
and steps keep their order.
"""

from typing import Final

from msgspec import json
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.extend.events import log
from duly.client.extend.plan import MovePlan
from duly.client.jobs.control import find_job, plan_revive, rewrite_notes
from duly.features.merging import merged_ids
from duly.features.unique.enqueueing import owner_of_key
from duly.features.unique.moves import free_after_undo
from duly.features.unique.shared_jobs import user_of
from duly.features.workflow import results
from duly.features.workflow.addresses import Address, addresses_in, is_only_for, set_addresses
from duly.features.workflow.history import Outcome, StepRecord, outcome_of, step_epoch, step_index
from duly.features.workflow.names import FAILED_STEP_NOTE, PARENT_NOTE, RETRIED_MESSAGE, RUN_NOTE, STEP_NOTE, message_to
from duly.features.workflow.turn import WorkflowTurn
from duly.model.clock import NEVER, NOW
from duly.model.notes import Notes, decode_notes, own_rank
from duly.model.reads import JobsById, JobsInLane
from duly.model.rows import Row
from duly.model.writes import Change, Delete, Put
from duly.runtime.procedures import Procedure, read

LINE: Final = "retried step of "
"""With a run's id: where jobs of its steps wait, once they have been retried, until the run reaches them."""

_WAS_DEAD: Final = "was dead"  # in the notes of a job in that line: the reason for which it had died
_PAGE: Final = 256


def note_failure(notes: Notes, addresses: list[Address]) -> None:
    """Remember in a failed job's notes which steps have failed with it."""
    steps = [address for address in addresses if not address.is_undo]
    set_addresses(notes, FAILED_STEP_NOTE, [*addresses_in(notes, FAILED_STEP_NOTE), *steps])


def is_held(job: Row) -> bool:
    """Whether a job waits in `LINE` for its run."""
    return job.state == "held" and job.place.startswith(LINE)


def on_failed_step_move(plan: MovePlan) -> None:
    """The hook that holds a failed step's job when someone retries it, and tells its runs if it ends as done."""
    job, move, notes = plan.job, plan.move, plan.notes
    addresses = addresses_in(notes, FAILED_STEP_NOTE)
    is_for_runs_only = PARENT_NOTE in notes.features or 0 < len(merged_ids(notes)) <= len(addresses)
    is_retried = plan.cause == "revive" and job.state in ("dead", "cancelled") and STEP_NOTE not in notes.features
    if is_retried and is_for_runs_only and addresses:
        move.rank, notes.rank = own_rank(move, notes), None
        move.state, move.place, move.due = "held", LINE + addresses[0].flow, NOW
        notes.features = notes.features | {_WAS_DEAD: job.state == "dead" and decode_notes(job.notes).reason}
    elif plan.ends and move.state == "done":
        set_addresses(notes, FAILED_STEP_NOTE, [])
    else:
        return
    plan.writes += [address.message(RETRIED_MESSAGE + f"{address.key} {job.id}".encode()) for address in addresses]


def restart(core: Core, job: Row, notes: Notes) -> Change:
    """Return the change that sends a failed job, or a retried one that is held, back to its queue."""
    notes.features.pop(_WAS_DEAD, None)
    return plan_revive(core, job, notes) or core.move(job, notes, "revive", "ready")


def handle_retried(workflow: WorkflowTurn) -> Procedure[None]:
    """Handle the messages that say that someone has retried the job of a failed step."""
    turn, history = workflow.turn, workflow.history
    messages = [message for message in turn.messages if message.body.startswith(RETRIED_MESSAGE)]
    later = {message.id for message in messages[turn.batch_size(_PAGE) :]}
    turn.messages = [message for message in turn.messages if message.id not in later]
    parts = [message.body.decode().split() for message in messages if message.id not in later]
    pairs = sorted({(step_index(key), id) for _, key, id in parts})
    forgotten = {id for _, key, id in parts if step_epoch(key) < workflow.run.first_epoch}  # since a restart
    steps = dict((yield from history.load([index for index, _ in pairs])))
    jobs: dict[str, Row] = {job.id: job for job in (yield from read(JobsById(list({id for _, id in pairs}))))}
    for id, job in jobs.items():
        failed = [
            (index, step)
            for index, each in pairs
            if each == id
            and (step := steps.get(index))
            and not step.lost
            and _has_failed_with(history.outcome(index, step), id)
        ]
        if job.state == "done" and workflow.job:
            _note_completed(workflow, job, failed)
        elif is_held(job) and id in forgotten and not failed:
            _run_alone(workflow, job)
        elif is_held(job):
            is_reused = any(history.followed(index, steps[index]) == id for index, _ in pairs if index in steps)
            _handle_held(workflow, job, failed, is_reused)


def _has_failed_with(outcome: Outcome | None, job: str) -> bool:
    """Whether this outcome is a failure of that job, which no later success has made good."""
    return outcome is not None and outcome.job == job and outcome.state != "done" and not outcome.completed


def _handle_held(workflow: WorkflowTurn, job: Row, failed: list[tuple[int, StepRecord]], is_reused: bool) -> None:
    """Decide what becomes of a retried job that waits for this run, given the steps that `failed` with it."""
    run, state = workflow.run, workflow.job.state if workflow.job else None
    needed = [(index, step) for index, step in failed if not step.caught]
    run.holds_retried = True
    if is_reused:
        return
    if state is None or (failed and not needed):  # no run will come to it, so it runs by itself
        _run_alone(workflow, job)
    elif not needed or state in ("done", "cancelled"):
        _cancel_unneeded(workflow, job)
    elif run.phase == "running":
        for index, step in needed:
            if not step.retry:  # the code has not come to this failure yet, and now never will
                workflow.follow(workflow.address(workflow.history.outcome_key(index, step)), job.id, revive=True)
                run.epoch, run.ended_below = run.epoch + 1, 0  # a cached coroutine may have seen the failure
    elif run.failure or state == "dead":
        run.resumes = True


def _note_completed(workflow: WorkflowTurn, job: Row, steps: list[tuple[int, StepRecord]]) -> None:
    """Keep the result of a job that is done after its step failed. The job may be gone when the run is retried."""
    history, done = workflow.history, outcome_of(job.id, "done", decode_notes(job.notes), workflow.turn.now)
    if steps and done.state == "done" and not done.error and (failure := history.outcome(*steps[0])):
        addresses = [workflow.address(history.outcome_key(index, step)) for index, step in steps]
        completed = replace(failure, result=done.result, completed=True, ran=True)
        workflow.turn.writes += results.deliver(addresses, completed)


def resume_or_clear_line(workflow: WorkflowTurn) -> Procedure[None]:
    """Retry a dead run whose step was retried. Otherwise, empty the line of retried jobs of a run that has ended."""
    run, turn, job = workflow.run, workflow.turn, workflow.job
    resumes, run.resumes = run.resumes, False
    workflow.turn.schedule()
    if resumes and job and job.state == "dead":
        turn.add(restart(workflow.core, job, workflow.notes()))
        turn.emit_for_job("job.revived", job)
        return
    line: list[Row] = yield from read(JobsInLane("held", LINE + workflow.id, turn.batch_size(_PAGE)))
    run.holds_retried = bool(line)
    for held in line:
        notes = decode_notes(held.notes)
        if job and job.state == "dead" and (reason := notes.features.pop(_WAS_DEAD, None)):
            # The run failed again before it reached this step.
            turn.add(workflow.core.move(held, replace(notes, reason=reason), "dead", "dead"))
        elif job:
            _cancel_unneeded(workflow, held)
        else:
            _run_alone(workflow, held)


def _run_alone(workflow: WorkflowTurn, job: Row) -> None:
    workflow.turn.add(restart(workflow.core, job, decode_notes(job.notes)))


def _cancel_unneeded(workflow: WorkflowTurn, job: Row) -> None:
    """Cancel a dead or retried job that its run has no use for. A retried one runs if another run needs it."""
    notes = decode_notes(job.notes)
    if is_only_for(workflow.id, notes):
        notes.features.pop(_WAS_DEAD, None)
        notes.reason, notes.finished = None, 0
        workflow.turn.add(workflow.core.move(job, notes, "cancel", "cancelled"))
        workflow.turn.emit_for_job("job.cancelled", job)
        if is_held(job):
            text = "job %s of %s is not retried: its workflow %s is cancelled, or has done without it"
            workflow.turn.afterwards.append(lambda: log.warning(text, job.id, job.task, workflow.id))
    elif is_held(job):
        _run_alone(workflow, job)


def rewind(workflow: WorkflowTurn) -> Procedure[None]:
    """The "rewinding" phase: prepare the history of a retried run, a page at a time.

    Steps that were done and not undone are kept, and so are failures that the code caught. Any other step is marked for
    `reuse_step` if its job is still of use, and is otherwise discarded.
    """
    run, history, turn = workflow.run, workflow.history, workflow.turn
    page = range(run.cursor, min(run.cursor + _PAGE, run.steps))
    steps = [pair for pair in (yield from history.load(page, undos=True)) if not _is_kept(workflow, *pair)]
    undos = {index: undone.job for index, step in steps if (undone := history.outcome(index, step, undo=True))}
    ids = {*undos.values(), *(id for pair in steps for id in (pair[1].job, history.job_of(*pair)) if id)}
    yield from workflow.shared_jobs.load(step.job for _, step in steps if step.shared)
    jobs: dict[str, Row] = {job.id: job for job in (yield from read(JobsById(list(ids))))} if ids else {}
    for index, step in steps:
        outcome, job = history.outcome(index, step), jobs.get(history.job_of(index, step))
        run.replaceable_from = index if run.replaceable_from is None else min(run.replaceable_from, index)
        run.reached = min(run.reached, index)
        is_of_use = outcome and step.job and (outcome.state == "done" or outcome.completed or _can_resume(job))
        if index not in undos and is_of_use:
            turn.add(Put(history.step_key(index), json.encode(replace(step, retry=True))))
            continue
        turn.writes += map(Delete, (history.outcome_key(index, step), history.outcome_key(index, step, undo=True)))
        if step.position is None:
            turn.add(Delete(history.step_key(index)))
        else:
            vacant = StepRecord(
                step.kind, step.began, retry=True, vacant=True, branch=step.branch, position=step.position
            )
            turn.add(Put(history.step_key(index), json.encode(vacant)))
        if step.shared:
            workflow.shared_jobs.forget(step.job, user_of(workflow.id, index))
        for ended in filter(None, map(jobs.get, (step.job, undos[index]) if index in undos else ())):
            turn.writes += free_after_undo(ended.id, decode_notes(ended.notes))  # or the new jobs would be duplicates
    if page.stop < run.steps:
        return workflow.enter("rewinding", page.stop)
    run.epoch, run.ended_below, run.resumes = run.epoch + 1, 0, False
    run.dropped_cancelled = run.dropped_cleaned = run.racing = 0
    if run.has_forked:  # a count of steps says nothing about which of them each branch will come to
        run.reached, run.order_is_old, run.announced = 0, True, None
    turn.add(Delete(history.stop_key))
    workflow.report_start()
    return workflow.enter("running")


def _is_kept(workflow: WorkflowTurn, index: int, step: StepRecord) -> bool:
    """Whether a step stays as it is when its run is retried.

    A shared step does not, even if it is done: the run has given up its job, and another run may have undone it. Nor
    does a step that has lost a race, so a winner that is kept wins again before the losers begin.
    """
    outcome, undone = workflow.history.outcome(index, step), workflow.history.outcome(index, step, undo=True)
    is_done = outcome is not None and outcome.state == "done"
    return not (undone or step.lost) and (step.kind == "sleep" or step.caught or (is_done and not step.shared))


def _can_resume(job: Row | None) -> bool:
    """Whether a job is worth retrying. A cancelled task is not, so its step gets a new job, with its full delay."""
    return job is not None and (job.state != "cancelled" or RUN_NOTE in decode_notes(job.notes).features)


def reuse_step(workflow: WorkflowTurn, index: int, earlier: StepRecord, step: StepRecord) -> Procedure[bool]:
    """Give a step of a retried run the result or the job that it had before. False if it needs a new job."""
    history, outcome = workflow.history, workflow.history.outcome(index, earlier)
    if outcome is None:  # its shared job went on for others, and has since passed its work to another job
        return False
    has_result = outcome.state == "done" or outcome.completed
    if not has_result and earlier.version != step.version:
        return False
    if earlier.shared:
        yield from workflow.shared_jobs.load([earlier.job])
        if (shared := workflow.shared_jobs.get(earlier.job)) and not shared.is_open:
            return False
    if not has_result:
        if not _can_resume(job := (yield from find_job(outcome.job))):
            return False
        assert job is not None
        if job.state != "done" and (yield from owner_of_key(decode_notes(job.notes))) not in (None, job.id):
            return False  # another job has taken its key, and does the work
    step.job, step.shared = earlier.job, earlier.shared
    if step.shared:
        workflow.shared_jobs.join(step.job, user_of(workflow.id, index))
    address = workflow.address(history.outcome_key(index, step))
    workflow.turn.add(Delete(history.outcome_key(index, earlier)))
    if has_result:
        done = outcome if outcome.state == "done" else Outcome("done", workflow.turn.now, outcome.job, outcome.result)
        workflow.turn.writes += address.deliver(replace(done, result_apart=outcome.result_apart))
    else:
        workflow.follow(address, outcome.job, revive=True)
    return True


def supersede(workflow: WorkflowTurn, index: int, earlier: StepRecord, step: StepRecord) -> Procedure[None]:
    """Retire the job of a step that a retried run now does another way, so that no later retry runs both."""
    if step.job == earlier.job:
        return
    if earlier.shared:
        yield from workflow.shared_jobs.load([earlier.job])
        workflow.shared_jobs.forget(earlier.job, user_of(workflow.id, index))
    job = yield from find_job(workflow.history.job_of(index, earlier))
    if job and (job.state == "dead" or is_held(job)) and workflow.is_first_write_to(job):
        _cancel_unneeded(workflow, job)


def allow_pruning(workflow: WorkflowTurn, job: Row) -> None:
    """Let a cancelled child workflow be pruned. It was kept for a retry of its parent, which can no longer happen."""
    notes = decode_notes(job.notes)
    if job.state == "cancelled" and job.due == NEVER and RUN_NOTE in notes.features:
        workflow.turn.add(replace(rewrite_notes(job, notes), due=workflow.core.retention_of(job.task)))
        workflow.turn.add(message_to(job, notes))
