"""A gate, the messages that its keeper gets, and how a job's notes store a route of gates."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import Final, TypeAlias

from msgspec import Struct, json

from duly.client.extend.plan import Cause
from duly.model.clock import When, after
from duly.model.notes import Notes
from duly.model.writes import Post

FEATURE: Final = "gates"
ARRIVALS_PREFIX: Final = "door of "
DUE: Final = b"due"
LEFT: Final = b"left"
RECHECK: Final = b"recheck"
"""The message that makes a limit's keeper read its pause and its override, and look at the head of its line."""
SPENT: Final = 0
"""Stands in a job's notes for a permit that is already on its way back to its gate.

A rate's permit id is negated instead, so that its cost can still be corrected. So only an id above `SPENT` is held.
"""

AHEAD_OF_ARRIVALS: Final[When] = 1
"""A due time so early that its message comes first in the inbox, however many jobs have arrived."""
_WHOLE: Final = "all"


class Gate(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One gate of a job's route. It says enough that a process without the job's task can still move the job."""

    kind: str  # its keeper's kind
    key: str  # its keeper's key; also the place of the jobs in its line, and of those that will join when due
    ordered: bool = False  # its line is in order of arrival, and a job keeps its permit until it finishes
    period: float = 0  # if set, a permit comes back this many seconds after its job starts, not when the run ends
    size: int = 0  # its number of permits, for a worker whose code does not declare it
    scheduler: str = ""  # if set, the keeper that serves this line and others; the permit id is then the job's rank
    reports_late: bool = False  # for a rate: a job may start before the store knows; see `worker/permits/starts.py`
    cost: int | None = None  # how much of `size` this job's permit takes; None if the gate counts jobs

    @property
    def is_broad(self) -> bool:
        """Whether all the jobs of a task share its line, and any of them may use another's permit."""
        return not self.ordered and self.cost is None and self.key.endswith(f" [{_WHOLE}]")

    def arrival_message(self) -> Post:
        """Return the message that announces a waiting job.

        A rate limit gets these under a separate key. Its permits come back at set times, so they cannot jump the inbox,
        and a flood of arrivals would delay them.
        """
        return Post(self.kind, ARRIVALS_PREFIX + self.key if self.period else self.key, b"", coalesces=True)

    def due_message(self, id: str, due: When) -> Post:
        """Return the message that announces a scheduled job at the moment when it falls due."""
        return Post(self.kind, self.key, b"%b %b" % (DUE, id.encode()), due)

    def return_message(self, permit_id: int, cause: Cause) -> Post:
        """Return the message that gives a permit back. A rate's permit that was used to start a job waits a period."""
        due = after(self.period) if cause == "start" and self.period else AHEAD_OF_ARRIVALS
        if self.scheduler:  # it only counts permits, and equal messages are quicker to count
            return Post(self.kind, self.scheduler, b"%b 0 %b %b" % (LEFT, cause.encode(), self.key.encode()), due, True)
        return Post(self.kind, self.key, return_entry(permit_id, cause, self.cost), due, True)


def return_entry(permit_id: int, cause: Cause, cost: int | None) -> bytes:
    """Return what a message says of a permit that comes back. `Line` reads it."""
    entry = b"%b %d %b" % (LEFT, permit_id, cause.encode())
    return entry if cost is None else b"%b %d" % (entry, cost)


Route: TypeAlias = Sequence[Gate]
# A route is stored as text, so that it is parsed once for all the jobs that share it and all their moves.
_parse_route: Final = lru_cache(2**14)(json.Decoder(tuple[Gate, ...]).decode)


def gate_key(name: str, part: str = _WHOLE) -> str:
    """Return the key of one gate. A name may stand for many, such as one for each value of an argument."""
    return f"{name} [{part}]"


def gate_name(key: str) -> str:
    return key.rpartition(" [")[0]


def read_route(notes: Notes) -> tuple[Route, list[int]]:
    """Return a job's route, and the permit ids for the gates that it has passed, in order."""
    route, permit_ids = notes.features.get(FEATURE) or ("[]", [])
    return _parse_route(route), permit_ids


def write_route(notes: Notes, route: Route, permit_ids: list[int]) -> None:
    # A new dict: a plan's notes are a shallow copy, and the plan may never commit.
    notes.features = {**notes.features, FEATURE: (json.encode(route).decode(), permit_ids)}


def spend_permits(applies: Callable[[Gate], object], notes: Notes) -> list[Post]:
    """Mark a started job's permits for some gates as spent, and return the messages that give them back."""
    route, permit_ids = read_route(notes)
    messages, remaining = [], permit_ids.copy()
    for index, permit_id in enumerate(permit_ids):
        if permit_id > SPENT and applies(gate := route[index]):
            messages.append(gate.return_message(permit_id, "start"))
            remaining[index] = -permit_id if gate.period else SPENT
    if messages:
        write_permit_ids(notes, remaining)
    return messages


spend_rate_permits: Final = partial(spend_permits, attrgetter("period"))


def write_permit_ids(notes: Notes, permit_ids: list[int]) -> None:
    """Replace a job's permit ids, and leave its route as it is."""
    notes.features = {**notes.features, FEATURE: (notes.features[FEATURE][0], permit_ids)}
