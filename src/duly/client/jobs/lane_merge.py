"""Searches many lanes in one order, as if they were one lane."""

from collections.abc import Mapping
from typing import Final, TypeAlias

from msgspec import Struct

from duly.client.jobs.filters import Cursor
from duly.model.reads import SearchFilter, SearchLane
from duly.model.rows import SearchHit
from duly.runtime.procedures import Procedure, Request

BUDGET: Final = 4000
"""How many jobs one exchange may look at. On Redis, everyone else waits meanwhile."""

Found: TypeAlias = tuple[list[SearchHit], SearchHit | None]
"""The jobs that fit, in order, and how far the search has looked. That is None if it has reached the end."""

_LEAST_BUDGET: Final = 16


def found_in(hits: list[SearchHit], limit: int) -> Found:
    """Interpret the store's answer to a search for `limit` hits."""
    has_more = len(hits) == limit or (hits and hits[-1].last)
    return [hit for hit in hits if hit.fits], hits[-1] if has_more else None


class _Lane(Struct):
    """About how many jobs a lane holds, and the last one that the merge has read."""

    size: int
    reached: SearchHit | None = None


class LaneMerge:
    """A merge of sorted lanes. It reads a little of each, and then more of those that could hold the next jobs.

    `sizes` has about how many jobs each lane holds, by its place. A larger lane gets a larger share of each read.
    """

    def __init__(self, sizes: Mapping[str, int], store_filter: SearchFilter, reverse: bool) -> None:
        self._lanes = {place: _Lane(size) for place, size in sizes.items()}
        self._store_filter = store_filter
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
            yield from self._read(behind, cursor, limit)
        ends = [lane.reached for lane in self._lanes.values() if lane.reached]
        if not ends:
            return self._hits, None
        reached = (max if self._reverse else min)(ends, key=_key)
        return [hit for hit in self._hits if not self._precedes(reached, hit)], reached

    def _read(self, lanes: dict[str, _Lane], cursor: Cursor, limit: int) -> Procedure[None]:
        whole = sum(lane.size for lane in lanes.values())
        reads = []
        for place, lane in lanes.items():
            after = _key(lane.reached or cursor) if lane.reached or cursor.id else None
            wanted = min(limit, 2 * limit * lane.size // whole + 2)
            budget = max(BUDGET * lane.size // whole, _LEAST_BUDGET)
            reads.append(SearchLane(cursor.state, place, self._store_filter, wanted, budget, after, self._reverse))
        for read, hits in zip(reads, (yield Request(reads=reads)).reads, strict=True):
            fitting, reached = found_in(hits, read.limit)
            self._hits += fitting
            lanes[read.place].reached = reached
            if reached is None:
                del self._lanes[read.place]
        self._hits.sort(key=_key, reverse=self._reverse)

    def _precedes(self, one: SearchHit | Cursor, other: SearchHit) -> bool:
        return _key(one) > _key(other) if self._reverse else _key(one) < _key(other)


def _key(at: SearchHit | Cursor) -> tuple[int, str]:
    return at.position, at.id
