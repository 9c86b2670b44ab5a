"""`flow.restart` gives a run's job new arguments, and the "restarting" phase then deletes the run's history.

The job stays held throughout, so it keeps its id, its key, its permits and whoever waits for its result.
"""

from msgspec.structs import replace

from duly.client.jobs.control import rewrite_notes
from duly.features.workflow import pruning
from duly.features.workflow.names import FIRST_VERSION_NOTE, RESTARTS_NOTE, WAITING_LINE
from duly.features.workflow.run_state import RunState
from duly.features.workflow.turn import WorkflowTurn
from duly.model.notes import Notes
from duly.model.reads import RecordsByKey
from duly.runtime.procedures import Procedure, read


def restart(workflow: WorkflowTurn, notes: Notes, body: bytes) -> None:
    """Store the new arguments, which are of this worker's version, and start the run's state afresh."""
    job, old, version = workflow.job, workflow.run, workflow.definition.version
    assert job is not None
    if notes.version != version:
        notes.features.setdefault(FIRST_VERSION_NOTE, notes.version)
        notes.version = version
    restarts = notes.features[RESTARTS_NOTE] = notes.features.get(RESTARTS_NOTE, 0) + 1
    workflow.turn.add(replace(rewrite_notes(job, notes), place=WAITING_LINE + job.task, body=body))
    workflow.turn.emit_for_job("workflow.restarted", job, restarts=restarts)
    # The new epoch keeps a late outcome of an old step from reaching the step that now has its index.
    run = workflow.run = RunState(workflow.turn.now, epoch=old.epoch + 1, first_epoch=old.epoch + 1)
    run.turn_id, run.latest, run.trace, run.holds_retried = old.turn_id, old.latest, old.trace, old.holds_retried
    workflow.enter("restarting")


def clear_history(workflow: WorkflowTurn) -> Procedure[None]:
    """The "restarting" phase. If the job has been ended from outside meanwhile, the run is then over."""
    stop_key = workflow.history.stop_key
    if (yield from pruning.delete_history(workflow, but=stop_key)):
        is_stopped = bool((yield from read(RecordsByKey([stop_key]))))
        workflow.enter("over" if is_stopped else "running")
