"""Applies the filters that a store cannot: it scans the jobs of a search, and keeps those with some text or age."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Final

from msgspec import Struct

from duly.client.search.text_matcher import TextMatcher
from duly.model.reads import Scan, ScannedJobs, Search
from duly.model.rows import Row, SearchHit, State
from duly.runtime.procedures import Procedure, Request

_BYTES_PER_JOB: Final = 512  # of a search's budget: a scan among larger jobs looks at fewer
_JOBS_RULED_OUT_TOGETHER: Final = 32


class ScanFilter(Struct, frozen=True):
    """The text that a job must have, if any, and the range of its id. An id begins with its job's time of creation."""

    text: TextMatcher | None
    since: str
    until: str

    def fits(self, row: Row) -> bool:
        """Return whether a job fits. With `text`, the row must have its body."""
        if not self.since <= row.id < self.until:
            return False
        return self.text is None or self.text.matches(row.id, row.label, row.notes, row.body or b"")

    def hits_in(self, jobs: ScannedJobs, state: State) -> Iterator[SearchHit]:
        """Yield a hit for each job that fits. Its `size` includes the body."""
        text, ids, labels, data = self.text, jobs.ids, jobs.labels, jobs.data
        offsets = list(accumulate(jobs.sizes, initial=0))

        def may_match(first: int, stop: int) -> bool:
            stored = data[offsets[2 * first] : offsets[2 * stop]]
            return text is None or text.may_match(ids[first:stop], labels[first:stop], stored)

        for first in range(0, len(ids), _JOBS_RULED_OUT_TOGETHER):
            stop = min(first + _JOBS_RULED_OUT_TOGETHER, len(ids))
            in_range = [index for index in range(first, stop) if self.since <= ids[index] < self.until]
            for index in in_range if in_range and may_match(first, stop) else ():
                start, middle, end = offsets[2 * index : 2 * index + 3]
                if text is None or (
                    may_match(index, index + 1)
                    and text.matches(ids[index], labels[index], data[start:middle], data[middle:end])
                ):
                    yield SearchHit(state, jobs.places[index], jobs.positions[index], ids[index], end - start)


def find(searches: Sequence[Search], scan_filter: ScanFilter | None) -> Procedure[list[list[SearchHit]]]:
    """Answer searches as a store does, but with `scan_filter` applied too."""
    if scan_filter is None:
        return (yield Request(reads=searches)).reads
    answers = (yield Request(reads=[Scan(search, search.budget * _BYTES_PER_JOB) for search in searches])).reads
    found = []
    for search, [jobs] in zip(searches, answers, strict=True):
        assert search.state is not None
        hits = list(islice(scan_filter.hits_in(jobs, search.state), search.limit))
        if (last := jobs.last) and len(hits) < search.limit:
            hits.append(SearchHit(last.state, last.place, last.position, last.id, 0, fits=False, last=True))
        found.append(hits)
    return found
