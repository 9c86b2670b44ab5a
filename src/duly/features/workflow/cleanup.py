"""Cleans up after dropped steps, such as the losers of a race, while the run's code goes on.

They are cancelled, and then taken one at a time, from the last to the first: a job's undo is run, and a wait gives back
any signal that it took. Every replay drops the same steps in the same order, so two counts say how far this has got.
"""

from typing import Any, Final

from duly.features.workflow import compensation, undo_functions
from duly.features.workflow.execution import Execution
from duly.features.workflow.step import Step
from duly.features.workflow.turn import WorkflowTurn
from duly.model.notes import Error
from duly.runtime.procedures import Procedure

_PAGE: Final = 256


class UndoHasFailed(Exception):
    """The undo of a dropped step has failed, so the run must not go on as if the step had never been."""

    def __init__(self, index: int) -> None:
        super().__init__()
        self.error = Error("UndoFailed", f"step {index + 1} was cancelled with its branch, and could not be undone")


def clean_up(workflow: WorkflowTurn, execution: Execution) -> Procedure[bool]:
    """Do a turn's share of the cleanup. Raises `UndoHasFailed` and `Mismatch`.

    Return True if that has written anything. The turn must then begin no step, which might write the same records.
    """
    run, turn, dropped = workflow.run, workflow.turn, execution.scheduler.dropped
    page = dropped[run.dropped_cancelled : run.dropped_cancelled + turn.batch_size(_PAGE)]
    unfinished = [step.index for step in page if step.is_lost and step.record and step.kind != "sleep"]
    if unfinished and workflow.defers_reads():
        return True
    _mark_lost(workflow, execution, page)
    run.dropped_cancelled += len(page)
    writes_before = len(turn.writes)
    if unfinished:
        yield from compensation.cancel(workflow, unfinished)
    elif not (yield from _clean_cancelled(workflow, execution)) and len(turn.writes) == writes_before:
        if run.dropped_cancelled < len(dropped):
            turn.schedule()
        return False
    workflow.keep_last_writes()
    turn.schedule()
    return True


def note_losers(workflow: WorkflowTurn, execution: Execution) -> None:
    """For code that has failed: mark the steps that have lost races, so that a retry decides those the same way."""
    dropped = execution.scheduler.dropped[workflow.run.dropped_cancelled :]
    _mark_lost(workflow, execution, [step for step in dropped if not step.is_dropped_by_failure])


def _mark_lost(workflow: WorkflowTurn, execution: Execution, steps: list[Step[Any]]) -> None:
    for step in steps:
        if step.is_lost and step.record:
            execution.edit(step, lost=workflow.turn.now)


def _clean_cancelled(workflow: WorkflowTurn, execution: Execution) -> Procedure[bool]:
    """Go through the cancelled steps until one must be waited for. Return True if another turn should follow."""
    run, history = workflow.run, workflow.history
    page = execution.scheduler.dropped[run.dropped_cleaned : min(run.dropped_cleaned + _PAGE, run.dropped_cancelled)]
    indices = [step.index for step in page if step.record and (step.needs_cleanup or step.record.shared)]
    if indices and workflow.turn.inline:
        return True
    records = dict((yield from history.load(indices, undos=True))) if indices else {}
    yield from workflow.shared_jobs.load(record.job for record in records.values() if record.shared)
    for step in page:
        if step.record and (record := records.get(step.index)):
            if history.is_open(step.index, record):
                return False
            compensation.give_back_signal(workflow, step.index, record)
            if undo_functions.is_due(history, step.index, record):
                step.record = record
                yield from undo_functions.call(workflow, execution, step)
                return True
            if (state := (yield from compensation.undo(workflow, step.index, record))) == "failed":
                raise UndoHasFailed(step.index)
            run.undoing_dropped = step.index if run.undoing else None
            if state == "waiting":
                return False
        run.dropped_cleaned += 1
    return run.dropped_cleaned < run.dropped_cancelled
