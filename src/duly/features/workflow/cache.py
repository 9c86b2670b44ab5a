"""A cache of workflows' coroutines, so that a busy run is not replayed at every step. Nothing depends on a hit."""

import threading
from collections import OrderedDict
from typing import TYPE_CHECKING, Final, NamedTuple

from duly.model.clock import SECOND

if TYPE_CHECKING:
    from duly.features.workflow.execution import Execution

LONGEST_ROTATION: Final = 10 * SECOND
"""In a backlog, each step waits behind a step of every other run. For this long, its run is expected back."""
_LONG_HISTORY: Final = 100


class _CacheLevel(NamedTuple):
    """One level of the cache. Its entries are oldest first, each with the time at which it was put there."""

    capacity: int
    lifetime: int
    entries: "OrderedDict[str, tuple[Execution, int]]"


class ExecutionCache:
    """The coroutines that have run lately, by run id. All workers of an app share it, so it is thread-safe.

    Runs with long histories cost the most to replay. They have a level of their own, where short runs cannot displace
    them.

    A full level drops its oldest run, unless that is expected back: then it turns the newcomer away. Otherwise a
    backlog that is larger than the cache would have every run dropped just before its next step.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._short = _CacheLevel(capacity=5000, lifetime=60 * SECOND, entries=OrderedDict())
        self._long = _CacheLevel(capacity=500, lifetime=3600 * SECOND, entries=OrderedDict())

    def take(self, id: str) -> "Execution | None":
        """Remove and return a run's execution. The caller must `put` it back or close it."""
        with self._lock:
            return self._take(id)

    def put(self, id: str, execution: "Execution", now: int) -> None:
        level = self._long if len(execution.scheduler.steps) >= _LONG_HISTORY else self._short
        with self._lock:
            dropped = self._take(id)
            level.entries[id] = execution, now
            if len(level.entries) > level.capacity:
                oldest, since = next(iter(level.entries.values()))
                is_expected_back = bool(oldest.sole_awaited_job) and now - since < LONGEST_ROTATION
                dropped = level.entries.popitem(last=is_expected_back)[1][0]
        if dropped:
            dropped.close()

    def drop_expired(self, now: int) -> None:
        dropped = []
        with self._lock:
            for _, lifetime, entries in (self._short, self._long):
                while entries and next(iter(entries.values()))[1] < now - lifetime:
                    dropped.append(entries.popitem(last=False)[1][0])
        for execution in dropped:
            execution.close()

    def _take(self, id: str) -> "Execution | None":
        found = self._short.entries.pop(id, None) or self._long.entries.pop(id, None)
        return found[0] if found else None
