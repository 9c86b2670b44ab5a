"""Decides how many jobs to claim beyond the free slots: as many as are likely to start within a moment."""

from collections import deque
from contextlib import suppress
from typing import Final

from duly.worker.run import Run

_HORIZON: Final = 25_000  # microseconds
LONGEST_WAIT: Final = 100_000  # microseconds for which a prefetched job may wait for a slot
_MOST: Final = 1500
_MOST_BYTES: Final = 16 * 2**20


class Prefetch:
    """Estimates that number as the count of quick jobs that ended in the last 25 ms. Slow jobs never raise it."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, int]] = deque()  # an instant, and how many quick runs ended then
        self._quick = 0
        self._most = _MOST

    def note_finished(self, finished: list[Run], now: int) -> None:
        """Count the quick runs among these. One that a start hook sent elsewhere never started, and counts as quick."""
        quick = sum(
            [1 for run in finished if 0 <= run.ended - run.started < _HORIZON and (run.started or run.is_closed)]
        )
        while self._recent and not 0 <= now - self._recent[0][0] < _HORIZON:
            self._quick -= self._recent.popleft()[1]
        self._recent.append((now, quick))
        self._quick += quick
        sample = finished[:: len(finished) // 8 + 1]
        self._most = min(_MOST, _MOST_BYTES * len(sample) // (1 + sum([len(run.row.body or b"") for run in sample])))

    def size(self, now: int) -> int:
        """Return the estimate. It stays valid for a while, as no job ends while a keeper is releasing the next ones."""
        is_fresh = self._recent and 0 <= now - self._recent[-1][0] < LONGEST_WAIT
        return min(self._quick, self._most) if is_fresh else 0


def take_stale(waiting: deque[Run], claimed_before: int) -> list[Run]:
    """Remove and return the runs that were claimed before this instant. Slots may be taking from `waiting` too."""
    taken = []
    with suppress(IndexError):
        while waiting[0].claimed_at < claimed_before:
            taken.append(waiting.popleft())
    return taken
