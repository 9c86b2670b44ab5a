"""Shows a worker the ticket of a job that has a single gate, so that it can pass the permit on by itself."""

from duly.client.keepers import NO_TICKET
from duly.features.gates.gate import SPENT, note_tickets, noted
from duly.model.notes import Notes


class SoleTicket:
    """A job that runs on another's permit has a spent ticket: it may start, but has nothing to give back or keep."""

    def read(self, notes: Notes) -> tuple[str, int]:
        route, tickets = noted(notes)
        return (route[0].key if len(route) == 1 else "", tickets[0] if tickets else NO_TICKET)

    def lacks_any(self, notes: Notes) -> bool:
        route, tickets = noted(notes)
        return len(tickets) < len(route)

    def write(self, notes: Notes, ticket: int) -> None:
        note_tickets(notes, [ticket or SPENT])
