"""Decides when a supervisor should have one process more, or one fewer."""

from collections.abc import Sequence
from math import inf
from typing import Any, Final

from duly.client.core import Core
from duly.client.jobs.control import paused
from duly.client.jobs.queries import places
from duly.model.reads import ALL_QUEUES, Counts
from duly.model.rows import Count
from duly.runtime.procedures import Procedure, Request, together
from duly.worker.claiming.lanes import UNKNOWN_TASK_LINE, parse_line
from duly.worker.leases import runnable_versions
from duly.worker.supervisor.process_limits import ProcessLimits
from duly.worker.supervisor.protocol import ChildStatus

_MOST_LINES: Final = 1000
_GROW_AFTER: Final = 1.0
_BUSY: Final = 0.75  # of a process's slots, or of the one core that its Python code can use
_AT_EASE: Final = 0.6  # likewise; the gap between the two keeps a steady load from crossing both
_LEAST_SPARE: Final = 0.1
_ENOUGH_SPARE: Final = 0.5
_MOST_CAUTION: Final = 16


def backlog(core: Core, queues: Sequence[str] | None) -> Procedure[int]:
    """The jobs that a new worker could claim now: not those that are paused, due later, or kept back by a limit."""
    looks: list[Procedure[list[Any]]] = [places("held", UNKNOWN_TASK_LINE, _MOST_LINES), paused()]
    lines, pauses = yield from together(looks)
    stopped = set(pauses).intersection(queues or pauses)
    served, held_back = (yield Request(reads=[Counts(list(queues or [ALL_QUEUES])), Counts(list(stopped))])).reads
    tasks = runnable_versions(core.tasks)

    def ready(counts: list[Count]) -> int:
        return sum(count.jobs for count in counts if count.state == "ready" and count.task in tasks)

    # Such a line has no count of its own, but holds at least one job.
    return (
        ready(served)
        - ready(held_back)
        + sum(
            (queues is None or queue in queues) and queue not in stopped and version <= tasks.get(task, 0)
            for queue, task, version in map(parse_line, lines)
        )
    )


class Scaler:
    """It grows after a second of backlog, and shrinks only after a long calm.

    A process that is needed again soon after it was retired doubles that calm, so a load that comes in waves settles.
    """

    def __init__(self, limits: ProcessLimits, concurrency: int) -> None:
        self._limits = limits
        self._concurrency = concurrency
        self._caution = 1
        self._shrank = -inf
        self.forget()

    def forget(self) -> None:
        """What was seen so far says nothing of what comes next."""
        self._pressed_since = self._calm_since = inf

    def decide(self, now: float, statuses: Sequence[ChildStatus], waiting: int, spare: float) -> int:
        """1 to add a process, -1 to retire one, or 0. `spare` is in cores."""
        count, calm = len(statuses), self._limits.retire_after * self._caution
        cpu = sum(status.cpu for status in statuses)
        needed = max(cpu, sum(status.jobs for status in statuses) / self._concurrency)  # in processes
        if any(status.is_throttled for status in statuses):  # more slots would undo what backpressure is doing
            self.forget()
            return 0
        is_behind = waiting > (0 if needed >= _BUSY * count else self._concurrency * count)
        has_cpu = spare >= min(max(cpu / count, _LEAST_SPARE), _ENOUGH_SPARE)
        is_calm = not is_behind and needed <= _AT_EASE * (count - 1)
        self._pressed_since = min(self._pressed_since, now) if is_behind and has_cpu else inf
        self._calm_since = min(self._calm_since, now) if is_calm else inf
        if count < self._limits.max_processes and now - self._pressed_since >= _GROW_AFTER:
            if now - self._shrank < 2 * calm:
                self._caution = min(self._caution * 2, _MOST_CAUTION)
            elif self._shrank > -inf:
                self._caution = 1
            self._shrank = -inf
            self.forget()
            return 1
        if count > self._limits.min_processes and now - self._calm_since >= calm:
            self._shrank = now
            self.forget()
            return -1
        return 0
