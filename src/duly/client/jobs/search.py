"""Finds the jobs that fit some filters, in steps whose work is bounded however many jobs are stored."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final, Unpack

from duly.client.jobs import dead_groups
from duly.client.jobs.filters import Cursor, Filters, JobFilters, Order
from duly.client.jobs.lane_merge import BUDGET, Found, LaneMerge, found_in
from duly.client.jobs.queries import by_state, places
from duly.client.store_client import StoreClient
from duly.model.notes import decode_notes
from duly.model.reads import (
    ALL_QUEUES,
    RARE,
    Counts,
    JobsById,
    Places,
    RecordsByKey,
    RecordsByPrefix,
    SearchFilter,
    SearchState,
    SearchTag,
)
from duly.model.rows import FINISHED, STATES, Count, Row, SearchHit, State
from duly.runtime.procedures import Procedure, Request, read

_PAGE: Final = 200
_FEW: Final = 3000
"""If a tag has fewer jobs than this, they are all read at once, and sorted here."""
_PROBE: Final = 2 * BUDGET
_RARITY: Final = 10  # a task that has more than one job in this many is found sooner in the lanes
_MOST_LINES_MERGED: Final = 200
_BYTES_PER_STEP: Final = 4 * 2**20


def iter_rows(client: StoreClient, **filters: Unpack[JobFilters]) -> Iterator[Row]:
    """Check the filters now, and return an iterator that reads the jobs which fit them, a page at a time.

    Finished jobs come first: jobs move toward those states, so one that moves is seldom met twice.
    """
    search = JobSearch(Filters.of(filters), STATES[::-1])

    def rows() -> Iterator[Row]:
        client.run(search.begin())
        while search.cursor:
            yield from client.run(search.take(_PAGE))

    return rows()


class JobSearch:
    """A search that goes through `states` in turn. Call `begin`, and then `take` until `cursor` is None.

    `total` is how many jobs fit, if that is cheap to know, and `at_most` is a bound on that number. `stored` is the
    number of all jobs in the store, and `bytes` the size of the notes read so far.
    """

    def __init__(self, filters: Filters, states: Sequence[State], newest_first: bool = False) -> None:
        self._filters = filters
        self._states = states
        self._newest_first = newest_first
        self._counts: list[Count] = []
        self._tagged: list[SearchHit] = []
        self._states_read: set[State] = set()  # those of which `_tagged` has every job that fits
        self._lane_merge: LaneMerge | None = None
        self.cursor: Cursor | None = None
        self.total: int | None = None
        self.at_most = self.bytes = self.stored = 0

    def begin(self, after: Cursor | None = None) -> Procedure[None]:
        """Count the jobs that may fit, and put the cursor at the start, or at `after`."""
        filters = self._filters
        reads = Counts([filters.store_filter.queue] if filters.store_filter.queue else None), Counts([ALL_QUEUES])
        self._counts, totals = (yield Request(reads=reads)).reads
        self.stored = sum(count.jobs for count in totals)
        self.at_most = sum(each.jobs for each in self._counts if each.state in self._states and filters.may_fit(each))
        if not self.at_most:
            self.total = 0
        elif filters.error:
            counters = yield from read(RecordsByKey([dead_groups.GROUP + filters.error]))
            self.at_most = sum(counter.count for counter in counters)
            self.total = self.at_most if filters.store_filter == SearchFilter() else None
        elif filters.tag:
            hits = yield from read(SearchTag(*filters.tag, filters.state, filters.store_filter, _FEW, _PROBE))
            self._tagged, reached = found_in(hits, _FEW)
            if reached is None:
                self._states_read = set(STATES)
        else:
            self.total = self.at_most
        of_task = sum(count.jobs for count in totals if count.task == filters.store_filter.task)
        is_rare = 0 < of_task <= min(RARE, self.stored // _RARITY)
        if is_rare and self.at_most and not (filters.error or self._states_read):
            yield from self._read_rare_task()
        if self._states_read.issuperset(self._states):
            self.total = self.at_most = sum(hit.state in self._states for hit in self._tagged)
        first = self._states.index(after.state) if after else 0
        self._start_at(first)
        if after and self.cursor and self.cursor.state == after.state:
            self.cursor = after

    def take(self, limit: int) -> Procedure[list[Row]]:
        """Return up to `limit` more jobs. It may return none, although more are to come."""
        cursor = self.cursor
        assert cursor is not None
        if not cursor.id and self._lane_merge is None:
            self.cursor = cursor = Cursor(cursor.state, (yield from self._order_for(cursor.state)))
        hits, reached = yield from self._following(cursor, limit + 1)  # one more shows whether these are the last
        taken, size = [], 0
        for hit in hits[:limit]:
            if size < _BYTES_PER_STEP:
                taken.append(hit)
                size += hit.size
        self.bytes += size
        rows = yield from self.still_fitting([hit.id for hit in taken], [cursor.state])
        if len(taken) < len(hits):
            self.cursor = cursor.moved_to(taken[-1])
        elif reached:
            self.cursor = cursor.moved_to(reached)
        else:
            self._start_at(self._states.index(cursor.state) + 1)
        return rows

    def still_fitting(self, ids: list[str], states: Sequence[State]) -> Procedure[list[Row]]:
        """Read these jobs, and return those that are still in one of `states` and in the dead group sought."""
        found = {row.id: row for row in (yield from read(JobsById(ids)))} if ids else {}
        rows = [row for id in ids if (row := found.get(id)) and row.state in states]
        if key := self._filters.error:  # a dead group is listed by its records, so the store has filtered nothing
            rows = [row for row in rows if _fits(row, self._filters.store_filter)]
            rows = [row for row in rows if dead_groups.group_key(decode_notes(row.notes)) in ("", key)]
        return rows

    def _read_rare_task(self) -> Procedure[None]:
        """Read the index of the task. It is used for those states of which the counts show it to have every job."""
        state, wanted = self._filters.state, self._filters.store_filter
        filters = dict.fromkeys((SearchFilter(task=wanted.task), wanted))
        searches = [SearchTag("task", wanted.task, state, each, _PROBE, _PROBE) for each in filters]
        totals, *found = (yield Request(reads=[Counts([ALL_QUEUES]), *searches])).reads
        indexed = Counter(hit.state for hit in found[0] if hit.fits)
        stored = by_state(totals, task=wanted.task)
        self._states_read = {each for each in STATES if indexed[each] == stored[each] or state not in (None, each)}
        self._tagged = [hit for hit in found[-1] if hit.fits]

    def _start_at(self, index: int) -> None:
        """Put the cursor at the first state from `index` on that may have a job which fits."""
        present = {count.state for count in self._counts if self._filters.may_fit(count)} - self._states_read
        present.update(hit.state for hit in self._tagged if hit.state in self._states_read)
        self.cursor = next((Cursor(state) for state in self._states[index:] if state in present), None)
        self._lane_merge = None

    def _order_for(self, state: State) -> Procedure[Order]:
        """Choose the order in which it is cheapest to go through a state."""
        if self._filters.error:
            return "position"
        if state == "held" and state not in self._states_read:
            # Lines have no order among themselves, and those of a busy tag may lie behind a million other jobs.
            is_common = sum(hit.state == "held" for hit in self._tagged) > _FEW // 10
            return "id" if is_common else "place"
        if state == "scheduled" and state not in self._states_read:
            lines = yield from read(Places(state, "", _MOST_LINES_MERGED))
            return "place" if len(lines) == _MOST_LINES_MERGED else "position"
        return "place" if state in ("held", "running") else "position"

    def _following(self, cursor: Cursor, limit: int) -> Procedure[Found]:
        """Return the next hits after `cursor`, from whichever index suits the filters."""
        filters, state = self._filters, cursor.state
        reverse = self._newest_first and state in FINISHED
        if filters.error:
            last = cursor.id and dead_groups.record_key(filters.error, cursor.position, cursor.id)
            records = yield from read(RecordsByPrefix(dead_groups.job_prefix(filters.error), limit, last, reverse))
            return found_in([dead_groups.hit_of(record.key) for record in records], limit)
        if state in self._states_read:
            key, start = cursor.key, cursor.key(cursor)
            hits = sorted([hit for hit in self._tagged if hit.state == state], key=key, reverse=reverse)
            later = [hit for hit in hits if not cursor.id or (key(hit) < start if reverse else key(hit) > start)]
            return later, None
        if cursor.order == "id" and filters.tag:
            search = SearchTag(*filters.tag, state, filters.store_filter, limit, BUDGET, cursor.id)
            return found_in((yield from read(search)), limit)
        if cursor.order == "place":
            after = cursor.key(cursor) if cursor.id else None
            return found_in((yield from read(SearchState(state, filters.store_filter, limit, BUDGET, after))), limit)
        if self._lane_merge is None:
            self._lane_merge = LaneMerge((yield from self._lanes(state)), filters.store_filter, reverse)
        return (yield from self._lane_merge.following(cursor, limit))

    def _lanes(self, state: State) -> Procedure[dict[str, int]]:
        """Return the places that may hold a job which fits, and about how many jobs each holds."""
        if state == "scheduled":
            return dict.fromkeys((yield from places(state)), 1)
        counts = [count for count in self._counts if count.state == state]
        sizes: Counter[str] = Counter()
        for count in counts:
            sizes[count.queue] += count.jobs
        return {count.queue: sizes[count.queue] for count in counts if self._filters.may_fit(count)}


def _fits(row: Row, store_filter: SearchFilter) -> bool:
    return all(getattr(store_filter, name) in ("", getattr(row, name)) for name in store_filter.__struct_fields__)
