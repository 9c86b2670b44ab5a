"""Works out each task's figures from its stored cells."""

from collections import defaultdict
from functools import cached_property
from typing import Final

from duly.client import checks
from duly.features.history.shared_records import OTHER
from duly.features.history.slowdowns import find_slowdown
from duly.features.history.task_cells import Cell, sum_durations
from duly.features.history.task_records import LAYOUTS, Layout, read_cells
from duly.features.history.task_stats import AttemptCounts, Percentiles, Slowdown, TaskHistory, TaskStats
from duly.model.clock import SECOND, to_datetime
from duly.model.stats import Durations
from duly.runtime.procedures import Procedure

_RECENT_POINTS: Final = 3
_MOST_JOBS: Final = 10


class TaskSpan:
    """One task's hour or day. Each figure is worked out when it is first used, so sorting by one costs little."""

    def __init__(self, task: str, cells: list[Cell], layout: Layout, now: int) -> None:
        self.task = task
        self._cells = cells
        self._layout = layout
        self._now = now

    @cached_property
    def attempts(self) -> AttemptCounts:
        return _attempts(self._cells)

    @cached_property
    def wait(self) -> Percentiles | None:
        return _percentiles(sum_durations(cell.waited for cell in self._cells))

    @cached_property
    def run(self) -> Percentiles | None:
        return _percentiles(sum_durations(cell.ran for cell in self._cells))

    @cached_property
    def slowdown(self) -> Slowdown | None:
        return find_slowdown(self._cells, self._layout)

    def total(self) -> TaskStats:
        start = self._layout.starts(self._now).start
        return self._stats(start, self._now / SECOND - start, self.slowdown)

    def run_series(self, percent: int) -> list[float | None]:
        """Return one percentile of the running time for each point."""
        points = (sum_durations(cell.ran for cell in cells) for cells in self._by_point().values())
        return [durations.percentile(percent) if durations.counts else None for durations in points]

    def history(self) -> TaskHistory:
        points = [
            TaskSpan(self.task, cells, self._layout, self._now)._stats(
                start, min(self._layout.seconds, self._now / SECOND - start)
            )
            for start, cells in self._by_point().items()
        ]
        examples = [cell.examples() for cell in self._cells]
        slowest: dict[str, float] = {}
        for ran, id in sorted((each for slow, _ in examples for each in slow), reverse=True):
            if len(slowest) < _MOST_JOBS:
                slowest.setdefault(id, ran / SECOND)
        failed = dict.fromkeys(id for _, ids in reversed(examples) for id in reversed(ids))
        return TaskHistory(self.total(), points, slowest, list(failed)[:_MOST_JOBS])

    def _stats(self, start: int, seconds: float, slowdown: Slowdown | None = None) -> TaskStats:
        ended, at = self.attempts, to_datetime(start * SECOND)
        return TaskStats(ended.done, ended.failed, ended.dead, self.task, at, seconds, self.wait, self.run, slowdown)

    def _by_point(self) -> dict[int, list[Cell]]:
        by_start = defaultdict(list)
        for cell in self._cells:
            by_start[self._layout.start_of(cell.at)].append(cell)
        return {start: by_start[start] for start in self._layout.starts(self._now)}


class TaskTable:
    """The hour or day of all tasks, as read from the store."""

    def __init__(self, cells: dict[str, list[Cell]], layout: Layout, now: int) -> None:
        self._cells = cells
        self._layout = layout
        self._now = now

    def __getitem__(self, task: str) -> TaskSpan:
        return TaskSpan(task, self._cells.get(task, []), self._layout, self._now)

    def tasks(self) -> list[TaskSpan]:
        """Return the tasks of which something has ended, in order of name."""
        return [self[task] for task in sorted(self._cells) if task != OTHER]

    @property
    def left_out(self) -> int:
        """How many attempts count under no task, because their point was full."""
        return self[OTHER].attempts.attempts


def read_tasks(span: str, now: int) -> Procedure[TaskTable]:
    layout = LAYOUTS[checks.choice("span", span, tuple(LAYOUTS))]
    return TaskTable((yield from read_cells(layout, layout.starts(now))), layout, now)


def read_recent_attempts(now: int) -> Procedure[dict[str, AttemptCounts]]:
    """Return how each task's attempts ended in the last 10 to 15 minutes. It makes one request."""
    layout = LAYOUTS["hour"]
    by_task = yield from read_cells(layout, layout.starts(now)[-_RECENT_POINTS:])
    found = {task: _attempts(by_task[task]) for task in sorted(by_task) if task != OTHER}
    return {task: ended for task, ended in found.items() if ended.attempts}


def _attempts(cells: list[Cell]) -> AttemptCounts:
    done = failed = dead = 0
    for cell in cells:
        done += cell.done
        failed += cell.failed
        dead += cell.dead
    return AttemptCounts(done, failed, dead)


def _percentiles(durations: Durations) -> Percentiles | None:
    return Percentiles(*map(durations.percentile, (50, 95, 99))) if durations.counts else None
