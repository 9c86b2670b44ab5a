"""Lets several jobs use one job's place in an ordered line, one after another, before the line moves on."""

from typing import Final, NamedTuple

from duly.features.gates.gate import SPENT, Gate, note_tickets, noted
from duly.model.notes import Notes
from duly.model.writes import Post

BORROWED_PLACE: Final = "borrowed place"
"""An option whose value is a `Place`. The new job has passed that gate already."""


class Place(NamedTuple):
    """A ticket for an ordered gate. No later job passes the gate until it is given back."""

    gate: Gate
    ticket: int

    def give_back(self) -> Post:
        return self.gate.departure(self.ticket, "release")


def is_ordered(notes: Notes) -> bool:
    """Whether the job with these notes must pass an ordered gate."""
    route = noted(notes)[0]
    return bool(route) and route[0].ordered


def take_place(notes: Notes) -> Place | None:
    """Take the ticket for an ordered gate from a job that is ending, so that the caller gives it back instead."""
    route, tickets = noted(notes)
    if not (is_ordered(notes) and tickets and tickets[0] != SPENT):
        return None
    note_tickets(notes, [SPENT, *tickets[1:]])
    return Place(route[0], tickets[0])
