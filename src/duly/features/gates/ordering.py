"""Lets several jobs use one job's place in an ordered line, one after another, before the line moves on.

Fusion needs this when a batch fails and runs again in parts.
"""

from typing import Final, NamedTuple

from duly.features.gates.gate import SPENT, Gate, read_route, write_permit_ids
from duly.model.notes import Notes
from duly.model.writes import Post

BORROWED_PLACE: Final = "borrowed place"
"""The name of a job option whose value is a `PlaceInOrder`. The new job counts as having passed that gate."""


class PlaceInOrder(NamedTuple):
    """The permit of an ordered gate. No later job passes the gate until it is given back."""

    gate: Gate
    permit_id: int

    def give_back(self) -> Post:
        return self.gate.return_message(self.permit_id, "release")


def is_ordered(notes: Notes) -> bool:
    """Whether the job with these notes must pass an ordered gate."""
    route = read_route(notes)[0]
    return bool(route) and route[0].ordered


def take_place(notes: Notes) -> PlaceInOrder | None:
    """Take an ordered gate's permit from a job that is ending. The caller must give it back later."""
    route, permit_ids = read_route(notes)
    if not (is_ordered(notes) and permit_ids and permit_ids[0] != SPENT):
        return None
    write_permit_ids(notes, [SPENT, *permit_ids[1:]])
    return PlaceInOrder(route[0], permit_ids[0])
