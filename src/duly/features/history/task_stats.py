"""The figures of a task's history, as users see them."""

from datetime import datetime

from msgspec import Struct


class Percentiles(Struct, frozen=True, gc=False):
    """The times, in seconds, that half, 95% and 99% of some runs did not exceed. They are estimates."""

    median: float
    p95: float
    p99: float


class Slowdown(Struct, frozen=True, gc=False):
    """A lasting rise in a task's running time, from about the time `since`.

    `percentile` is 50 if the median rose, or 95 if only the slower runs got slower. `before` and `after` are that
    percentile, in seconds.
    """

    since: datetime
    percentile: int
    before: float
    after: float

    @property
    def factor(self) -> float:
        """How many times as long the runs now take. A time under 0.1 ms counts as 0.1 ms."""
        return self.after / max(self.before, 0.0001)


class AttemptCounts(Struct, frozen=True, gc=False):
    """How a task's attempts ended: `done`, `failed` with a retry to follow, or `dead`."""

    done: int
    failed: int
    dead: int

    @property
    def attempts(self) -> int:
        """All the attempts that ended in one of the three ways."""
        return self.done + self.failed + self.dead

    @property
    def failure_share(self) -> float:
        """The share of the attempts that failed, for good or not, from 0 to 1."""
        return (self.failed + self.dead) / (self.attempts or 1)


class TaskStats(AttemptCounts, frozen=True, gc=False):
    """The attempts of one task that ended in the `seconds` from `at` on. It has the fields of `AttemptCounts` too.

    `wait` (from being due to starting) and `run` are None if no handler ran. `slowdown` is set only for a whole span.
    """

    task: str
    at: datetime
    seconds: float
    wait: Percentiles | None
    run: Percentiles | None
    slowdown: Slowdown | None = None

    @property
    def throughput(self) -> float:
        """Jobs done a minute."""
        return 60 * self.done / max(self.seconds, 1)


class TaskHistory(Struct, frozen=True):
    """One task's hour or day: its `total`, and its `points`, oldest first. The last point is still filling.

    Each point keeps three slow and three failed jobs. Of those, `slowest` maps ten ids to the seconds that the job ran,
    longest first, and `failed_jobs` has ten ids, latest first. A job may have been pruned since.
    """

    total: TaskStats
    points: list[TaskStats]
    slowest: dict[str, float]
    failed_jobs: list[str]
