"""Calls the undos that are functions of their steps' results.

Such a function is called, and its call stored, when the code gets the result. But a step may end after the code has
failed or been cancelled. Its function is then found by a replay that begins no step.
"""

from functools import partial
from typing import Any, Final

from msgspec import json

from duly.features.workflow import recording
from duly.features.workflow.execution import Execution, Mismatch
from duly.features.workflow.history import History, Outcome, StepRecord
from duly.features.workflow.replay import Replay
from duly.features.workflow.results import ResultReader
from duly.features.workflow.step import Step
from duly.features.workflow.turn import WorkflowTurn
from duly.model.notes import Error
from duly.model.reads import RecordsByKey
from duly.model.rows import Row
from duly.runtime.procedures import Procedure, read

_PER_REPLAY: Final = 2000


def is_due(history: History, index: int, step: StepRecord) -> bool:
    """Whether a step has a result with which its undo function has yet to be called. Its outcomes must be loaded."""
    if not step.undo_by_result or step.retry or history.outcome(index, step, undo=True):
        return False
    return (outcome := history.outcome(index, step)) is not None and outcome.has_result


def call(workflow: WorkflowTurn, execution: Execution, step: Step[Any]) -> Procedure[None]:
    """Call the function of a step that `is_due`. Raises `Mismatch`."""
    assert step.record is not None
    outcome = workflow.history.outcome(step.index, step.record)
    assert outcome is not None
    if outcome.result_apart:
        outcome = yield from ResultReader().fill_in(outcome)
    workflow.turn.run_on_worker_thread(partial(execution.make_undo, step, outcome))


def call_in_replay(workflow: WorkflowTurn, index: int, record: StepRecord) -> Procedure[None]:
    """Store the undo of a step that `is_due`, and those of the steps before it. If that fails, so does its undo."""
    turn, history = workflow.turn, workflow.history
    (copy,) = yield from read(RecordsByKey([history.job_key]))
    execution = None
    try:
        execution = Execution(workflow.core, workflow.definition, json.decode(copy.value, type=Row), workflow.run)
        turn.run_on_worker_thread(execution.advance)
        if not (yield from Replay(workflow, execution, is_current=False).catch_up(workflow.run.reached)):
            return
        if index not in execution.recorded:
            raise Mismatch(f"step {index + 1} was {record}, but the code no longer makes it.")
        for each in range(index, max(index - _PER_REPLAY, -1), -1):
            if (step := execution.recorded.get(each)) and step.record and is_due(history, each, step.record):
                yield from call(workflow, execution, step)
    except Mismatch as mismatch:
        if not (execution and execution.recorded.get(index) in execution.edited):
            failed = Outcome("dead", turn.now, reason="FAILED", error=Error("WorkflowMismatch", str(mismatch)))
            turn.writes += workflow.address(history.outcome_key(index, record, undo=True)).deliver(failed)
    finally:
        if execution:
            execution.close()
    if execution:
        recording.store_edits(workflow, execution)
    turn.schedule()
