"""Lets a worker read and write a job's permit id, for permit handoff."""

from duly.client.extend.keepers import NO_PERMIT
from duly.features.gates.gate import SPENT, read_route, write_permit_ids
from duly.model.notes import Notes


class SingleGatePermitNotes:
    """The `PermitNotes` of jobs that have a single gate.

    A job that runs on another job's permit is marked `SPENT`: it may start, but has nothing to give back or keep.
    """

    def read(self, notes: Notes) -> tuple[str, int]:
        route, permit_ids = read_route(notes)
        return (route[0].key if len(route) == 1 else "", permit_ids[0] if permit_ids else NO_PERMIT)

    def lacks_any(self, notes: Notes) -> bool:
        route, permit_ids = read_route(notes)
        return len(permit_ids) < len(route)

    def write(self, notes: Notes, permit_id: int) -> None:
        write_permit_ids(notes, [permit_id or SPENT])
