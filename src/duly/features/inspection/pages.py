"""This module finds one page of jobs, within a time limit."""

import time
from typing import Final

from duly.client.jobs.filters import Cursor, Filters
from duly.client.jobs.job import job_of
from duly.client.jobs.search import JobSearch
from duly.features.inspection.types import Page
from duly.model.rows import Row, State
from duly.runtime.procedures import Procedure

_STATES: Final[tuple[State, ...]] = ("running", "ready", "held", "scheduled", "dead", "done", "cancelled")
_SEARCH_SECONDS: Final = 0.06
_MOST_BYTES: Final = 4 * 2**20
_SMALL_STORE: Final = 5000


def page(filters: Filters, limit: int, after: Cursor | None, timeout: float | None) -> Procedure[Page]:
    deadline = time.monotonic() + (_SEARCH_SECONDS if timeout is None else timeout)
    search = JobSearch(filters, _STATES, newest_first=True)
    yield from search.begin(after)
    rows: list[Row] = []
    steps = 0
    while search.cursor and len(rows) < limit and search.bytes < _MOST_BYTES:
        # The deadline spares the first two steps, so that a search always advances. A small store has no deadline.
        if steps > 1 and search.stored > _SMALL_STORE and time.monotonic() > deadline:
            break
        rows += yield from search.take(limit - len(rows))
        steps += 1
        if after is None and len(rows) == search.total:
            search.cursor = None
    is_complete = after is None and search.cursor is None
    cursor = str(search.cursor) if search.cursor else None
    return Page([job_of(row) for row in rows], cursor, len(rows) if is_complete else search.total)
