"""Throughput, failures and times for each queue, kept in the store, where every worker adds its own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from duly.client import checks
from duly.client.core import Core
from duly.features.history.point import Point
from duly.model.rows import FINISHED, Row
from duly.runtime.procedures import Procedure

if TYPE_CHECKING:
    from duly.model.stats import StatsByMinute
    from duly.worker.completion.stats import SharedStatsBuffer

__all__ = ["History", "Point"]

Span: TypeAlias = Literal["hour", "day"]


class History:
    """`app.history`: the last hour in minutes, and the last day in half hours. It lags by a few seconds."""

    def __init__(self, core: Core) -> None:
        self._core = core
        core.ports.store_stats = self._store_tallies
        core.ports.count_cancelled = self._count_cancelled
        self._ledger: SharedStatsBuffer | None = None

    def series(self, span: Span = "hour", queue: str | None = None) -> list[Point]:
        """Every point of one queue, or of all together, oldest first. The last is still filling."""
        from duly.features.history import charts

        queue = None if queue is None else checks.name("queue", queue)
        client = self._core.client
        return client.run(charts.read_chart(span, client.clock())).series(queue)

    def by_queue(self, span: Span = "hour") -> dict[str, list[Point]]:
        """The series of each queue in which something has ended during the span, in order of name."""
        from duly.features.history import charts

        client = self._core.client
        return client.run(charts.read_chart(span, client.clock())).by_queue()

    def close(self) -> None:
        """Store the cancellations that this process has yet to report. `app.close()` calls it."""
        if self._ledger:
            self._ledger.write()

    def _count_cancelled(self, jobs: Sequence[Row]) -> None:
        from duly.worker.completion.stats import SharedStatsBuffer

        if waiting := [job for job in jobs if job.state not in FINISHED]:
            self._ledger = self._ledger or SharedStatsBuffer(self._core)
            self._ledger.count(waiting, "cancel")

    def _store_tallies(self, tallies: "StatsByMinute") -> Procedure[None]:
        from duly.features.history import charts, shared_records, totals

        now = self._core.client.clock()
        return shared_records.commit([*charts.edits(tallies, now), totals.edit(tallies, now)])
