"""A gate, as a job's notes describe it, and the messages that its keeper gets."""

from collections.abc import Sequence
from functools import lru_cache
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
SPENT: Final = 0
"""In place of a ticket that is already on its way back."""

AHEAD_OF_ARRIVALS: Final[When] = 1
_WHOLE: Final = "all"
_ROUTES_CACHED: Final = 2**14


class Gate(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Enough for a process that does not know the task to move its job rightly."""

    kind: str  # of its keeper
    key: str  # of its keeper, and the place of its line and of the jobs that will join the line when due
    ordered: bool = False  # its line is in order of arrival, and a job keeps its ticket until it finishes
    period: float = 0  # if set, a ticket comes back this long after its job starts, and not when the run ends
    size: int = 0  # for its keeper, in a worker that does not know the name
    scheduler: str = ""  # if set, the keeper that lets jobs through this line and others; its ticket is the job's rank

    @property
    def is_broad(self) -> bool:
        """Whether all the jobs of a task share its line, and may be taken from it in any order."""
        return not self.ordered and self.key.endswith(f" [{_WHOLE}]")

    def arrival_message(self) -> Post:
        """A ticket that comes back after a period cannot jump the inbox, so there arrivals knock at a door instead."""
        return Post(self.kind, ARRIVALS_PREFIX + self.key if self.period else self.key, b"", coalesces=True)

    def due_message(self, id: str, due: When) -> Post:
        return Post(self.kind, self.key, b"%b %b" % (DUE, id.encode()), due)

    def return_message(self, permit_id: int, cause: Cause) -> Post:
        """A cause of "start" spends the ticket, which then comes back after the period."""
        due = after(self.period) if cause == "start" and self.period else AHEAD_OF_ARRIVALS
        body = b"%b %d %b" % (LEFT, permit_id, cause.encode())
        if self.scheduler:
            return Post(self.kind, self.scheduler, b"%b %b" % (body, self.key.encode()), due, coalesces=True)
        return Post(self.kind, self.key, body, due, coalesces=True)


Route: TypeAlias = Sequence[Gate]
_decode_route: Final = json.Decoder(tuple[Gate, ...]).decode


def gate_key(name: str, part: str = _WHOLE) -> str:
    """A name may stand for many gates, such as one for each value of an argument."""
    return f"{name} [{part}]"


def gate_name(key: str) -> str:
    return key.rpartition(" [")[0]


def read_route(notes: Notes) -> tuple[Route, list[int]]:
    """A job's route, and its tickets for the first gates of it."""
    route, permit_ids = notes.features.get(FEATURE) or ("[]", [])
    return _route_in(route), permit_ids


def write_route(notes: Notes, route: Route, permit_ids: list[int]) -> None:
    # A new dict: a plan's notes are a shallow copy, and the plan may never commit.
    notes.features = {**notes.features, FEATURE: (_text_of(tuple(route)), permit_ids)}


def write_permit_ids(notes: Notes, permit_ids: list[int]) -> None:
    """For a job whose route stays as it is."""
    notes.features = {**notes.features, FEATURE: (notes.features[FEATURE][0], permit_ids)}


# A route is noted as text, which is parsed once for all the jobs that share it and all their moves.
@lru_cache(_ROUTES_CACHED)
def _route_in(text: str) -> Route:
    return _decode_route(text)


@lru_cache(_ROUTES_CACHED)
def _text_of(route: tuple[Gate, ...]) -> str:
    return json.encode(route).decode()
