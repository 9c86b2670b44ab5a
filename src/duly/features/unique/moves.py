"""Frees a job's key in the very change that starts or ends it."""

from duly.client.definition import Definition
from duly.client.plan import Moving, hold_by_arrival
from duly.features.unique.keys import (
    FEATURE,
    INHERITED,
    LINE,
    RECORD,
    VOID,
    Mark,
    duration_of,
    mark_of,
    nudge,
    records_start,
)
from duly.model.clock import after
from duly.model.notes import Notes
from duly.model.rows import FINISHED
from duly.model.writes import Delete, Put


def must_record_start(definition: Definition, notes: Notes) -> bool:
    return FEATURE in notes.features and "holds" in (mark := mark_of(notes)) and records_start(mark)


def on_start(moving: Moving) -> None:
    notes, mark = moving.notes, mark_of(moving.notes).copy()
    if moving.move.state == "running" and mark.get("until") == "started":
        notes.features = notes.features | {FEATURE: mark}  # the worker keeps the old ones until this commits
        _free(moving, mark)


def on_move(moving: Moving) -> None:
    mark = mark_of(moving.notes)
    duration = duration_of(mark) if "holds" in mark else None
    if moving.ends:
        mark.pop("due", None)
        if mark.pop("followed", False):
            moving.writes.append(nudge(mark["key"]))
            if duration is None:  # the record stays for the keeper to pass on, so no later call can slip in between
                mark.pop("holds", None)
        elif duration is None:
            _free(moving, mark)
    if duration is not None:
        _settle_durations(moving, {moving.job.id: duration})
    elif moving.cause == "revive" and moving.job.state != "scheduled":  # a step is held first, for its workflow
        _ask_for_key(moving, mark)


def bequeath(id: str, notes: Notes, heirs_notes: Notes) -> None:
    """A member that is fused is done, but whether its work succeeds is up to its heir."""
    if FEATURE in notes.features and "holds" in (mark := mark_of(notes)) and (duration := duration_of(mark)):
        heirs_notes.features.setdefault(INHERITED, {})[id] = duration


def on_heirs_move(moving: Moving) -> None:
    _settle_durations(moving, moving.notes.features[INHERITED])


def _settle_durations(moving: Moving, durations: dict[str, float]) -> None:
    if moving.cause in ("dead", "cancel", "remove"):
        moving.writes += [_void(id, duration) for id, duration in durations.items()]
    elif moving.cause == "done" and moving.move.due <= 0:  # a repeat gets this job's handle, and needs its result
        moving.move.due = min(moving.move.due, after(max(durations.values())))
    elif moving.cause == "revive" and moving.job.state in FINISHED:
        moving.writes += [Delete(VOID + id) for id in durations]


def free_after_undo(id: str, notes: Notes) -> list[Put]:
    """The writes that free a key which a job took for a duration, because the job's work no longer stands."""
    duration = duration_of(mark_of(notes)) if FEATURE in notes.features else None
    return [] if duration is None else [_void(id, duration)]


def _void(id: str, duration: float) -> Put:
    return Put(VOID + id, b"", expires=after(duration))


def _free(moving: Moving, mark: Mark) -> None:
    if mark.pop("holds", False):
        moving.writes.append(Delete(RECORD + mark["key"]))


def _ask_for_key(moving: Moving, mark: Mark) -> None:
    """Another job may have taken it meanwhile, which only the keeper can see."""
    hold_by_arrival(moving.move, moving.notes, LINE + mark["key"])
    moving.writes.append(nudge(mark["key"]))
