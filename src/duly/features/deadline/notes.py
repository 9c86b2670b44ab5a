"""What a job's notes say about its deadline, and the messages that make the keeper check the job."""

from functools import lru_cache
from typing import Any, Final, NotRequired, TypedDict
from zlib import crc32

from duly.client.tasks.definition import Definition
from duly.features.deadline.urgency import Urgency
from duly.model.clock import NOW, When
from duly.model.writes import Post

FEATURE: Final = "deadline"
TOO_LATE: Final = "deadline missed"
"""The line of jobs that were stopped as they were about to start. The keeper ends them."""
STARTED_LATE: Final = b"!"
"""In a message, after the job's id: the job has started late, and the details for that event follow."""

_DEFAULT: Final = Urgency()
_KEEPERS: Final = 8  # each serves many jobs in a turn, and several workers can share the load


class Deadline(TypedDict):
    """A job's note about its deadline. The names are stored."""

    at: int
    since: int  # when the job was enqueued
    base: int  # its priority then
    urgency: NotRequired[list[Any]]  # for workers that do not know the task
    boosted: NotRequired[int]  # when its priority was last raised
    missed: NotRequired[bool]  # whoever sets this also has the event emitted


def reminder(id: str, due: When = NOW, details: bytes = b"") -> Post:
    """Return the message that makes the keeper check a job at `due`."""
    body = id.encode()
    return Post(FEATURE, f"{FEATURE}:{crc32(body) % _KEEPERS}", body + details, due)


def urgency_of(definition: Definition | None, deadline: Deadline) -> Urgency:
    """Return a job's urgency: its task's if this process has the task, or else the copy in its notes."""
    if definition:
        urgency: Urgency = definition.options.extra.get("urgency", _DEFAULT)
        return urgency
    return _from_plain(*deadline["urgency"]) if "urgency" in deadline else _DEFAULT


def to_plain(urgency: Urgency) -> list[Any]:
    """Return an urgency in the form in which a job's notes store it."""
    curve = None if callable(urgency.curve) else urgency.curve
    return [curve, urgency.threshold, urgency.max_priority, urgency.interval, urgency.on_miss]


@lru_cache
def _from_plain(curve: Any, threshold: float, max_priority: int, interval: float, on_miss: Any) -> Urgency:
    """Rebuild a stored urgency.

    A function cannot be stored. One that changes nothing stands in, until a worker that has the task takes a turn.
    """
    curve = curve or (lambda left, base: base)
    return Urgency(curve, threshold=threshold, max_priority=max_priority, interval=interval, on_miss=on_miss)
