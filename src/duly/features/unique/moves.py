"""Frees a job's key in the very change that starts or ends it."""

from duly.client.extend.plan import MovePlan, hold_by_arrival
from duly.client.tasks.definition import Definition
from duly.features.unique.keys import (
    FEATURE,
    KEY_RECORD,
    LINE,
    MEMBER_KEYS,
    VOID_RECORD,
    UniqueNote,
    duration_of,
    note_of,
    records_start,
    wake_keeper,
)
from duly.model.clock import after
from duly.model.notes import Notes
from duly.model.rows import FINISHED
from duly.model.writes import Delete, Put


def must_record_start(definition: Definition, notes: Notes) -> bool:
    return FEATURE in notes.features and "holds" in (note := note_of(notes)) and records_start(note)


def on_start(plan: MovePlan) -> None:
    notes, note = plan.notes, note_of(plan.notes).copy()
    if plan.move.state == "running" and note.get("until") == "started":
        notes.features = notes.features | {FEATURE: note}  # the worker keeps the old ones until this commits
        _free(plan, note)


def on_move(plan: MovePlan) -> None:
    note = note_of(plan.notes)
    duration = duration_of(note) if "holds" in note else None
    if plan.ends:
        note.pop("due", None)
        if note.pop("followed", False):
            plan.writes.append(wake_keeper(note["key"]))
            if duration is None:  # the record stays for the keeper to pass on, so no later call can slip in between
                note.pop("holds", None)
        elif duration is None:
            _free(plan, note)
    if duration is not None:
        _update_timed_keys(plan, {plan.job.id: duration})
    elif plan.cause == "revive" and plan.job.state != "scheduled":  # a step is held first, for its workflow
        _ask_for_key(plan, note)


def pass_key_duration(id: str, notes: Notes, target_notes: Notes) -> None:
    """A member that is fused is done, but whether its work succeeds is up to its heir."""
    if FEATURE in notes.features and "holds" in (note := note_of(notes)) and (duration := duration_of(note)):
        target_notes.features.setdefault(MEMBER_KEYS, {})[id] = duration


def on_fused_job_move(plan: MovePlan) -> None:
    _update_timed_keys(plan, plan.notes.features[MEMBER_KEYS])


def _update_timed_keys(plan: MovePlan, durations: dict[str, float]) -> None:
    if plan.cause in ("dead", "cancel", "remove"):
        plan.writes += [_void(id, duration) for id, duration in durations.items()]
    elif plan.cause == "done" and plan.move.due <= 0:  # a repeat gets this job's handle, and needs its result
        plan.move.due = min(plan.move.due, after(max(durations.values())))
    elif plan.cause == "revive" and plan.job.state in FINISHED:
        plan.writes += [Delete(VOID_RECORD + id) for id in durations]


def free_after_undo(id: str, notes: Notes) -> list[Put]:
    """The writes that free a key which a job took for a duration, because the job's work no longer stands."""
    duration = duration_of(note_of(notes)) if FEATURE in notes.features else None
    return [] if duration is None else [_void(id, duration)]


def _void(id: str, duration: float) -> Put:
    return Put(VOID_RECORD + id, b"", expires=after(duration))


def _free(plan: MovePlan, note: UniqueNote) -> None:
    if note.pop("holds", False):
        plan.writes.append(Delete(KEY_RECORD + note["key"]))


def _ask_for_key(plan: MovePlan, note: UniqueNote) -> None:
    """Another job may have taken it meanwhile, which only the keeper can see."""
    hold_by_arrival(plan.move, plan.notes, LINE + note["key"])
    plan.writes.append(wake_keeper(note["key"]))
