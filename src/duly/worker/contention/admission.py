"""Keeps a process from starting, or claiming, more CPU-bound jobs than it can serve."""

import threading
from collections.abc import Collection
from time import monotonic
from typing import Final, NamedTuple

from duly.client.tasks.definition import Definition
from duly.worker.run import Run

_LEAST_USE: Final = 0.02  # seconds; a job that ends sooner is quick, whatever it does
_HEAVY_FOR: Final = 2.0  # seconds after one of a task's jobs was last seen to compute
_IDLE_AFTER: Final = 0.02  # an admitted job that is inactive for this long is light
_CLASSIFIED_AFTER: Final = 0.25  # so is one that is not seen to compute within this time
_TRIAL_GAP: Final = 1.0


class Usage(NamedTuple):
    """What the jobs did in the monitor's last window, of about 50 ms.

    `used` has each run's seconds on the CPU or the event loop, and `total` has those of the whole process. `capacity`
    is how many CPU-bound jobs the process can serve, or None if no job had to wait for another.
    """

    used: dict[Run, float]
    total: float
    capacity: int | None


class CpuAdmission:
    """Decides which claimed jobs may start, so that CPU-bound ones are left for workers that can serve them.

    A task is *heavy* while its jobs are seen to compute in a process whose jobs wait for each other. A job of a heavy
    task is refused if enough jobs are computing already. Once admitted, it counts as computing until it is seen not to.
    A refused job is handed back, and its queue becomes *crowded*: the worker claims from there only as many jobs as it
    could start.

    Jobs that compute for hours must not shut out all others, and the next job of the same task may be a light one. So
    while none of them ends, one more is admitted on trial, at ever longer intervals.

    While the event loop is blocked, every `async def` job is refused. A crowded queue is then tried once a second, for
    the `def` jobs in it.
    """

    def __init__(self) -> None:
        self.is_selective = False
        """While this is false, every job is admitted, and there is no need to ask."""
        self.is_loop_blocked = False
        self._heavy: dict[Definition, float] = {}  # with the time at which each is forgotten
        self._was_crowded = self._is_refusing_loop = False
        self.crowded: frozenset[str] = frozenset()
        self._lock = threading.Lock()
        self._capacity = 0
        self._extra = 0  # room regardless of capacity, which grows with each admitted job that turns out to be light
        self._computing: set[Run] = set()
        self._unclassified: dict[Run, tuple[float, float]] = {}  # when each started, and when it was last active
        self._used: dict[Run, float] = {}
        self._changed_at = 0.0

    def admits(self, run: Run) -> bool:
        """Decide whether a claimed job may start. One that has been admitted is admitted again."""
        if self.is_loop_blocked and run.definition.is_async:
            self.refuse(run)
            return False
        with self._lock:
            if run.definition not in self._heavy:
                self.crowded -= {run.queue}
            elif run not in self._unclassified:
                if not self._room():
                    self.crowded |= {run.queue}
                    self._was_crowded = True
                    return False
                self._changed_at = now = monotonic()
                self._unclassified[run] = (now, now)
            return True

    def refuse(self, run: Run) -> None:
        """Note that a job has been refused because the event loop is blocked."""
        with self._lock:
            self._changed_at, self._is_refusing_loop, self._was_crowded = monotonic(), True, True
            self.crowded |= {run.queue}

    def room(self) -> int:
        """Return how many jobs to claim from the crowded queues."""
        with self._lock:
            return 0 if self._is_refusing_loop else self._room()

    def has_new_room(self) -> bool:
        """Whether the worker should be woken, because it can again claim from a queue that was crowded."""
        was_crowded, self._was_crowded = self._was_crowded, bool(self.crowded)
        return bool(self.room()) if self.crowded else was_crowded

    def note_emptied(self) -> None:
        """Note that the crowded queues have no more jobs ready."""
        self.crowded = frozenset()

    def note(self, active: Collection[Run], usage: Usage | None, is_loop_blocked: bool) -> None:
        """Learn from one sample of the contention monitor."""
        now = monotonic()
        with self._lock:
            if usage:
                self._classify(usage, now)
            self.is_loop_blocked, self.is_selective = is_loop_blocked, is_loop_blocked or bool(self._heavy)
            if self._is_refusing_loop and (not is_loop_blocked or now > self._changed_at + _TRIAL_GAP):
                self.crowded, self._is_refusing_loop = frozenset(), False
            if not self.is_selective:
                self.crowded, self._extra = frozenset(), 0
            for run, (started, active_at) in list(self._unclassified.items()):
                is_idle = now > active_at + _IDLE_AFTER and run not in active
                if not run.started and not run.cause and not run.is_closed:
                    self._unclassified[run] = (now, now)
                elif run.ended or is_idle or now > started + _CLASSIFIED_AFTER:
                    del self._unclassified[run]
                    self._extra += bool(run.started) and self._used.get(run, 0.0) < _LEAST_USE / 4
                elif run in active:
                    self._unclassified[run] = (started, now)

    def _room(self) -> int:
        computing = sum([not run.ended for run in self._computing])
        unclassified = sum([not (run.ended or run.cause) for run in self._unclassified])
        room = max(self._capacity - computing, self._extra) - unclassified
        excess = max(computing - self._capacity, 0)
        is_trial_due = not unclassified and monotonic() > self._changed_at + _TRIAL_GAP * (1 + excess)
        return max(room, int(is_trial_due))

    def _classify(self, usage: Usage, now: float) -> None:
        """Find the jobs that compute: those whose use is comparable to the busiest job's, or to an equal share."""
        if any(run.ended for run in self._computing):
            self._changed_at = now
        self._used = {run: used for run, used in self._used.items() if not run.ended}
        for run, used in usage.used.items():
            self._used[run] = self._used.get(run, 0.0) + used
        computing = set()
        if usage.capacity and usage.used:
            self._capacity = usage.capacity
            least = max(*usage.used.values(), usage.total / len(usage.used)) / 4
            computing = {run for run, used in usage.used.items() if used >= least and self._used[run] >= _LEAST_USE}
        for run in computing:
            self._heavy[run.definition] = now + _HEAVY_FOR
            if run not in self._computing:
                self._extra, self._changed_at = 0, now
            self._unclassified.pop(run, None)
        self._computing = computing
        self._heavy = {task: until for task, until in self._heavy.items() if until > now}
