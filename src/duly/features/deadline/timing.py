"""Computes when a job with a deadline must next be checked, and how long a feature such as fusion may hold it back."""

from typing import Final

from msgspec.structs import replace

from duly.client.jobs.control import rewrite_notes
from duly.client.tasks.definition import Definition
from duly.features.deadline.notes import FEATURE, TOO_LATE, Deadline, reminder, urgency_of
from duly.features.deadline.urgency import Urgency
from duly.model.clock import NEVER, SECOND
from duly.model.notes import Notes
from duly.model.rows import Row
from duly.model.writes import Change

_JUST_AFTER: Final = SECOND // 1000


def fraction_left(deadline: Deadline, now: int) -> float:
    """Return how much of a job's time remains, from 1 at its enqueue to 0 at its deadline."""
    return max(deadline["at"] - now, 0) / max(deadline["at"] - deadline["since"], 1)


def earliest_boost(deadline: Deadline, urgency: Urgency) -> int:
    """Return the first instant at which a job's priority may be raised again."""
    return deadline["boosted"] + round(urgency.interval * SECOND) if "boosted" in deadline else 0


def next_check(deadline: Deadline, urgency: Urgency, priority: int, now: int) -> int:
    """Return when a job's priority can next rise, or else its deadline."""
    at, span, interval = deadline["at"], deadline["at"] - deadline["since"], round(urgency.interval * SECOND)
    rises = at - round(span * urgency.rises_under(priority, deadline["base"])) + _JUST_AFTER
    if urgency.curve != "step":
        # A first boost right at the threshold would be tiny, and would use up an interval that may be the only one.
        window = round(span * urgency.threshold)
        rises = max(rises, at - window + min(interval, window // 2))
    moment = max(rises, earliest_boost(deadline, urgency))
    return min(moment if moment > now else now + interval, at)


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
