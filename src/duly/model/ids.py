"""This module makes job ids. The client makes them, so that sending a job twice cannot store it twice."""

import os
import re
import threading
from typing import Final

from duly.model.clock import Clock

_TIME_DIGITS: Final = 13
_ID: Final = re.compile("[0-9a-f]{24}")


class Ids:
    """A maker of ids that sort by creation time. Thread-safe.

    An id is an instant in hexadecimal, which rises with each id, and then a random suffix for this process.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._last = 0
        self.reset()

    def reset(self) -> None:
        """Choose a new random suffix, as a forked child must."""
        self._suffix = os.urandom(6).hex()[1:]
        self._lock = threading.Lock()

    def next(self) -> tuple[str, int]:
        """Return a new id, and the instant in it."""
        now = self._clock()
        with self._lock:
            instant = self._last = now if now > self._last else self._last + 1
        return f"{instant:013x}{self._suffix}", instant


def derived_id(instant: int, source: str) -> str:
    """Return the id of the job that `source` (a schedule, say) makes at `instant`. It is the same in every process."""
    from hashlib import sha256  # OpenSSL takes milliseconds to load, and most programs never come here

    return f"{instant:013x}{sha256(source.encode()).hexdigest()[:11]}"


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def created_at(id: str) -> int:
    return int(id[:_TIME_DIGITS], 16)
