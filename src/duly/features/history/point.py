"""One point of a queue's history, as users see it."""

from datetime import datetime

from msgspec import Struct


class Point(Struct, frozen=True, gc=False):
    """The attempts that ended in the `seconds` from `at` on.

    `failed` counts attempts that failed and were to be tried again, and `dead` jobs that failed for good. `mean_wait`
    (from being due to starting) and `mean_run` are in seconds, and None if no handler ran.
    """

    at: datetime
    seconds: int
    done: int = 0
    failed: int = 0
    dead: int = 0
    mean_wait: float | None = None
    mean_run: float | None = None
