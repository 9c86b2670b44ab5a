"""The hooks that free a job's key, in the same change that starts or ends the job."""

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
    """Free a key that was taken only until the job starts."""
    notes, note = plan.notes, note_of(plan.notes).copy()
    if plan.move.state == "running" and note.get("until") == "started":
        # A copy, since the worker keeps the old notes until this commits.
        notes.features = notes.features | {FEATURE: note}
        _free(plan, note)


def on_move(plan: MovePlan) -> None:
    """Free or pass on the key of a job that ends, and ask for it again for a job that is retried."""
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
    elif plan.cause == "revive" and plan.job.state != "scheduled":  # a scheduled job still has its key
        _ask_for_key(plan, note)


def pass_key_duration(id: str, notes: Notes, target_notes: Notes) -> None:
    """Note on a fused job that a member's key has a duration. If the fused job fails, that key must be freed."""
    if FEATURE in notes.features and "holds" in (note := note_of(notes)) and (duration := duration_of(note)):
        target_notes.features.setdefault(MEMBER_KEYS, {})[id] = duration


def on_fused_job_move(plan: MovePlan) -> None:
    """Update the keys that a fused job's members took for a duration."""
    _update_timed_keys(plan, plan.notes.features[MEMBER_KEYS])


def _update_timed_keys(plan: MovePlan, durations: dict[str, float]) -> None:
    """Update keys that were taken for a duration, given by job id. They count only while the work has not failed."""
    if plan.cause in ("dead", "cancel", "remove"):
        plan.writes += [_void(id, duration) for id, duration in durations.items()]
    elif plan.cause == "done" and plan.move.due <= 0:  # a later call gets its handle, so it must be kept that long
        plan.move.due = min(plan.move.due, after(max(durations.values())))
    elif plan.cause == "revive" and plan.job.state in FINISHED:
        plan.writes += [Delete(VOID_RECORD + id) for id in durations]


def free_after_undo(id: str, notes: Notes) -> list[Put]:
    """Return the writes that free a key which a job took for a duration, because the job's work has been undone."""
    duration = duration_of(note_of(notes)) if FEATURE in notes.features else None
    return [] if duration is None else [_void(id, duration)]


def _void(id: str, duration: float) -> Put:
    return Put(VOID_RECORD + id, b"", expires=after(duration))


def _free(plan: MovePlan, note: UniqueNote) -> None:
    if note.pop("holds", False):
        plan.writes.append(Delete(KEY_RECORD + note["key"]))


def _ask_for_key(plan: MovePlan, note: UniqueNote) -> None:
    """Hold a retried job in its key's line. Another job may have taken the key, which only the keeper can see."""
    hold_by_arrival(plan.move, plan.notes, LINE + note["key"])
    plan.writes.append(wake_keeper(note["key"]))
