"""Procedures that count jobs, and list records and places, a page at a time."""

from collections.abc import Callable, Iterable
from functools import partial
from sys import maxsize
from typing import Any, Final

from duly.client import checks
from duly.model.reads import ALL_QUEUES, Counts, JobsById, JobsInLane, Places, Read, RecordsByPrefix
from duly.model.rows import STATES, Count, Record, Row, State
from duly.runtime.procedures import Procedure, read

_PAGE: Final = 200
_LARGEST_PAGE: Final = 2000


def counts(queue: str | None, task: str | None) -> Procedure[dict[State, int]]:
    """Return the number of jobs in each state."""
    queue = None if queue is None else checks.name("queue", queue)
    task = None if task is None else checks.name("task", task)
    return by_state((yield from read(Counts([queue or ALL_QUEUES]))), None, task)


def by_state(counts: Iterable[Count], queue: str | None = None, task: str | None = None) -> dict[State, int]:
    """Add up counts by state, for one queue or task if it is given."""
    totals = dict.fromkeys(STATES, 0)
    for count in counts:
        if queue in (None, count.queue) and task in (None, count.task):
            totals[count.state] += count.jobs
    return totals


def records(prefix: str, after: str = "", limit: int | None = None) -> Procedure[list[Record]]:
    """Return the records under `prefix`, or the first `limit`. With `after`, start past the key `prefix + after`."""
    start = after and prefix + after
    return _paged(lambda size, last: RecordsByPrefix(prefix, size, last.key if last else start), limit)


def places(state: State, prefix: str = "", limit: int | None = None) -> Procedure[list[str]]:
    """Return the places under `prefix` that have jobs in this state, or the first `limit`."""
    return _paged(partial(Places, state, prefix), limit)


def lane_head(state: State, place: str, limit: int) -> Procedure[list[Row]]:
    """Return a lane's first jobs, less any that leave it meanwhile. Reading by id lets large ones be cached."""
    ids = [job.id for job in (yield from read(JobsInLane(state, place, limit, notes=False)))]
    jobs = (yield from read(JobsById(ids))) if ids else []
    return sorted([job for job in jobs if (job.state, job.place) == (state, place)], key=lambda job: job.cursor)


def _paged(page_after: Callable[[int, Any], Read], limit: int | None) -> Procedure[list[Any]]:
    """Read ever larger pages, up to `limit` items. `page_after` is given a size, and the last item so far or None."""
    found: list[Any] = []
    while size := min(max(_PAGE, len(found)), _LARGEST_PAGE, (maxsize if limit is None else limit) - len(found)):
        found += (page := (yield from read(page_after(size, found[-1] if found else None))))
        if len(page) < size:
            break
    return found


def check_page(after: object, limit: object) -> tuple[str, int | None]:
    """Check the `after` and `limit` of a list that is in order of name."""
    return checks.name("after", after) if after else "", None if limit is None else checks.integer("limit", limit, 1)
