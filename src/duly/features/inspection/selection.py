"""This module keeps a bulk action to the jobs that an operator was shown, however many come to match afterwards."""

from typing import Final, NamedTuple, Self

from msgspec import Struct

from duly.client.jobs.job import job_of
from duly.client.search.filters import Filters
from duly.model.clock import SECOND
from duly.model.ids import created_at
from duly.model.notes import decode_notes
from duly.model.rows import FINISHED, Row

_CLOCK_SKEW: Final = 60 * SECOND
_WAITING: Final = ("scheduled", "held", "ready")


class Seen(NamedTuple):
    """What an operator was shown of one job, as the text that a form carries."""

    state: str
    attempts: str

    @classmethod
    def of(cls, row: Row) -> Self:
        return cls(row.state, str(job_of(row).attempts))

    def difference(self, row: Row) -> str | None:
        """Returns how the job differs from this now, if it does. All kinds of waiting count as one."""
        now = self.of(row)
        if self.state != now.state and not (self.state in _WAITING and now.state in _WAITING):
            return f"now {now.state}"
        return None if self.attempts == now.attempts else f"{now.state} after another attempt"


class Selection(Struct, frozen=True):
    """The jobs that matched some filters when the id `shown` was made. There were `count` of them, if that is known.

    With `seen`, they are exactly those, by id. Without, they are told from later ones by the times that jobs record.
    """

    shown: str
    count: int | None = None
    seen: dict[str, Seen] | None = None

    def may_include(self, job: Row, filters: Filters, now: int) -> bool:
        """Returns False if a job has changed since it was seen, or if its times show that it came to match later.

        A time well past `now` shows nothing: it is from a clock that has since been set back.
        """
        if self.seen:
            return not self.seen[job.id].difference(job)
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
