"""What a feature must know about deadlines if it holds jobs back and does their work in another, as fusion does."""

from msgspec.structs import replace

from duly.client.jobs.control import rewrite_notes
from duly.client.tasks.definition import Definition
from duly.features.deadline.notes import FEATURE, TOO_LATE, Deadline, reminder, urgency_of
from duly.model.clock import NEVER
from duly.model.notes import Notes
from duly.model.rows import Row
from duly.model.writes import Change


def release_by(notes: Notes) -> int:
    """Return the instant past which a job must not be held: halfway to its deadline, which leaves time to start it."""
    deadline: Deadline | None = notes.features.get(FEATURE)
    return (deadline["since"] + deadline["at"]) // 2 if deadline else NEVER


def stop_if_late(job: Row, notes: Notes, definition: Definition, now: int) -> Change | None:
    """Return the change that hands a job to the deadline keeper to be ended, if it is too late to start its work."""
    deadline: Deadline | None = notes.features.get(FEATURE)
    if deadline is None or now < deadline["at"] or urgency_of(definition, deadline).on_miss != "dead":
        return None
    return replace(rewrite_notes(job, notes), place=TOO_LATE), reminder(job.id)
