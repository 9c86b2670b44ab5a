"""Finds the jobs that fit some filters, in steps whose work is bounded however many jobs are stored."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final, Unpack

from msgspec.structs import replace

from duly.client.jobs import dead_groups
from duly.client.jobs.queries import by_state, places
from duly.client.search.filters import Cursor, Filters, JobFilters, Order
from duly.client.search.lane_merge import BUDGET, Found, LaneMerge, found_in
from duly.client.search.scans import find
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
    Search,
    SearchFilter,
    SearchState,
    SearchTag,
)
from duly.model.rows import FINISHED, STATES, Count, Row, SearchHit, State
from duly.runtime.procedures import Procedure, Request, read

_PAGE: Final = 200
_FEW: Final = 3000
"""If a tag, or a state that must be scanned, has fewer jobs than this, they are all read at once, and sorted here."""
_PROBE: Final = 2 * BUDGET
_RARITY: Final = 10  # a task that has more than one job in this many is found sooner in the lanes
_MOST_LINES_MERGED: Final = 200
_BYTES_PER_STEP: Final = 4 * 2**20


def iter_rows(client: StoreClient, **filters: Unpack[JobFilters]) -> Iterator[Row]:
    """Check the filters now, and return an iterator that reads the jobs which fit them, a page at a time.

    Finished jobs come first: jobs move toward those states, so one that moves is seldom met twice.
    """
    search = JobSearch(Filters.of(filters, client.clock), STATES[::-1])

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
        self._few_in: set[State] = set()  # the states in which a scan has few jobs to look at
        self._is_tag_rare = False
        self._scanned: dict[State, list[SearchHit]] = {}  # all that fit in such a state
        self._lane_merges: dict[State, LaneMerge] = {}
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
        elif filters.scan_filter:
            self._few_in = yield from self._states_with_few(totals)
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
        if is_rare and self.at_most and not (filters.error or filters.scan_filter or self._states_read):
            yield from self._read_rare_task()
        if self._states_read.issuperset(self._states):
            self.total = self.at_most = sum(hit.state in self._states for hit in self._tagged)
        first = self._states.index(after.state) if after else 0
        self._start_at(first)
        if after and self.cursor and self.cursor.state == after.state:
            self.cursor = after

    def take(self, limit: int) -> Procedure[list[Row]]:
        """Return up to `limit` more jobs. It may return none, although more are to come."""
        assert self.cursor is not None
        self.cursor = cursor = yield from self.with_order(self.cursor)
        hits, reached = yield from self.following(cursor, limit + 1)  # one more shows whether these are the last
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
        """Read these jobs, and return those that are still in one of `states` and fit the filters."""
        scan_filter = self._filters.scan_filter
        has_text = scan_filter is not None and scan_filter.text is not None
        found = {row.id: row for row in (yield from read(JobsById(ids, bodies=has_text)))} if ids else {}
        rows = [row for id in ids if (row := found.get(id)) and row.state in states]
        if scan_filter:
            rows = [replace(row, body=None) for row in rows if scan_filter.fits(row)]
            if key := self._filters.error:
                rows = [row for row in rows if dead_groups.group_key(decode_notes(row.notes)) == key]
        elif key := self._filters.error:  # a dead group is listed by its records, so the store has filtered nothing
            rows = [row for row in rows if _fits(row, self._filters.store_filter)]
            rows = [row for row in rows if dead_groups.group_key(decode_notes(row.notes)) in ("", key)]
        return rows

    def with_order(self, cursor: Cursor) -> Procedure[Cursor]:
        """Return the cursor, with its order chosen if it is at the start of its state."""
        if cursor.id or cursor.state in self._lane_merges:
            return cursor
        return Cursor(cursor.state, (yield from self._order_for(cursor.state)))

    def _states_with_few(self, totals: list[Count]) -> Procedure[set[State]]:
        if tag := self._filters.tag:
            hits = yield from read(SearchTag(*tag, None, SearchFilter(), _FEW, _FEW))
            if found_in(hits, _FEW)[1] is None:
                self._is_tag_rare = True
                return set(STATES)
        return {state for state, jobs in by_state(totals).items() if jobs < _FEW}

    def _scan_whole(self, state: State, may_give_up: bool) -> Procedure[None]:
        """Scan a state that has few jobs, so that its hits can be sorted. It gives up if they prove many or large."""
        filters, found = self._filters, []
        reached: SearchHit | None = None
        while True:
            search: Search
            if filters.tag and self._is_tag_rare:
                search = SearchTag(
                    *filters.tag, state, filters.store_filter, _PROBE, _PROBE, reached.id if reached else ""
                )
            else:
                after = (reached.place, reached.position, reached.id) if reached else None
                search = SearchState(state, filters.store_filter, _PROBE, _PROBE, after)
            hits, reached = yield from self._find(search)
            found += hits
            if reached is None:
                self._scanned[state] = found
            if reached is None or may_give_up:
                return

    def _find(self, search: Search) -> Procedure[Found]:
        [hits] = yield from find([search], self._filters.scan_filter)
        return found_in(hits, search.limit)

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

    def _order_for(self, state: State) -> Procedure[Order]:
        """Choose the order in which it is cheapest to go through a state."""
        is_scan = self._filters.scan_filter is not None
        if state in self._few_in and state not in self._scanned:
            yield from self._scan_whole(state, may_give_up=True)
        if state in self._scanned:
            return "id"
        if self._filters.error:
            return "position"
        if state == "held" and state not in self._states_read and not is_scan:
            # Lines have no order among themselves, and those of a busy tag may lie behind a million other jobs.
            is_common = sum(hit.state == "held" for hit in self._tagged) > _FEW // 10
            return "id" if is_common else "place"
        if state in ("held", "scheduled") and state not in self._states_read:
            lines = yield from read(Places(state, "", _MOST_LINES_MERGED))
            return "place" if len(lines) == _MOST_LINES_MERGED else "position"
        return "place" if state in ("held", "running") else "position"

    def following(self, cursor: Cursor, limit: int) -> Procedure[Found]:
        """Return the next hits after `cursor`, from whichever index suits the filters."""
        filters, state = self._filters, cursor.state
        reverse = self._newest_first and (state in FINISHED or filters.scan_filter is not None)
        if filters.scan_filter and cursor.order == "id":
            if state not in self._scanned:
                yield from self._scan_whole(state, may_give_up=False)
            return _past(cursor, self._scanned[state], reverse), None
        if filters.error and not filters.scan_filter:
            last = cursor.id and dead_groups.record_key(filters.error, cursor.position, cursor.id)
            records = yield from read(RecordsByPrefix(dead_groups.job_prefix(filters.error), limit, last, reverse))
            return found_in([dead_groups.hit_of(record.key) for record in records], limit)
        if state in self._states_read:
            return _past(cursor, [hit for hit in self._tagged if hit.state == state], reverse), None
        if cursor.order == "id" and filters.tag:
            return (
                yield from self._find(SearchTag(*filters.tag, state, filters.store_filter, limit, BUDGET, cursor.id))
            )
        if cursor.order == "place":
            after = cursor.key(cursor) if cursor.id else None
            return (yield from self._find(SearchState(state, filters.store_filter, limit, BUDGET, after)))
        if state not in self._lane_merges:
            self._lane_merges[state] = LaneMerge((yield from self._lanes(state)), filters, reverse)
        return (yield from self._lane_merges[state].following(cursor, limit))

    def _lanes(self, state: State) -> Procedure[dict[str, int]]:
        """Return the places that may hold a job which fits, and about how many jobs each holds."""
        if state in ("held", "scheduled"):
            return dict.fromkeys((yield from places(state)), 1)
        counts = [count for count in self._counts if count.state == state]
        sizes: Counter[str] = Counter()
        for count in counts:
            sizes[count.queue] += count.jobs
        return {count.queue: sizes[count.queue] for count in counts if self._filters.may_fit(count)}


def _past(cursor: Cursor, hits: list[SearchHit], reverse: bool) -> list[SearchHit]:
    """Sort hits in the cursor's order, and return those that come after it."""
    key, start = cursor.key, cursor.key(cursor)
    hits = sorted(hits, key=key, reverse=reverse)
    return [hit for hit in hits if not cursor.id or (key(hit) < start if reverse else key(hit) > start)]


def _fits(row: Row, store_filter: SearchFilter) -> bool:
    return all(getattr(store_filter, name) in ("", getattr(row, name)) for name in store_filter.__struct_fields__)
