"""The "over" phase: a run that has ended keeps its history for as long as its job exists, and then deletes it."""

from typing import Final

from duly.client.jobs.dead_groups import pruned_at
from duly.features.unique.shared_jobs import user_of
from duly.features.workflow import results, retries
from duly.features.workflow.turn import WorkflowTurn
from duly.model.clock import NEVER
from duly.model.reads import JobsById, RecordsByPrefix
from duly.model.rows import FINISHED
from duly.model.writes import Delete, Remove
from duly.runtime.procedures import Procedure, read

_DELETED_PER_TURN: Final = 1000


def retry_or_prune(workflow: WorkflowTurn) -> Procedure[None]:
    """Start again if the job has been retried. Otherwise remove the job when it is due, and then the history."""
    job, turn = workflow.job, workflow.turn
    if job is None:
        yield from delete_history(workflow)
    elif workflow.holds_job:
        workflow.enter("rewinding")
    elif job.state in FINISHED and job.due <= turn.now:
        turn.add(Remove(job))
        workflow.turn.schedule()
    elif job.state in FINISHED and pruned_at(job) != NEVER:
        workflow.remind_at(job.due)


def delete_history(workflow: WorkflowTurn, but: str = "") -> Procedure[bool]:
    """Delete a page of the history, and release the shared jobs, child workflows and results that it refers to.

    The record with the key `but` stays. Return whether that was the last page.
    """
    turn = workflow.turn
    records = yield from read(RecordsByPrefix(workflow.history.prefix, _DELETED_PER_TURN))
    steps, outcomes = workflow.history.parse(records)
    shared = [(index, step.job) for index, step in steps if step.shared]
    yield from workflow.shared_jobs.load(job for _, job in shared)
    for index, id in shared:
        workflow.shared_jobs.forget(id, user_of(workflow.id, index))
    if cancelled := list({outcome.job for outcome in outcomes if outcome.state == "cancelled" and outcome.job}):
        for job in (yield from read(JobsById(cancelled))):
            retries.allow_pruning(workflow, job)
    yield from results.release(turn, workflow.id, records)
    turn.writes += [Delete(record.key) for record in records if record.key != but]
    if len(records) == _DELETED_PER_TURN:
        workflow.turn.schedule()
    return len(records) < _DELETED_PER_TURN
