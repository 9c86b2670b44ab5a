"""Counts a queue's attempts for its error rate: in memory as they end, and in the store at each sample.

The store has a counter of successes and one of failures for each tenth of the window. The counters expire, so the rate
fades without anybody's work.
"""

from collections import Counter, deque
from contextlib import suppress
from typing import Final

from msgspec import json

from duly.model.clock import SECOND
from duly.model.reads import RecordsByPrefix
from duly.model.rows import Record
from duly.model.writes import Add

_SLICES: Final = 10
_MOST_COUNTERS: Final = 1000  # machines whose clocks differ keep different slices


class AttemptCounter:
    """One process's count of the attempts that have ended in one queue. Thread-safe."""

    def __init__(self, queue: str, window: float) -> None:
        self._prefix = f"attempts:{json.encode(queue).decode()}:"
        self._window = round(window * SECOND)
        self._slice = max(1, self._window // _SLICES)
        self._ended: deque[tuple[int, bool, str, int]] = deque()
        self.counters = RecordsByPrefix(self._prefix, _MOST_COUNTERS)

    def count(self, id: str, attempt: int, failed: bool, now: int) -> None:
        self._ended.append((now - now % self._slice, failed, id, attempt))

    def take_writes(self, now: int) -> list[Add]:
        """Return the writes that store what has been counted since the last call."""
        seen = set()  # an outcome may be planned more than once
        with suppress(IndexError):  # another thread is taking them too
            for _ in range(len(self._ended)):
                seen.add(self._ended.popleft())
        totals = Counter((began, failed) for began, failed, _, _ in seen)
        return [
            Add(f"{self._prefix}{began}:{'failed' if failed else 'done'}", count, expires=-left)
            for (began, failed), count in sorted(totals.items())
            if (left := began + self._window - now) > 0
        ]


def error_rate(counters: list[Record], min_attempts: int) -> float | None:
    """Return the share of attempts that failed, or None if there are too few to tell."""
    attempts = sum(counter.count for counter in counters)
    failed = sum(counter.count for counter in counters if counter.key.endswith(":failed"))
    return failed / attempts if attempts >= min_attempts else None
