"""Enqueues the job of a step or of an undo, as part of the keeper's turn."""

from collections.abc import Sequence
from typing import Any, Final

from msgspec import Raw
from msgspec.structs import asdict

from duly.client.core import Core
from duly.client.enqueue.pipeline import build_job, plan_job
from duly.client.error_text import describe
from duly.client.extend.plan import EnqueuePlan
from duly.client.options import Options
from duly.client.tasks.call import Call
from duly.features.gates.gate import gate_name, read_route
from duly.features.gates.long_running import gates_held, is_long_running
from duly.features.unique import keys as unique
from duly.features.unique.enqueueing import resolve_conflict
from duly.features.unique.shared_jobs import start_sharing, user_of
from duly.features.workflow import fanout
from duly.features.workflow.history import Outcome, StepRecord, Undo, step_index
from duly.features.workflow.names import PARENT_NOTE, STEP_NOTE, UNDOABLE_NOTE
from duly.features.workflow.turn import WorkflowTurn
from duly.model.errors import InvalidOption
from duly.model.notes import Notes
from duly.model.writes import Post, Refusal, Write
from duly.runtime.procedures import Procedure

_PARENTS_PERMITS_NOTE: Final = "parents' permits"
_OPTIONS_OF_AN_UNDO: Final = ("version", "queue", "priority", "timeout", "retry", "due", "label", "tenant", "meta")


def enqueue(
    workflow: WorkflowTurn, call: Call[Any], key: str, permits: list[str], step: StepRecord | None, runs: Sequence[str]
) -> Procedure[str | None]:
    """Make a job that reports to the outcome record `key`. Return its id, or None if it must wait for a later turn.

    If another job owns the call's unique key, the step follows that job, whose id is returned. `step` is filled in; an
    undo has none. `permits` are those that the run holds, and `runs` are those whose cancel must stop the job at once.
    """
    core, turn = workflow.core, workflow.turn
    job = build_job(core, call)
    if job.tenant and (charge := core.ports.charge_tenant) and (until := (yield from charge(turn, job))):
        workflow.remind_at(until)  # the tenant is over its quota
        return None
    id, is_shared = job.id, False
    try:
        plan = plan_job(core, call, job)
        has_key = unique.FEATURE in plan.notes.features
        user = user_of(workflow.id, step_index(key)) if step and has_key else ""
        if plan.writes and not plan.vetoed and (keys := _record_keys(plan)) and not workflow.reserve_keys(set(keys)):
            return None
        decision = (yield from _after_refusal(workflow, plan, user)) if turn.refused else plan
        if decision is None:
            return None
        if isinstance(decision, str):
            id, is_shared = decision, has_key
            workflow.follow(workflow.address(key), id)
        elif decision.vetoed:
            turn.writes += workflow.address(key).deliver(Outcome("cancelled", turn.now, id))
        else:
            id, is_shared = decision.job.id, has_key
            if permits:
                _check_permits(decision, permits)
            _store(workflow, decision, key, step, runs)
            if user:
                turn.add(start_sharing(id, user))
    except Exception as error:  # the step fails, and the workflow may catch that
        is_shared = False
        turn.writes += workflow.address(key).deliver(
            Outcome("dead", turn.now, id, reason="FAILED", error=describe(error))
        )
    if step:
        step.job, step.shared = id, is_shared
    return id


def _store(workflow: WorkflowTurn, plan: EnqueuePlan, key: str, step: StepRecord | None, runs: Sequence[str]) -> None:
    """Write in a planned job's notes what ties it to its run, and add it to the turn."""
    job, notes, definition = plan.job, plan.notes, plan.call.definition
    if workflow.run.exclusive and (notes.features or (definition and is_long_running(definition))):
        workflow.check_for_deadlock_soon()
    if step and unique.FEATURE in notes.features:
        unique.note_of(notes)["shared"] = True
    notes.features[STEP_NOTE], notes.features[PARENT_NOTE] = [workflow.address(key)], workflow.id
    notes.trace = workflow.run.trace
    if step and step.undo:
        notes.features[UNDOABLE_NOTE] = True
    if runs:
        notes.features[fanout.FANOUT_NOTE] = list(runs)
    workflow.turn.add(plan.change())
    if workflow.core.events.observed:
        workflow.turn.emit_for_job("job.enqueued", job)


