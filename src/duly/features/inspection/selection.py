"""This module keeps a bulk action to the jobs that an operator was shown, however many come to match afterwards."""

from typing import Final

from msgspec import Struct

from duly.client.search.filters import Filters
from duly.model.clock import SECOND
from duly.model.ids import created_at
from duly.model.notes import decode_notes
from duly.model.rows import FINISHED, Row

_CLOCK_SKEW: Final = 60 * SECOND


class Selection(Struct, frozen=True):
    """The jobs that matched some filters when the id `shown` was made. There were `count` of them, if that is known.

    With `ids`, they are exactly those. Without, they are told from later ones by the times that jobs record.
    """

    shown: str
    count: int | None = None
    ids: list[str] | None = None

    def may_include(self, job: Row, filters: Filters, now: int) -> bool:
        """Returns False if a job's times show that it came to match later.

        A time well past `now` shows nothing: it is from a clock that has since been set back.
        """
        if job.id > self.shown and created_at(job.id) <= now + _CLOCK_SKEW:
            return False
        return not (filters.state or filters.error) or not created_at(self.shown) < _entered(job) <= now + _CLOCK_SKEW


def _entered(job: Row) -> int:
    """Returns the latest instant at which a job is known not to have been in its present state yet."""
    notes = decode_notes(job.notes)
    if job.state in FINISHED:
        return notes.finished
    if job.state == "scheduled":
        return max(notes.started, notes.failures[-1].ended if notes.failures else 0)
    return max(job.due, notes.started)
