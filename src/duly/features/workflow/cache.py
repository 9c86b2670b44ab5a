"""Coroutines that have run lately, so that a busy workflow is not replayed at each step. Only a cache."""

import threading
from collections import OrderedDict
from typing import TYPE_CHECKING, Final, NamedTuple

from duly.model.clock import SECOND

if TYPE_CHECKING:
    from duly.features.workflow.execution import Execution

_LONG_HISTORY: Final = 100


class _CacheLevel(NamedTuple):
    capacity: int
    lifetime: int
    entries: "OrderedDict[str, tuple[Execution, int]]"


class ExecutionCache:
    """Shared by the workers of one app. Long histories have their own shelf, where short ones cannot displace them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._levels = _CacheLevel(5000, 60 * SECOND, OrderedDict()), _CacheLevel(500, 3600 * SECOND, OrderedDict())

    def take(self, id: str) -> "Execution | None":
        """It is the caller's alone, to `keep` or to close."""
        with self._lock:
            return self._take(id)

    def put(self, id: str, execution: "Execution", now: int) -> None:
        level = self._levels[len(execution.flow.steps) >= _LONG_HISTORY]
        with self._lock:
            dropped = self._take(id)
            level.entries[id] = execution, now
            if len(level.entries) > level.capacity:
                dropped = level.entries.popitem(last=False)[1][0]
        if dropped:
            dropped.close()

    def drop_expired(self, now: int) -> None:
        dropped = []
        with self._lock:
            for _, lifetime, entries in self._levels:
                while entries and next(iter(entries.values()))[1] < now - lifetime:
                    dropped.append(entries.popitem(last=False)[1][0])
        for execution in dropped:
            execution.close()

    def _take(self, id: str) -> "Execution | None":
        short, long = self._levels
        found = short.entries.pop(id, None) or long.entries.pop(id, None)
        return found[0] if found else None
