"""Stores what `flow.progress` has reported in the run's job, where any job's progress is."""

from typing import Final

from duly.client.jobs.control import rewrite_notes
from duly.features.workflow.execution import Execution
from duly.features.workflow.turn import WorkflowTurn
from duly.model.clock import SECOND
from duly.model.notes import Notes
from duly.runtime.procedures import Procedure

_GAP: Final = SECOND // 4


def store(workflow: WorkflowTurn, execution: Execution) -> Procedure[None]:
    """Store the latest report. That takes a read and a write of the job, so it is done only a few times a second."""
    run, now = workflow.run, workflow.turn.now
    if now < run.progress_at <= now + _GAP:
        workflow.remind_at(run.progress_at)
    elif not workflow.defers_reads() and (yield from workflow.confirm_job()) and workflow.job:
        run.progress_at = 0 if workflow.core.client.test_clock else now + _GAP
        workflow.turn.add(rewrite_notes(workflow.job, noted(workflow, execution, workflow.notes())))
        execution.job = None  # its stamp is about to change


def is_new(workflow: WorkflowTurn, execution: Execution) -> bool:
    return execution.flow.reported_progress not in (None, workflow.run.progress)


def noted(workflow: WorkflowTurn, execution: Execution, notes: Notes) -> Notes:
    """Put the latest report in notes that this turn is about to store."""
    if is_new(workflow, execution) and workflow.job:
        notes.progress = workflow.run.progress = execution.flow.reported_progress
        workflow.turn.emit_for_job("job.progress", workflow.job, progress=notes.progress)
    return notes
