"""Shows a worker the ticket of a job that has a single gate, so that it can pass the permit on by itself."""

from duly.client.extend.keepers import NO_PERMIT
from duly.features.gates.gate import SPENT, read_route, write_permit_ids
from duly.model.notes import Notes


class SingleGatePermitNotes:
    """A job that runs on another's permit has a spent ticket: it may start, but has nothing to give back or keep."""

    def read(self, notes: Notes) -> tuple[str, int]:
        route, permit_ids = read_route(notes)
        return (route[0].key if len(route) == 1 else "", permit_ids[0] if permit_ids else NO_PERMIT)

    def lacks_any(self, notes: Notes) -> bool:
        route, permit_ids = read_route(notes)
        return len(permit_ids) < len(route)

    def write(self, notes: Notes, permit_id: int) -> None:
        write_permit_ids(notes, [permit_id or SPENT])
