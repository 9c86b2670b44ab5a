"""The history of each queue's and each task's throughput, failures and times, kept in the store.

Each worker adds up its outcomes in memory, and every few seconds adds the sums to records that all workers share.

Read `charts.py` first, for the queues. `totals.py` keeps the running totals for Prometheus, `failing.py` lists the
tasks that are failing now, and `shared_records.py` makes these files' writes safe among many workers. For the tasks'
figures, read `task_records.py` and then `tasks.py`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from duly.client import checks
from duly.client.core import Core
from duly.features.history.point import Point
from duly.features.history.task_stats import AttemptCounts, Percentiles, Slowdown, TaskHistory, TaskStats
from duly.model.rows import FINISHED, Row
from duly.runtime.procedures import Procedure

if TYPE_CHECKING:
    from duly.features.history.charts import Chart
    from duly.features.history.tasks import TaskTable
    from duly.model.stats import StatsByMinute
    from duly.worker.completion.stats import SharedStatsBuffer

__all__ = ["AttemptCounts", "History", "Percentiles", "Point", "Slowdown", "TaskHistory", "TaskStats"]

Span: TypeAlias = Literal["hour", "day"]


class History:
    """`app.history`: the last hour and the last day of each queue and each task. It lags by a few seconds."""

    def __init__(self, core: Core) -> None:
        self._core = core
        core.ports.store_stats = self._store_stats
        core.ports.count_cancelled = self._count_cancelled
        self._cancellations: SharedStatsBuffer | None = None

    def series(self, span: Span = "hour", queue: str | None = None) -> list[Point]:
        """Return every point of one queue, or of all together, oldest first. The last is still filling.

        An hour has 60 points, and a day 48.
        """
        queue = None if queue is None else checks.name("queue", queue)
        return self._read_chart(span).series(queue)

    def by_queue(self, span: Span = "hour") -> dict[str, list[Point]]:
        """Return the series of each queue in which something has ended during the span, in order of name."""
        return self._read_chart(span).by_queue()

    def tasks(self, span: Span = "hour") -> list[TaskStats]:
        """Return the figures of each task of which something has ended during the span, in order of name."""
        return [each.total() for each in self._read_tasks(span).tasks()]

    def task(self, name: str, span: Span = "hour") -> TaskHistory:
        """Return one task's figures, with its slowest and its failed jobs. An hour has 12 points, and a day 24."""
        name = checks.name("a task's name", name)
        return self._read_tasks(span)[name].history()

    def recent_attempts(self) -> dict[str, AttemptCounts]:
        """Return how each task's attempts ended in the last 10 to 15 minutes. It costs far less than `tasks`."""
        from duly.features.history.tasks import read_recent_attempts

        return self._core.client.run(read_recent_attempts(self._core.client.clock()))

    def close(self) -> None:
        """Store the cancellations that this process has yet to report. `app.close()` calls it."""
        if self._cancellations:
            self._cancellations.write()

    def _read_chart(self, span: Span) -> "Chart":
        from duly.features.history.charts import read_chart

        return self._core.client.run(read_chart(span, self._core.client.clock()))

    def _read_tasks(self, span: Span) -> "TaskTable":
        from duly.features.history.tasks import read_tasks

        return self._core.client.run(read_tasks(span, self._core.client.clock()))

    def _count_cancelled(self, jobs: Sequence[Row]) -> None:
        from duly.worker.completion.stats import SharedStatsBuffer

        if waiting := [job for job in jobs if job.state not in FINISHED]:
            self._cancellations = self._cancellations or SharedStatsBuffer(self._core)
            self._cancellations.note(waiting, "cancel")

    def _store_stats(self, stats: "StatsByMinute") -> Procedure[None]:
        from duly.features.history import charts, failing, shared_records, task_records, totals

        now = self._core.client.clock()
        yield from shared_records.commit([*charts.edits(stats, now), totals.edit(stats, now), failing.edit(stats, now)])
        yield from task_records.store(stats, now)
