"""Enqueues a group's `then` and `on_dead` jobs, as part of its keeper's turn."""

from collections.abc import Iterator
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.enqueue.pipeline import build_job, plan_job
from duly.client.enqueue.store_finished import finished_job_writes
from duly.client.error_text import describe
from duly.client.extend.keepers import Turn
from duly.client.extend.plan import EnqueuePlan
from duly.client.tasks.call import Call
from duly.features.groups.info import GroupInfo
from duly.features.groups.notes import CALLBACK
from duly.features.offline.planned_job import PlannedJob
from duly.features.unique.enqueueing import resolve_conflict
from duly.model.errors import StoreError
from duly.model.notes import Failure
from duly.model.writes import Check, Put
from duly.runtime.procedures import Procedure


def enqueue_callback(core: Core, turn: Turn, stored: PlannedJob, group: GroupInfo) -> Procedure[str | None]:
    """Add a callback's job to the turn. Return its id, or that of its unique key's owner, or None if it is vetoed.

    If planning it raises, the job is stored as dead, so that the group finishes and a person can retry the job.
    """
    call, features = stored.call(core), {CALLBACK: to_builtins(group)}
    try:
        plan = yield from _plan(core, turn, call)
    except StoreError:
        raise
    except Exception as error:
        job, failure = build_job(core, call), Failure(0, "FAILED", describe(error), ended=turn.now)
        notes = replace(call.options.first_notes(), reason="FAILED", failures=[failure], features=features)
        turn.writes += finished_job_writes(core, job, notes, "dead")
        turn.emit_death(job, notes)
        return job.id
    if isinstance(plan, str):
        return plan
    if plan.vetoed:
        return None
    plan.notes.features |= features
    turn.add(plan.change())
    turn.emit_for_job("job.enqueued", plan.job)
    return plan.job.id


def _plan(core: Core, turn: Turn, call: Call[Any]) -> Procedure[EnqueuePlan | str]:
    """Plan a call. If an earlier try of this turn found its unique key taken, this may return the owner's id."""
    plan = yield from _run_hooks(core, turn, call)
    guarded = {write.key for write in plan.writes if isinstance(write, Put | Check)}
    for write, refusal in reversed(turn.refused):
        if isinstance(write, Put | Check) and write.key in guarded:
            answer = yield from resolve_conflict(call, refusal)
            return answer if isinstance(answer, str) else (yield from _run_hooks(core, turn, answer))
    return plan


def _run_hooks(core: Core, turn: Turn, call: Call[Any]) -> Procedure[EnqueuePlan]:
    def planning() -> Iterator[EnqueuePlan]:
        yield plan_job(core, call, build_job(core, call))

    if not call.options.extra:
        return next(planning())
    try:  # its hooks may call a user's code, such as a `by` function
        return (yield from turn.run_in_thread(call.task, planning()))[0]
    except RuntimeError as wrapper:
        raise wrapper.__cause__ if isinstance(wrapper.__cause__, Exception) else wrapper from None
