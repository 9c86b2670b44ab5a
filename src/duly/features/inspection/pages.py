"""This module finds one page of jobs, within a time limit."""

import time
from typing import Final

from duly.client.jobs.job import job_of
from duly.client.search.filters import Cursor, Filters, cursor_text, parse_cursor
from duly.client.search.job_search import JobSearch
from duly.client.search.newest_first import NewestFirst
from duly.features.inspection.types import Page
from duly.model.rows import STATES, Row, State
from duly.runtime.procedures import Procedure

_STATES: Final[tuple[State, ...]] = ("running", "ready", "held", "scheduled", "dead", "done", "cancelled")
_SEARCH_SECONDS: Final = 0.06
_MOST_BYTES: Final = 4 * 2**20
_SMALL_STORE: Final = 5000
_LEAST_SECONDS_IN_SMALL_STORE: Final = 1.0  # only large jobs take so long to scan


def page(filters: Filters, limit: int, after: str | None, timeout: float | None) -> Procedure[Page]:
    deadline = time.monotonic() + (_SEARCH_SECONDS if timeout is None else timeout)
    if filters.scan_filter:
        return _newest_first(filters, limit, parse_cursor(after, list[Cursor]) if after else None, deadline)
    return _state_by_state(filters, limit, parse_cursor(after, Cursor) if after else None, deadline)


def _newest_first(filters: Filters, limit: int, after: list[Cursor] | None, deadline: float) -> Procedure[Page]:
    states = [state for state in STATES if filters.allows(state)]  # in the order in which a job passes through them
    search = JobSearch(filters, states, newest_first=True)
    yield from search.begin()
    if search.stored <= _SMALL_STORE:
        deadline += _LEAST_SECONDS_IN_SMALL_STORE
    cursors = [*map(Cursor, states)] if after is None else [each for each in after if each.state in states]
    merge, ids, size = NewestFirst(search, cursors if search.at_most else []), set[str](), 0
    while merge.cursors and len(ids) < limit and size < _MOST_BYTES:
        if merge.must_read and merge.has_advanced and time.monotonic() > deadline:
            break
        if hit := (yield from merge.step(limit - len(ids) + 1)):  # one more shows whether these are the last
            ids.add(hit.id)
            size += hit.size
    rows = yield from search.still_fitting(sorted(ids, reverse=True), states)
    cursor = cursor_text(merge.cursors) if merge.cursors else None
    return Page([job_of(row) for row in rows], cursor, len(rows) if after is None and cursor is None else None)


def _state_by_state(filters: Filters, limit: int, after: Cursor | None, deadline: float) -> Procedure[Page]:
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
    cursor = cursor_text(search.cursor) if search.cursor else None
    return Page([job_of(row) for row in rows], cursor, len(rows) if is_complete else search.total)
