"""This module defines statistics of jobs' runs. They can be added together, so all workers can share one total."""

from bisect import bisect_left, bisect_right
from operator import add
from typing import Final, TypeAlias

from msgspec import Struct, field

from duly.model.clock import SECOND

MINUTE: Final = 60 * SECOND
BOUNDS: Final = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0)
"""The upper ends of a histogram's buckets, in seconds. One more bucket holds longer durations."""
_BOUNDS: Final = [round(bound * SECOND) for bound in BOUNDS]


class Histogram(Struct, array_like=True, gc=False):
    """Durations counted by bucket, and their sum."""

    total: int = 0  # microseconds
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))

    def observe(self, durations: list[int]) -> None:
        """Add durations in microseconds. A negative one, which clocks that disagree can give, counts as zero."""
        durations = sorted(durations)
        self.total += sum(durations[bisect_right(durations, 0) :])
        start = 0
        while start < len(durations):  # one pass for each bucket that gets any, rather than one for each job
            bucket = bisect_left(_BOUNDS, durations[start])
            end = bisect_right(durations, _BOUNDS[bucket]) if bucket < len(_BOUNDS) else len(durations)
            self.buckets[bucket] += end - start
            start = end

    def add(self, other: "Histogram") -> None:
        self.total += other.total
        self.buckets = list(map(add, self.buckets, other.buckets))


class JobStats(Struct, array_like=True, gc=False):
    """How a task's runs ended, how long they waited to start, and how long they ran."""

    outcomes: dict[str, int] = {}  # by cause
    waited: Histogram = field(default_factory=Histogram)
    ran: Histogram = field(default_factory=Histogram)

    def count(self, cause: str, runs: int) -> None:
        self.outcomes[cause] = self.outcomes.get(cause, 0) + runs

    def add(self, other: "JobStats") -> None:
        for cause, runs in other.outcomes.items():
            self.count(cause, runs)
        self.waited.add(other.waited)
        self.ran.add(other.ran)


StatsByMinute: TypeAlias = dict[tuple[int, str, str], JobStats]
"""Keyed by the instant at which the minute began, the queue and the task."""
