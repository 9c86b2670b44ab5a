"""The hooks that tell a group's keeper about its members."""

from typing import Final

from duly.client.extend.plan import EnqueuePlan, MovePlan
from duly.features.groups import fences, stored
from duly.features.groups.notes import MEMBER, MERGED, RETRIED, STOPPED
from duly.features.groups.stored import Standing
from duly.model.notes import decode_notes
from duly.model.rows import FINISHED, State
from duly.model.writes import Delete, Put

_STANDINGS: Final[dict[State, Standing]] = {"done": "done", "dead": "dead", "cancelled": "cancelled"}


def on_enqueue(plan: EnqueuePlan) -> None:
    """Count a new member. The message commits with the job, so one that is vetoed or turned away never counts."""
    group = plan.notes.features[MEMBER] = plan.call.options.extra[MEMBER]
    plan.add(stored.added(group, plan.job.id))


def on_member_move(plan: MovePlan) -> None:
    """Count a member that finishes, or is retried after it has."""
    fences.fence_if_cut_short(plan)
    features = plan.notes.features
    if step := _step_of(plan):
        plan.writes.append(stored.moved(features[MEMBER], *step))
    _list_if_dead(plan, features[MEMBER])
    if plan.cause == "revive" and plan.job.state in FINISHED:
        plan.notes.features = {name: data for name, data in features.items() if name != STOPPED} | {RETRIED: True}


def on_target_move(plan: MovePlan) -> None:
    """Count the members that were merged into a job as that job ends."""
    if MEMBER not in plan.notes.features:
        fences.fence_if_cut_short(plan)
    if step := _step_of(plan):
        plan.writes += [stored.moved(group, *step, members) for group, members in plan.notes.features[MERGED].items()]
    for group in plan.notes.features[MERGED].keys() - {plan.notes.features.get(MEMBER)}:
        _list_if_dead(plan, group)


def _list_if_dead(plan: MovePlan, group: str) -> None:
    """Keep a job on the group's list of dead jobs for as long as it is dead."""
    if plan.move.state == "dead" and plan.cause != "remove":
        plan.writes.append(Put(stored.dead_prefix(group) + plan.job.id, b""))
    elif plan.job.state == "dead":
        plan.writes.append(Delete(stored.dead_prefix(group) + plan.job.id))


def _step_of(plan: MovePlan) -> tuple[Standing, Standing] | None:
    """Return a job's standing before and after a move, if they differ."""
    if plan.notes.merged_into:  # it is done, but its merge target counts for it
        return None
    job = plan.job
    # A target that hands its merged jobs back is removed in the same commit, which counts them all as cancelled.
    is_handed_back = job.state == "done" and decode_notes(job.notes).merged_into
    before = "cancelled" if is_handed_back else _STANDINGS.get(job.state, "pending")
    after = _STANDINGS.get(plan.move.state, "pending")
    return None if before == after else (before, after)
