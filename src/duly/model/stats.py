"""This module defines statistics of jobs' runs. They can be added together, so all workers can share one total."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, zip_longest
from typing import Final, TypeAlias

from msgspec import Struct, field

from duly.model.clock import SECOND

MINUTE: Final = 60 * SECOND
MOST_EXAMPLES: Final = 3
"""How many of the slowest jobs, and of those that failed, a `RunStats` names."""

BOUNDS: Final = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0)
"""The upper ends of a `Histogram`'s buckets, in seconds. One more bucket holds longer durations."""

_STEPS: Final = (100, 120, 140, 170, 200, 250, 300, 360, 420, 500, 600, 750, 900)
_FINE_BOUNDS: Final = [step * 10**power for power in range(10) for step in _STEPS]
"""The upper ends of the buckets of `Durations`, in microseconds. They include `BOUNDS`, and are part of the format."""
_COARSE_BUCKETS: Final = [*(bisect_left(BOUNDS, bound / SECOND) for bound in _FINE_BOUNDS), len(BOUNDS)]


class Durations(Struct, frozen=True, array_like=True, gc=False):
    """Durations in microseconds, counted in buckets that are narrow enough to give percentiles.

    From 0.1 ms to 10 days, each bucket ends at most 25% above the one before. `counts` starts at the bucket `first`.
    """

    total: int = 0
    shortest: int = 0
    longest: int = 0
    first: int = 0
    counts: list[int] = []

    @classmethod
    def of(cls, durations: list[int]) -> "Durations":
        """Count one or more durations. A negative one, which clocks that disagree can give, counts as zero."""
        durations = sorted(durations)
        first, start = bisect_left(_FINE_BOUNDS, durations[0]), 0
        counts = []
        for bound in _FINE_BOUNDS[first : bisect_left(_FINE_BOUNDS, durations[-1])]:
            end = bisect_right(durations, bound, start)
            counts.append(end - start)
            start = end
        counts.append(len(durations) - start)
        total = sum(durations[bisect_right(durations, 0) :])
        return cls(total, max(0, durations[0]), max(0, durations[-1]), first, counts)

    @classmethod
    def sum(cls, parts: Iterable["Durations"]) -> "Durations":
        parts = [part for part in parts if part.counts]
        if len(parts) < 2:
            return parts[0] if parts else cls()
        first = min([part.first for part in parts])
        aligned = [[0] * (part.first - first) + part.counts for part in parts]
        counts = list(map(sum, zip_longest(*aligned, fillvalue=0)))
        shortest, longest = min([part.shortest for part in parts]), max([part.longest for part in parts])
        return cls(sum([part.total for part in parts]), shortest, longest, first, counts)

    def percentile(self, percent: int) -> float:
        """Estimate the least duration, in seconds, that this percentage do not exceed. There must be a duration."""
        up_to = list(accumulate(self.counts))
        rank = -(-percent * up_to[-1] // 100)
        if rank in (1, up_to[-1]):
            return (self.shortest if rank == 1 else self.longest) / SECOND
        index = bisect_left(up_to, rank)
        low = _FINE_BOUNDS[self.first + index - 1] if index else self.shortest
        high = _FINE_BOUNDS[self.first + index] if index < len(up_to) - 1 else self.longest
        return (high - (high - low) * (up_to[index] - rank + 0.5) / self.counts[index]) / SECOND


class RunStats(Struct, gc=False):
    """How some runs of a task ended, how long they waited to start and ran, and which jobs are worth a look."""

    outcomes: dict[str, int] = {}  # by cause
    waited: Durations = field(default_factory=Durations)
    ran: Durations = field(default_factory=Durations)
    slowest: list[tuple[int, str]] = []  # the running time and the job's id, longest first
    failed_jobs: list[str] = []  # ids, the latest last

    def count(self, cause: str, runs: int) -> None:
        self.outcomes[cause] = self.outcomes.get(cause, 0) + runs

    @classmethod
    def sum(cls, parts: Sequence["RunStats"]) -> "RunStats":
        """Add up statistics, which are in order of time."""
        total = cls({}, Durations.sum([part.waited for part in parts]), Durations.sum([part.ran for part in parts]))
        for part in parts:
            for cause, runs in part.outcomes.items():
                total.count(cause, runs)
            total.slowest += part.slowest
            total.failed_jobs += part.failed_jobs
        total.slowest = sorted(total.slowest, reverse=True)[:MOST_EXAMPLES]
        total.failed_jobs = list(dict.fromkeys(total.failed_jobs))[-MOST_EXAMPLES:]
        return total

    def attempts(self) -> tuple[int, int, int]:
        """Return how many attempts were done, how many failed with a retry to follow, and how many failed for good."""
        return self.outcomes.get("done", 0), self.outcomes.get("retry", 0), self.outcomes.get("dead", 0)


StatsByMinute: TypeAlias = dict[tuple[int, str, str], RunStats]
"""Keyed by the instant at which the minute began, the queue and the task."""


class Histogram(Struct, array_like=True, gc=False):
    """Durations counted in the few buckets that a metrics scraper gets, and their sum."""

    total: int = 0  # microseconds
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))

    def add(self, durations: Durations) -> None:
        self.total += durations.total
        for bucket, count in enumerate(durations.counts, durations.first):
            self.buckets[_COARSE_BUCKETS[bucket]] += count


class JobStats(Struct, array_like=True, gc=False):
    """The running totals of a task's runs, for a metrics scraper."""

    outcomes: dict[str, int] = {}  # by cause
    waited: Histogram = field(default_factory=Histogram)
    ran: Histogram = field(default_factory=Histogram)

    def add(self, stats: RunStats) -> None:
        for cause, runs in stats.outcomes.items():
            self.outcomes[cause] = self.outcomes.get(cause, 0) + runs
        self.waited.add(stats.waited)
        self.ran.add(stats.ran)
