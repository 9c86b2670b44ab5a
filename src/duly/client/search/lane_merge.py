"""Searches many lanes in one order, as if they were one lane."""

from collections.abc import Mapping
from typing import Final, TypeAlias

from msgspec import Struct

from duly.client.search.filters import Cursor, Filters
from duly.client.search.scans import find
from duly.model.reads import SearchLane
from duly.model.rows import SearchHit
from duly.runtime.procedures import Procedure

BUDGET: Final = 4000
"""How many jobs one exchange may look at. On Redis, everyone else waits meanwhile."""

Found: TypeAlias = tuple[list[SearchHit], SearchHit | None]
"""The jobs that fit, in order, and how far the search has looked. That is None if it has reached the end."""

_LEAST_BUDGET: Final = 16
_LEAST_LATER_BUDGET: Final = 256  # for a lane that has been read before; each read has a cost of its own


def found_in(hits: list[SearchHit], limit: int) -> Found:
    """Interpret the store's answer to a search for `limit` hits."""
    has_more = len(hits) == limit or (hits and hits[-1].last)
    return [hit for hit in hits if hit.fits], hits[-1] if has_more else None


class _Lane(Struct):
    """About how many jobs a lane holds, and the jobs after which the merge's last read of it began and ended."""

    size: int
    began: SearchHit | None = None
    reached: SearchHit | None = None


class LaneMerge:
    """A merge of sorted lanes. It reads a little of each, and then more of those that could hold the next jobs.

    `sizes` has about how many jobs each lane holds, by its place. A larger lane gets a larger share of each read.
    """

    def __init__(self, sizes: Mapping[str, int], filters: Filters, reverse: bool) -> None:
        self._lanes = {place: _Lane(size) for place, size in sizes.items()}
        self._filters = filters
        self._reverse = reverse
        self._hits: list[SearchHit] = []

    def following(self, cursor: Cursor, limit: int) -> Procedure[Found]:
        """Return the next hits after `cursor`, of which the caller wants `limit`."""
        if cursor.id:
            self._hits = [hit for hit in self._hits if self._precedes(cursor, hit)]
        bound = self._hits[limit - 1] if len(self._hits) >= limit else None
        behind = {
            place: lane
            for place, lane in self._lanes.items()
            if not (bound and lane.reached) or self._precedes(lane.reached, bound)
        }
        if behind:
            yield from self._read(self._due(behind), cursor, limit)
        ends = [lane.reached for lane in self._lanes.values() if lane.reached]
        if not ends:
            return self._hits, None
        reached = (max if self._reverse else min)(ends, key=_key)
        return [hit for hit in self._hits if not self._precedes(reached, hit)], reached

    def _due(self, lanes: dict[str, _Lane]) -> dict[str, _Lane]:
        """Put first the lanes that are furthest behind, and leave out those that are two reads ahead of them.

        What is read ahead is lost when a page ends, so a lane of old jobs must not use the budget while it waits.
        """
        ends = {place: lane.reached for place, lane in lanes.items() if lane.reached}
        if len(ends) < len(lanes):
            return lanes
        places = sorted(ends, key=lambda place: _key(ends[place]), reverse=self._reverse)
        front = ends[places[0]]
        return {
            place: lane for place in places if not (lane := lanes[place]).began or self._precedes(lane.began, front)
        }

    def _read(self, lanes: dict[str, _Lane], cursor: Cursor, limit: int) -> Procedure[None]:
        whole, left = sum(lane.size for lane in lanes.values()), BUDGET
        reads = []
        for place, lane in lanes.items():
            if lane.reached and left <= 0:
                break
            after = _key(lane.reached or cursor) if lane.reached or cursor.id else None
            wanted = min(limit, 2 * limit * lane.size // whole + 2)
            budget = max(BUDGET * lane.size // whole, min(_LEAST_LATER_BUDGET, left) if lane.reached else _LEAST_BUDGET)
            left -= budget
            reads.append(
                SearchLane(cursor.state, place, self._filters.store_filter, wanted, budget, after, self._reverse)
            )
        for read, hits in zip(reads, (yield from find(reads, self._filters.scan_filter)), strict=True):
            fitting, reached = found_in(hits, read.limit)
            self._hits += fitting
            lane = lanes[read.place]
            lane.began, lane.reached = lane.reached, reached
            if reached is None:
                del self._lanes[read.place]
        self._hits.sort(key=_key, reverse=self._reverse)

    def _precedes(self, one: SearchHit | Cursor, other: SearchHit) -> bool:
        return _key(one) > _key(other) if self._reverse else _key(one) < _key(other)


def _key(at: SearchHit | Cursor) -> tuple[int, str]:
    return at.position, at.id
