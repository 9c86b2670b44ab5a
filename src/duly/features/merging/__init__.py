"""A job whose work another has taken over stays for as long as that heir does, so that its handle can follow.

It has no time to be pruned. Its heir lists it, and as the heir ends it leaves word for when it will itself be pruned.
"""

from typing import Final
from zlib import crc32

from duly.client.core import Core
from duly.client.graves import pruned_at
from duly.client.keepers import Turn
from duly.client.plan import Moving
from duly.model.clock import NEVER, NOW, When
from duly.model.notes import Notes, decode_notes
from duly.model.reads import JobsById
from duly.model.rows import FINISHED, Row
from duly.model.writes import Change, Move, Post, Remove, writes_of
from duly.store.procedures import Procedure, read

__all__ = ["install", "merge"]

_FEATURE: Final = "forerunners"
_KEEPERS: Final = 4
_IDS_PER_MESSAGE: Final = 100
_IDS_PER_TURN: Final = 2500


def install(core: Core) -> None:
    """Each feature that merges jobs calls this."""
    if _FEATURE not in core.hooks.keepers:
        core.hooks.keepers[_FEATURE] = _prune
        core.hooks.on_move(_on_move, _FEATURE)


def merge(core: Core, job: Row, notes: Notes, heir: str, heirs_notes: Notes) -> Change:
    """Ends the job. The same commit must store `heirs_notes`, which this edits."""
    notes.merged_into = heir
    heirs_notes.features.setdefault(_FEATURE, []).append(job.id)
    change = core.move(job, notes, "done", "done")
    move = writes_of(change)[0]
    assert isinstance(move, Move)
    move.due = NEVER
    return change


def _on_move(moving: Moving) -> None:
    if moving.cause == "remove":
        moving.writes += _reminders(moving.job.id, moving.notes, NOW)
    elif moving.ends and moving.move.due != NEVER and not moving.notes.merged_into:
        moving.writes += _reminders(moving.job.id, moving.notes, moving.move.due)


def _reminders(heir: str, notes: Notes, due: When) -> list[Post]:
    ids, key = notes.features.get(_FEATURE, ()), f"{_FEATURE}:{crc32(heir.encode()) % _KEEPERS}"
    return [
        Post(_FEATURE, key, " ".join([heir, *ids[start : start + _IDS_PER_MESSAGE]]).encode(), due)
        for start in range(0, len(ids), _IDS_PER_MESSAGE)
    ]


def _prune(turn: Turn) -> Procedure[None]:
    families: list[list[str]] = []
    count = 0
    while count < _IDS_PER_TURN and len(families) < len(turn.messages):
        families.append(turn.messages[len(families)].body.decode().split())
        count += len(families[-1])
    del turn.messages[len(families) :]
    jobs = {job.id: job for job in (yield from read(JobsById([id for family in families for id in family])))}
    for heir, *ids in families:
        if heir in jobs and not (jobs[heir].state in FINISHED and jobs[heir].due <= turn.now):
            # If it has been retried, it will leave word again. If a later hook made it stay longer, ask again then.
            if jobs[heir].state in FINISHED and pruned_at(jobs[heir]) != NEVER:
                turn.add(Post(turn.kind, turn.key, " ".join([heir, *ids]).encode(), jobs[heir].due))
            continue
        for id in ids:
            if job := jobs.pop(id, None):
                turn.add((Remove(job), *_reminders(id, decode_notes(job.notes), NOW)))
