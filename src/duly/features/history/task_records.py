"""Stores and reads the cells of all tasks. Each point of a span is one record, with a cell for each task.

Those records are too large for hundreds of workers to rewrite every few seconds. So a worker stores its cells in a new
*pending* record, which conflicts with no other. Once there are enough of them, one worker *compacts* them: it adds
them to the points and deletes them, in one change. A reader takes both kinds of record at one instant.
"""

import os
from collections import defaultdict
from typing import Final

from msgspec import Struct, msgpack

from duly.features.history.shared_records import OTHER, PREFIX
from duly.features.history.task_cells import Cell, decode_cells
from duly.model.clock import SECOND, after
from duly.model.reads import RecordsByKey, RecordsByPrefix
from duly.model.stats import RunStats, StatsByMinute
from duly.model.writes import ABSENT, Add, Delete, Put, Write
from duly.runtime.procedures import Procedure, Request, read, write

MOST_TASKS: Final = 2000
COMPACT_AFTER: Final = 2000  # cells
_CELLS_PER_RECORD: Final = 30  # what a pending record counts for apart from its cells, which limits their number too
_MOST_PENDING: Final = 1000
_PENDING: Final = PREFIX + "tasks:pending:"
_WRITTEN: Final = PREFIX + "tasks:written"
_DAY: Final = 24 * 3600


class Layout(Struct, frozen=True):
    """How a span is divided: into so many `points`, of so many `seconds` each."""

    name: str
    seconds: int
    points: int

    def start_of(self, second: int) -> int:
        return second - second % self.seconds

    def starts(self, now: int) -> range:
        """Return the second at which each point starts, as of the instant `now`."""
        end = self.start_of(now // SECOND) + self.seconds
        return range(end - self.points * self.seconds, end, self.seconds)

    def key(self, start: int) -> str:
        return f"{PREFIX}tasks:{self.name}:{start}"


LAYOUTS: Final = {each.name: each for each in (Layout("hour", 300, 12), Layout("day", 3600, 24))}


def read_cells(layout: Layout, starts: range) -> Procedure[dict[str, list[Cell]]]:
    """Return each task's cells in these points, in order of time. A point may have several."""
    reads = RecordsByKey([layout.key(start) for start in starts]), RecordsByPrefix(_PENDING, _MOST_PENDING)
    points, pending = (yield Request(reads=reads)).reads
    by_task = defaultdict(list)
    for record in points + pending:
        for cell in decode_cells(record.value):
            if starts.start <= cell.at < starts.stop:
                by_task[cell.task].append(cell)
    for cells in by_task.values():
        cells.sort(key=lambda cell: cell.at)
    return dict(by_task)


def store(stats_by_minute: StatsByMinute, now: int) -> Procedure[None]:
    """Store these sums as a pending record, and compact if they are the ones that make it enough."""
    cells = [
        Cell.of(task, minute // SECOND, stats)
        for (minute, _, task), stats in stats_by_minute.items()
        if stats.ran.counts or any(stats.attempts())
    ]
    if not cells:
        return
    size = len(cells) + _CELLS_PER_RECORD
    put = Put(f"{_PENDING}{now:013x}{os.urandom(6).hex()}", msgpack.encode(cells), expires=after(_DAY))
    answer = yield Request([put, Add(_WRITTEN, size, expires=after(_DAY))], [RecordsByKey([_WRITTEN])])
    if any(written.count % COMPACT_AFTER < size for written in answer.reads[0]):
        yield from compact(now)


def compact(now: int) -> Procedure[None]:
    """Move the pending cells to their points. If another worker gets in ahead, what it left waits for the next time."""
    pending = yield from read(RecordsByPrefix(_PENDING, _MOST_PENDING))
    if not pending:
        return
    new = _by_point([cell for record in pending for cell in decode_cells(record.value)], now)
    keys = [layout.key(start) for layout, start in new]
    found = {record.key: record for record in (yield from read(RecordsByKey(keys)))}
    writes: list[Write] = [Delete(record.key, record.stamp) for record in pending]
    for key, ((layout, start), stats_by_task) in zip(keys, new.items(), strict=True):
        stored, stamp = (found[key].value, found[key].stamp) if key in found else (b"", ABSENT)
        expires = after(start + layout.points * layout.seconds - now / SECOND)
        writes.append(Put(key, _added(stats_by_task, start, stored), stamp, expires))
    yield from write(tuple(writes))


def _by_point(cells: list[Cell], now: int) -> dict[tuple[Layout, int], dict[str, list[RunStats]]]:
    """Group cells by point and task. Points that have left their span are left out."""
    points: dict[tuple[Layout, int], dict[str, list[RunStats]]] = defaultdict(lambda: defaultdict(list))
    oldest = [(layout, layout.starts(now).start) for layout in LAYOUTS.values()]
    for cell in cells:
        stats = cell.stats()
        for layout, start in oldest:
            if cell.at >= start:
                points[layout, layout.start_of(cell.at)][cell.task].append(stats)
    return points


def _added(stats_by_task: dict[str, list[RunStats]], start: int, stored: bytes) -> bytes:
    cells = {cell.task: cell for cell in decode_cells(stored)}
    for task, new in stats_by_task.items():
        name = task if task in cells or len(cells) - (OTHER in cells) < MOST_TASKS else OTHER
        old = [cells[name].stats()] if name in cells else []
        cells[name] = Cell.of(name, start, RunStats.sum(old + new))
    return msgpack.encode(list(cells.values()))
