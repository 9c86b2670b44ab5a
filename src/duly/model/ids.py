"""Job ids. The client makes them, so that sending a job twice cannot store it twice."""

import os
import threading
from typing import Final

from duly.model.clock import Clock

_TIME_DIGITS: Final = 13
_PADDING: Final = 16**_TIME_DIGITS  # a leading 1 to cut off, at half the cost of a format string


class Ids:
    """Makes ids that sort by the time they were made: a rising instant, then this process's random mark."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._last = 0
        self.reset()

    def reset(self) -> None:
        """Take a new mark, as a forked child must."""
        self._suffix = os.urandom(6).hex()[1:]
        self._lock = threading.Lock()

    def next(self) -> tuple[str, int]:
        """A new id, and the instant in it."""
        now = self._clock()
        with self._lock:
            instant = self._last = now if now > self._last else self._last + 1
        return hex(instant + _PADDING)[3:] + self._suffix, instant


def derived_id(instant: int, source: str) -> str:
    """The id that every process computes for the job that `source` yields at `instant`."""
    from hashlib import sha256  # OpenSSL takes milliseconds to load, and most programs never come here

    return f"{instant:013x}{sha256(source.encode()).hexdigest()[:11]}"


def created_at(id: str) -> int:
    return int(id[:_TIME_DIGITS], 16)
