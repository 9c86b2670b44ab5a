"""The stored time series. Each point is one record with a cell for each queue, and expires once it leaves its span."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from operator import add
from typing import Final, TypeAlias

from msgspec import json

from duly.client import checks
from duly.features.history.point import Point
from duly.features.history.shared_records import OTHER, PREFIX, Edit, decoded
from duly.model.clock import SECOND, after, to_datetime
from duly.model.reads import RecordsByKey
from duly.model.stats import RunStats, StatsByMinute
from duly.runtime.procedures import Procedure, read

MOST_QUEUES: Final = 1000
_SPANS: Final = {"hour": (60, 60), "day": (1800, 48)}  # seconds in a point, and the number of points

Cell: TypeAlias = tuple[int, int, int, int, int, int]
"""Counts of done, failed, dead and timed runs; then the microseconds that the timed runs waited, and ran."""
_EMPTY: Final[Cell] = (0, 0, 0, 0, 0, 0)
_CELLS: Final = json.Decoder(dict[str, Cell])


class Chart:
    """All the points of one span, as read from the store."""

    def __init__(self, seconds: int, columns: list[tuple[datetime, dict[str, Cell]]]) -> None:
        self._seconds = seconds
        self._columns = columns

    def series(self, queue: str | None) -> list[Point]:
        if queue is None:
            return [self._point(at, _sum(cells.values())) for at, cells in self._columns]
        return [self._point(at, cells.get(queue, _EMPTY)) for at, cells in self._columns]

    def by_queue(self) -> dict[str, list[Point]]:
        queues = set[str]().union(*(cells for _, cells in self._columns)) - {OTHER}
        return {queue: self.series(queue) for queue in sorted(queues)}

    def _point(self, at: datetime, cell: Cell) -> Point:
        done, failed, dead, runs, waited, ran = cell
        if not runs:
            return Point(at, self._seconds, done, failed, dead)
        return Point(at, self._seconds, done, failed, dead, waited / runs / SECOND, ran / runs / SECOND)


def read_chart(span: str, now: int) -> Procedure[Chart]:
    seconds, points = _SPANS[checks.choice("span", span, tuple(_SPANS))]
    last = now // SECOND // seconds * seconds
    starts = {_key(span, start): start for start in range(last - (points - 1) * seconds, last + 1, seconds)}
    found = {record.key: decoded(_CELLS, record.value) for record in (yield from read(RecordsByKey(list(starts))))}
    return Chart(seconds, [(to_datetime(start * SECOND), found.get(key, {})) for key, start in starts.items()])


def edits(stats_by_minute: StatsByMinute, now: int) -> Iterator[Edit]:
    """Yield the edits that add these sums to the points of each span."""
    for span, (seconds, points) in _SPANS.items():
        columns = defaultdict(list)
        for (minute, queue, _), stats in stats_by_minute.items():
            columns[minute // SECOND // seconds * seconds].append((queue, _cell(stats)))
        for start, cells in columns.items():
            if (left := start + points * seconds - now / SECOND) > 0:
                yield Edit(_key(span, start), after(left), partial(_added, cells))


def _added(new: list[tuple[str, Cell]], stored: bytes) -> bytes:
    cells = decoded(_CELLS, stored)
    for queue, cell in new:
        name = queue if queue in cells or len(cells) < MOST_QUEUES else OTHER
        cells[name] = tuple(map(add, cells.get(name, _EMPTY), cell))
    return json.encode(cells)


def _cell(stats: RunStats) -> Cell:
    return *stats.attempts(), sum(stats.ran.counts), stats.waited.total, stats.ran.total


def _sum(cells: Iterable[Cell]) -> Cell:
    return tuple(map(sum, zip(_EMPTY, *cells, strict=True)))  # type: ignore[return-value]


def _key(span: str, start: int) -> str:
    return f"{PREFIX}{span}:{start}"
