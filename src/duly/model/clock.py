"""This module defines time as the store keeps it. An *instant* is a whole number of microseconds since 1970."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Final, TypeAlias

SECOND: Final = 1_000_000
NEVER: Final = 2**53 - 1  # the largest instant that a Redis score holds exactly
SMALLEST_SET_BACK: Final = 5 * SECOND  # a smaller step back only makes waits that much longer
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND: Final = timedelta(microseconds=1)

Clock: TypeAlias = Callable[[], int]

When: TypeAlias = int
"""A time that the store resolves by its own clock. A positive value is an instant; any other is `-when` from now."""

NOW: Final[When] = 0


def system_clock() -> int:
    return time.time_ns() // 1000


def after(seconds: float) -> When:
    """Return the `When` for this many seconds from now."""
    return -max(0, round(seconds * SECOND))


def resolve(when: When, now: int) -> int:
    """Return the instant that a `When` stands for."""
    return when if when > 0 else now - when


def began_by(began: int, now: int) -> int:
    """Return the instant at which a wait counts as having begun: `began`, or now if the clock was set back past it."""
    return now if began > now + SMALLEST_SET_BACK else began


def to_instant(moment: datetime) -> int:
    return max(1, (moment - _EPOCH) // _MICROSECOND)


def to_datetime(instant: int) -> datetime:
    return _EPOCH + instant * _MICROSECOND
