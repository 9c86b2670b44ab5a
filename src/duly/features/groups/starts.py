"""Keeps a cancelled group's members from starting, since its keeper may need a minute to cancel them all."""

from time import monotonic
from typing import Any, Final

from duly.client.extend.plan import MovePlan
from duly.client.tasks.definition import Definition
from duly.features.groups import stored
from duly.features.groups.notes import MEMBER, RETRIED, STOPPED
from duly.features.groups.stored import CANCELLED
from duly.model.clock import NOW
from duly.model.notes import Notes
from duly.model.reads import RecordsByKey
from duly.runtime.procedures import Procedure, read

_LINE: Final = "member of a cancelled group"
_MANY: Final = 100
_TRUSTED_FOR: Final = 0.1


class CancelCheck:
    """The claim hook. It marks the members whose groups are cancelled, which takes one read for each claim.

    A claim of many members is of quick jobs, which that read would slow down. It goes without, if a read has just found
    that none of their groups is cancelled.
    """

    def __init__(self) -> None:
        self._clear: set[str] = set()
        self._clear_until = 0.0

    def __call__(self, claimed: list[Notes]) -> Procedure[None] | None:
        members = [notes.features for notes in claimed if MEMBER in notes.features and RETRIED not in notes.features]
        groups = {features[MEMBER] for features in members}
        if not members or (len(members) >= _MANY and groups <= self._clear and monotonic() < self._clear_until):
            return None
        return self._mark_stopped(members, groups)

    def _mark_stopped(self, members: list[dict[str, Any]], groups: set[str]) -> Procedure[None]:
        until = monotonic() + _TRUSTED_FOR
        records = yield from read(RecordsByKey([CANCELLED + group for group in groups]))
        cancelled = {record.key.removeprefix(CANCELLED) for record in records}
        self._clear, self._clear_until = groups - cancelled, until
        for features in members if cancelled else ():
            if features[MEMBER] in cancelled:
                features[STOPPED] = True


def is_stopped(definition: Definition, notes: Notes) -> bool:
    return STOPPED in notes.features


def hold_for_cancel(plan: MovePlan) -> None:
    """Hand a marked member to its group's keeper, instead of starting it."""
    move = plan.move
    if move.state == "running":
        move.state, move.place, move.due = "held", _LINE, NOW
        plan.call_off_start()
        plan.writes.append(stored.held(plan.notes.features[MEMBER], plan.job.id))