def _after_refusal(workflow: WorkflowTurn, plan: EnqueuePlan, user: str) -> Procedure[EnqueuePlan | str | None]:
    """Decide again, after a guard failed in this turn: a plan to commit, a job's id to follow, or None to wait."""
    keys = _record_keys(plan)
    for write, refusal in reversed(workflow.turn.refused):
        key = _key_of(write)
        if fallback := plan.fallbacks.get(keys.get(key, 0)):
            if key.startswith((unique.KEY_RECORD, unique.QUEUED_RECORD)):
                return (yield from _resolve_key_conflict(workflow, plan.call, refusal, user))
            return (yield from fallback(refusal))
    return plan


def _resolve_key_conflict(
    workflow: WorkflowTurn, call: Call[Any], refusal: Refusal, user: str
) -> Procedure[EnqueuePlan | str | None]:
    """Decide, as `_after_refusal` does, for a call whose unique key another job has taken."""
    core, turn, shared_jobs = workflow.core, workflow.turn, workflow.shared_jobs
    last_owner = refusal.record.value.decode() if refusal.record else ""
    # This is read first, so that its guard fails if a run gives the owner up while this turn looks at it.
    yield from shared_jobs.load([last_owner])
    if (shared := shared_jobs.get(last_owner)) and shared.closer and user:
        # Another run is undoing the owner. This step waits, or that undo could undo its work too.
        shared.waiting = list(dict.fromkeys([*shared.waiting, (turn.kind, turn.key)]))
        return None
    owner_or_call = yield from resolve_conflict(call, refusal)
    if not isinstance(owner_or_call, str):
        return plan_job(core, owner_or_call, build_job(core, owner_or_call))
    owner = owner_or_call
    if owner == workflow.id:
        raise InvalidOption(f"{call.task} has the key of its workflow, which would wait for itself.")
    if user:
        yield from shared_jobs.load([owner])
        shared_jobs.join(owner, user)
    return owner


def _record_keys(plan: EnqueuePlan) -> dict[str, int]:
    """Return the keys of the records that a plan writes, each with the position of its write in the change."""
    return {_key_of(write): index for index, write in enumerate(plan.writes, 1) if type(write) is not Post}


def stored_undo(call: Call[Any]) -> Undo:
    """Return an undo's call as it is stored. Of features' options it keeps those that belong to a single job."""
    assert isinstance(call.core, Core)
    options, job_options = call.options, call.core.hooks.job_options
    extra = {name: value for name, value in options.extra.items() if name in job_options}
    copied = {name: getattr(options, name) for name in _OPTIONS_OF_AN_UNDO}
    return Undo(call.task, body=Raw(call.body), extra=extra, **copied)


def call_of(core: Core, undo: Undo) -> Call[Any]:
    """Rebuild an undo's call. A worker that does not have the task enqueues it by name, as `app.send` would."""
    definition, fields = core.tasks.get(undo.task), asdict(undo)
    task, body, base = fields.pop("task"), fields.pop("body"), definition.options if definition else Options()
    fields["extra"] = base.extra | undo.extra
    return Call(task, base.changed(**fields), bytes(body), definition, core)


def permits_in(notes: Notes) -> list[str]:
    """Return the keys of the limits whose permits a run and its parents hold."""
    return [*gates_held(notes), *notes.features.get(_PARENTS_PERMITS_NOTE, ())]


def _check_permits(step: EnqueuePlan, permits: list[str]) -> None:
    """Reject a step that needs a permit which only its own run could give back. Pass the list on to a child run."""
    for gate in read_route(step.notes)[0]:
        if permits.count(gate.key) >= (max(gate.size, 1) if gate.cost is None else 1):
            raise InvalidOption(
                f"{step.call.task} cannot be a step here: it would wait for ever for the {gate_name(gate.key)}, where "
                "its workflow or a parent holds a permit. Give that limit to the workflow or to its steps, not both."
            )
    if step.call.definition and is_long_running(step.call.definition):
        step.notes.features[_PARENTS_PERMITS_NOTE] = permits


def _key_of(write: Write) -> str:
    return getattr(write, "key", "")
