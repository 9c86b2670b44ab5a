"""The hooks that hand a workflow's job to its keeper, and report any job's end to the steps that wait for it."""

from msgspec import json

from duly.client.core import Core
from duly.client.extend.plan import MovePlan
from duly.client.tasks.definition import Definition
from duly.features.gates.long_running import return_scheduler_permits
from duly.features.merging import is_dissolved
from duly.features.workflow import fanout, results
from duly.features.workflow.addresses import Address, addresses_in, set_addresses
from duly.features.workflow.history import History, Outcome, outcome_of
from duly.features.workflow.names import PARENT_NOTE, RUN_NOTE, STEP_NOTE, STOP_MESSAGE, WAITING_LINE, message_to
from duly.features.workflow.retries import note_failure
from duly.features.workflow.run_state import PendingNotice
from duly.model.clock import NEVER, NOW
from duly.model.notes import Notes
from duly.model.writes import Put


def is_workflow(definition: Definition, notes: Notes) -> bool:
    return RUN_NOTE in definition.options.extra


def hand_to_keeper(plan: MovePlan) -> None:
    """Hold a workflow's job for its keeper, instead of starting it.

    The job has come through its queue, delay and limits like any other, and keeps its limits' permits until it ends.
    """
    move, notes = plan.move, plan.notes
    if move.state == "running":
        move.state, move.place, move.due = "held", WAITING_LINE + plan.job.task, NOW
        notes.features = notes.features | {RUN_NOTE: True}
        return_scheduler_permits(plan)
        plan.writes.append(message_to(plan.job, notes))


def on_run_move(core: Core, plan: MovePlan) -> None:
    """Tell the keeper when something else, such as a cancel, ends or removes a workflow's job.

    The run's parents are not told here. They get the outcome from the keeper, after it has undone the run's steps.
    """
    notes = plan.notes
    if plan.ends and notes.features[RUN_NOTE]:
        outcome = _outcome(core, plan)
        notice = PendingNotice(_take_addresses(notes, outcome), outcome)
        notes.features, notes.begun = notes.features | {RUN_NOTE: False}, False
        plan.writes.append(message_to(plan.job, notes, STOP_MESSAGE + json.encode(notice)))
        plan.writes.append(Put(History(plan.job.id).stop_key, b""))
        if plan.cause == "cancel" and PARENT_NOTE in notes.features and any(not to.is_undo for to in notice.addresses):
            plan.move.due = NEVER  # a retry of its parent needs its history; see `retries.allow_pruning`
    elif plan.cause in ("remove", "cancel") or notes.merged_into:
        plan.writes.append(message_to(plan.job, notes))


def on_step_move(core: Core, plan: MovePlan) -> None:
    """Report a job's end to the steps that wait for it, in the same commit."""
    notes = plan.notes
    if plan.ends and STEP_NOTE in notes.features:
        # A batch that is being split is removed. Its steps follow it, find it gone, and go back to their members.
        outcome = Outcome("follows", 0, plan.job.id) if is_dissolved(notes) else _outcome(core, plan)
        plan.writes += results.deliver(_take_addresses(notes, outcome), outcome, is_own=PARENT_NOTE in notes.features)
    elif plan.cause == "remove":  # a failed undo, for which a history may have been kept
        plan.writes += [address.message(b"") for address in addresses_in(notes, STEP_NOTE)]


def _take_addresses(notes: Notes, outcome: Outcome) -> list[Address]:
    """Return the addresses that get this outcome, and remove them from the notes.

    A step reports only once, or a retry of its job would rewrite history. An undo's address stays, so that it can
    report again after a retry.
    """
    addresses = addresses_in(notes, STEP_NOTE)
    set_addresses(notes, STEP_NOTE, [address for address in addresses if address.is_undo])
    notes.features.pop(fanout.FANOUT_NOTE, None)
    if outcome.state in ("dead", "cancelled"):
        note_failure(notes, addresses)
    return addresses


def _outcome(core: Core, plan: MovePlan) -> Outcome:
    job, notes = plan.job, plan.notes
    state = "removed" if plan.cause == "remove" else plan.move.state
    ran = notes.started != 0 and RUN_NOTE not in notes.features
    return outcome_of(job.id, state, notes, core.client.clock(), ran)
