"""A job whose work another has taken over stays for as long as that heir does, so that its handle can follow.

It has no time to be pruned. Its heir lists it, and as the heir ends it leaves word for when it will itself be pruned.
"""

from typing import Final
from zlib import crc32

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.client.extend.plan import MovePlan
from duly.client.extend.stages import Stage
from duly.client.jobs.dead_groups import pruned_at
from duly.model.clock import NEVER, NOW, When
from duly.model.notes import Notes, decode_notes
from duly.model.reads import JobsById
from duly.model.rows import FINISHED, Row
from duly.model.writes import Change, Move, Post, Remove, writes_of
from duly.runtime.procedures import Procedure, read

__all__ = ["dissolve", "install", "is_dissolved", "merge", "merged_ids", "unmerge"]

_FEATURE: Final = "forerunners"
_DISSOLVED: Final = "dissolved"
_KEEPERS: Final = 4
_IDS_PER_MESSAGE: Final = 100
_IDS_PER_TURN: Final = 2500


def install(core: Core) -> None:
    """Each feature that merges jobs calls this."""
    if _FEATURE not in core.hooks.keepers:
        core.hooks.keepers[_FEATURE] = _prune
        core.hooks.on_move(_on_move, _FEATURE, stage=Stage.BATCH)


def merge(core: Core, job: Row, notes: Notes, target: str, target_notes: Notes) -> Change:
    """Ends the job. The same commit must store `heirs_notes`, which this edits."""
    notes.merged_into = target
    target_notes.features.setdefault(_FEATURE, []).append(job.id)
    change = core.move(job, notes, "done", "done")
    move = writes_of(change)[0]
    assert isinstance(move, Move)
    move.due = NEVER
    return change


def merged_ids(notes: Notes) -> list[str]:
    """The ids of the jobs that have been merged into the job with these notes."""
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
    elif plan.ends and plan.move.due != NEVER and not plan.notes.merged_into:
        plan.writes += _reminders(plan.job.id, plan.notes, plan.move.due)


def _reminders(target: str, notes: Notes, due: When) -> list[Post]:
    ids, key = notes.features.get(_FEATURE, ()), f"{_FEATURE}:{crc32(target.encode()) % _KEEPERS}"
    return [
        Post(_FEATURE, key, " ".join([target, *ids[start : start + _IDS_PER_MESSAGE]]).encode(), due)
        for start in range(0, len(ids), _IDS_PER_MESSAGE)
    ]


def _prune(turn: Turn) -> Procedure[None]:
    groups: list[list[str]] = []
    count = 0
    while count < _IDS_PER_TURN and len(groups) < len(turn.messages):
        groups.append(turn.messages[len(groups)].body.decode().split())
        count += len(groups[-1])
    del turn.messages[len(groups) :]
    jobs = {job.id: job for job in (yield from read(JobsById([id for group in groups for id in group])))}
    for target, *ids in groups:
        if target in jobs and not (jobs[target].state in FINISHED and jobs[target].due <= turn.now):
            # If it has been retried, it will leave word again. If a later hook made it stay longer, ask again then.
            if jobs[target].state in FINISHED and pruned_at(jobs[target]) != NEVER:
                turn.add(Post(turn.kind, turn.key, " ".join([target, *ids]).encode(), jobs[target].due))
            continue
        for id in ids:
            if job := jobs.pop(id, None):
                turn.add((Remove(job), *_reminders(id, decode_notes(job.notes), NOW)))
