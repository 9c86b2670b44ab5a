"""Merged jobs: a job whose work another has taken over, because it was fused or replaced.

A merged job is done, and its notes name its *merge target*, so that its handle can follow. It must be kept for as long
as that target is, so it has no time at which it is pruned. Instead the target lists it, and when the target ends, it
posts a message for its own pruning time. The keeper here then removes the merged jobs.
"""

from typing import Final
from zlib import crc32

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.client.extend.plan import MovePlan
from duly.client.extend.stages import Stage
from duly.client.jobs.dead_groups import pruned_at
from duly.features.groups.notes import pass_to_target
from duly.model.clock import NEVER, NOW, When
from duly.model.notes import Notes, decode_notes
from duly.model.reads import JobsById
from duly.model.rows import FINISHED, Row
from duly.model.writes import Change, Move, Post, Remove, writes_of
from duly.runtime.procedures import Procedure, read

_FEATURE: Final = "forerunners"
"""The keeper's kind, and the note in which a target lists the ids of its merged jobs."""
_DISSOLVED: Final = "dissolved"
_KEEPERS: Final = 4
_IDS_PER_MESSAGE: Final = 100
_IDS_PER_TURN: Final = 2500


def install(core: Core) -> None:
    """Register the keeper and the hook, once. Each feature that merges jobs calls this."""
    if _FEATURE not in core.hooks.keepers:
        core.hooks.keepers[_FEATURE] = _prune
        core.hooks.on_move(_on_move, _FEATURE, stage=Stage.BATCH)


def merge(core: Core, job: Row, notes: Notes, target: str, target_notes: Notes) -> Change:
    """Return the change that ends a job as merged. This edits `target_notes`, which the same commit must store."""
    notes.merged_into = target
    target_notes.features.setdefault(_FEATURE, []).append(job.id)
    pass_to_target(notes, target_notes)
    change = core.move(job, notes, "done", "done")
    move = writes_of(change)[0]
    assert isinstance(move, Move)
    move.due = NEVER
    return change


def merged_ids(notes: Notes) -> list[str]:
    """Return the ids of the jobs that have been merged into the job with these notes."""
    return list(notes.features.get(_FEATURE, ()))


def unmerge(core: Core, job: Row, notes: Notes, line: str) -> Change:
    """Take a merged job back into a line, with the rank that it had. The same commit must `dissolve` its target."""
    notes.merged_into, notes.finished = "", 0
    return core.move(job, notes, "release", "held", place=line)


def dissolve(core: Core, job: Row, notes: Notes) -> Change:
    """Remove a job and keep those that were merged into it. Whoever waits for it goes back to one of those."""
    notes.features.pop(_FEATURE, None)
    notes.features[_DISSOLVED] = True
    return core.move(job, notes, "remove", "cancelled")


def is_dissolved(notes: Notes) -> bool:
    """Whether a job that is being removed has handed its work back to the jobs that were merged into it."""
    return _DISSOLVED in notes.features


def _on_move(plan: MovePlan) -> None:
    if plan.cause == "remove":
        plan.writes += _reminders(plan.job.id, plan.notes, NOW)
    elif plan.move.state in FINISHED and plan.move.due != NEVER and not plan.notes.merged_into:
        # Not `plan.ends`: a member that gets its own result goes from merged, which is finished, to done.
        plan.writes += _reminders(plan.job.id, plan.notes, plan.move.due)


def _reminders(target: str, notes: Notes, due: When) -> list[Post]:
    """Return the messages that ask for a target's merged jobs to be removed at `due`."""
    ids, key = notes.features.get(_FEATURE, ()), f"{_FEATURE}:{crc32(target.encode()) % _KEEPERS}"
    return [
        Post(_FEATURE, key, " ".join([target, *ids[start : start + _IDS_PER_MESSAGE]]).encode(), due)
        for start in range(0, len(ids), _IDS_PER_MESSAGE)
    ]


def _prune(turn: Turn) -> Procedure[None]:
    """Take a turn of the keeper: remove the merged jobs of each target that is gone, or due to be pruned."""
    groups: list[list[str]] = []
    count = 0
    while count < _IDS_PER_TURN and len(groups) < len(turn.messages):
        groups.append(turn.messages[len(groups)].body.decode().split())
        count += len(groups[-1])
    del turn.messages[len(groups) :]
    jobs = {job.id: job for job in (yield from read(JobsById([id for group in groups for id in group])))}
    for target_id, *ids in groups:
        target = jobs.get(target_id)
        if target and target.state not in FINISHED:
            continue  # it has been retried, and will post again when it ends
        if target is None or target.due <= turn.now:
            for id in ids:
                # A target that was retried and then dissolved has handed its jobs back.
                if (job := jobs.get(id)) and (notes := decode_notes(job.notes)).merged_into == target_id:
                    turn.add((Remove(jobs.pop(id)), *_reminders(id, notes, NOW)))
        elif pruned_at(target) != NEVER:  # a later hook has made it stay longer
            turn.schedule(target.due, " ".join([target_id, *ids]).encode())
