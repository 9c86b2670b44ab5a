"""How many jobs to hold beyond the slots: as many as are likely to start within a moment."""

from collections import deque
from contextlib import suppress
from typing import Final

from duly.worker.run import Run

_HORIZON: Final = 25_000
LONGEST_WAIT: Final = 100_000
_MOST: Final = 1500
_MOST_BYTES: Final = 16 * 2**20


class Prefetch:
    """The guess is the number of quick jobs that ended within a moment of the last. Slow jobs never raise it."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, int]] = deque()
        self._quick = 0
        self._most = _MOST

    def note_finished(self, finished: list[Run], now: int) -> None:
        """A run that is settled already, and never started, was sent elsewhere by a hook. That is quick too."""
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
        """It outlasts the exchanges that a keeper needs to let the next jobs go, during which none can end."""
        is_fresh = self._recent and 0 <= now - self._recent[-1][0] < LONGEST_WAIT
        return min(self._quick, self._most) if is_fresh else 0


def take_stale(waiting: deque[Run], claimed_before: int) -> list[Run]:
    """Runs that have waited too long. Slots may be taking from `waiting` meanwhile."""
    taken = []
    with suppress(IndexError):
        while waiting[0].claimed_at < claimed_before:
            taken.append(waiting.popleft())
    return taken
