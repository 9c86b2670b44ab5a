"""What a job with a deadline carries in its notes, and the messages that bring it to the keeper's attention."""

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

_DEFAULT: Final = Urgency()
_KEEPERS: Final = 8  # each serves many jobs in a turn, and several workers can share the load


class Deadline(TypedDict):
    at: int
    since: int  # when its time began
    base: int
    urgency: NotRequired[list[Any]]  # for workers that do not know the task
    boosted: NotRequired[int]  # when, last
    missed: NotRequired[bool]  # whoever sets this sees to the event


def reminder(id: str, due: When = NOW, details: bytes = b"") -> Post:
    body = id.encode()
    return Post(FEATURE, f"{FEATURE}:{crc32(body) % _KEEPERS}", body + details, due)


def urgency_of(definition: Definition | None, deadline: Deadline) -> Urgency:
    if definition:
        urgency: Urgency = definition.options.extra.get("urgency", _DEFAULT)
        return urgency
    return _from_plain(*deadline["urgency"]) if "urgency" in deadline else _DEFAULT


def to_plain(urgency: Urgency) -> list[Any]:
    curve = None if callable(urgency.curve) else urgency.curve
    return [curve, urgency.threshold, urgency.max_priority, urgency.interval, urgency.on_miss]


@lru_cache
def _from_plain(curve: Any, threshold: float, max_priority: int, interval: float, on_miss: Any) -> Urgency:
    """A function cannot be stored. One that changes nothing stands in, until a worker that has it takes a turn."""
    curve = curve or (lambda left, base: base)
    return Urgency(curve, threshold=threshold, max_priority=max_priority, interval=interval, on_miss=on_miss)
