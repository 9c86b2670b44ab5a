"""Begins the steps that the history lacks, and stores what the code has changed in the records of the others."""

from typing import Any, Final

from msgspec import json

from duly.client.tasks.call import Call
from duly.features.workflow import fingerprints, matching, retries, signals, step_jobs
from duly.features.workflow.execution import Execution
from duly.features.workflow.history import StepRecord
from duly.features.workflow.step import Step
from duly.features.workflow.step_arguments import readable_copy
from duly.features.workflow.turn import OutOfTime, WorkflowTurn
from duly.model.clock import NEVER, resolve
from duly.model.writes import Delete, Put
from duly.runtime.procedures import Procedure

_FEWEST_STEPS: Final = 16  # that a turn records, however long it takes
_MOST_STEPS: Final = 1000
_MOST_BYTES: Final = 8 * 2**20


def begin_steps(workflow: WorkflowTurn, execution: Execution) -> Procedure[None]:
    """Begin the unbegun steps in order, as many as fit in a turn. Those that wait for a cleanup are passed over."""
    run, unbegun, begun = workflow.run, execution.unbegun, execution.just_begun
    held_back, bytes_left = [], _MOST_BYTES
    while unbegun:
        step = unbegun[0]
        if step.after_dropped > run.dropped_cleaned and not step.is_lost:
            held_back.append(step)
        elif not step.is_lost:
            has_made_enough = len(begun) >= _FEWEST_STEPS and (len(begun) >= _MOST_STEPS or workflow.is_out_of_time())
            if bytes_left <= 0 or has_made_enough:
                break
            if not (yield from _begin(workflow, execution, step)):
                break
            begun.append(step)
            bytes_left -= len(step.call.body) if isinstance(step.call, Call) else 0
        unbegun.popleft()
    if begun and (unbegun or execution.scheduler.end):
        workflow.turn.schedule()
    if held_back:
        unbegun.extendleft(reversed(held_back))


def _begin(workflow: WorkflowTurn, execution: Execution, step: Step[Any]) -> Procedure[bool]:
    """Begin a step, and add its record to the turn. False if it must wait for a later turn."""
    turn, run, history = workflow.turn, workflow.run, workflow.history
    index = earlier_index = step.index
    if 0 <= index < workflow.steps_at_start and index not in history.steps:
        try:
            yield from matching.load_page(workflow, index)
        except OutOfTime:
            turn.schedule()
            return False
    earlier = history.steps.get(index)
    # Undos go by index. So after a retry, a step cannot keep an index below those of the steps that now come before it.
    if index < 0 or (step.undo and step.position is not None and index < step.after_index):
        index = max(run.steps, execution.scheduler.steps_before_fork)

    fingerprint, fields = fingerprints.fingerprint_of(step.call)
    record = StepRecord(step.kind, turn.now, step.name, fingerprint, matching.version_of(step), run.epoch)
    record.fields, record.branch, record.position = fields, step.branch, step.position
    key = history.outcome_key(index, record)
    if isinstance(step.call, Call):
        record.arguments = readable_copy(step.call.body)
        if isinstance(step.undo, Call):
            record.undo = step_jobs.stored_undo(step.undo)
        elif step.undo:
            record.undo_by_result = True
        is_same = (
            earlier and earlier.retry and index == earlier_index and not matching.difference(workflow, step, earlier)
        )
        if earlier and is_same and (yield from retries.reuse_step(workflow, index, earlier, record)):
            earlier = None
        else:
            runs = [workflow.id, *execution.outer_runs] if execution.is_fanning_out else execution.outer_runs
            if not (yield from step_jobs.enqueue(workflow, step.call, key, execution.permits, record, runs)):
                return False
    elif step.call:  # a wait for a signal
        record.due = resolve(step.due, turn.now) if step.due else NEVER
        turn.add(signals.message(step.call, signals.Waiting(workflow.address(key), record.due, turn.now)))
    else:  # a sleep
        record.due = resolve(step.due, turn.now)
        run.wakes.pop(index, None)
        turn.schedule(record.due)

    if earlier and earlier.job:
        yield from retries.supersede(workflow, earlier_index, earlier, record)
    if earlier and index != earlier_index:
        turn.add(Delete(history.step_key(earlier_index)))
    if record.undo_by_result and not run.has_job_copy:
        run.has_job_copy = True
        turn.add(Put(history.job_key, json.encode(execution.first_job)))
    turn.writes.append(Put(history.step_key(index), json.encode(record)))
    step.index, step.record, execution.recorded[index] = index, record, step
    run.steps, run.ended_below = max(run.steps, index + 1), min(run.ended_below, index)
    return True


def note_caught(execution: Execution) -> None:
    """Mark the failed steps that the code has caught, so that a retry of the run does not run them again."""
    failures = execution.scheduler.failures
    for step in failures[execution.failures_noted :]:
        if step.record and not step.record.caught:
            execution.edit(step, caught=True)
    for step in execution.fatal_steps():
        execution.edit(step, caught=False)
    execution.failures_noted = len(failures)


def store_edits(workflow: WorkflowTurn, execution: Execution) -> None:
    for step in execution.edited:
        workflow.turn.add(Put(workflow.history.step_key(step.index), json.encode(step.record)))
