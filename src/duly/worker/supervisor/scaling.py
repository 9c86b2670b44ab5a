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
_QUIET: Final = 0.6  # likewise; the gap between the two keeps a steady load from crossing both
_LEAST_SPARE: Final = 0.1  # cores; a new process needs as much as the others use, within these bounds
_ENOUGH_SPARE: Final = 0.5
_MOST_QUIET_FACTOR: Final = 16


def backlog(core: Core, queues: Sequence[str] | None) -> Procedure[int]:
    """Count the jobs that a new worker could claim now. That leaves out paused, delayed and limited ones."""
    reads: list[Procedure[list[Any]]] = [places("held", UNKNOWN_TASK_LINE, _MOST_LINES), paused()]
    lines, pauses = yield from together(reads)
    paused_queues = set(pauses).intersection(queues or pauses)
    served, in_paused = (yield Request(reads=[Counts(list(queues or [ALL_QUEUES])), Counts(list(paused_queues))])).reads
    tasks = runnable_versions(core.tasks)

    def ready(counts: list[Count]) -> int:
        return sum(count.jobs for count in counts if count.state == "ready" and count.task in tasks)

    # A line of jobs that other workers could not run has no count of its own, but holds at least one job.
    in_lines = sum(
        (queues is None or queue in queues) and queue not in paused_queues and version <= tasks.get(task, 0)
        for queue, task, version in map(parse_line, lines)
    )
    return ready(served) - ready(in_paused) + in_lines


class Scaler:
    """Adds a process after a second of backlog, and retires one only after a long quiet time.

    If a process is needed again soon after one was retired, that time doubles. So a load that comes in waves does not
    start and stop processes for ever.
    """

    def __init__(self, limits: ProcessLimits, concurrency: int) -> None:
        self._limits = limits
        self._concurrency = concurrency
        self._quiet_factor = 1
        self._shrank_at = -inf
        self.reset()

    def reset(self) -> None:
        """Start timing the backlog and the quiet time afresh."""
        self._behind_since = self._quiet_since = inf

    def decide(self, now: float, statuses: Sequence[ChildStatus], waiting: int, spare: float) -> int:
        """Return 1 to add a process, -1 to retire one, or 0. `waiting` is the backlog, and `spare` is in cores."""
        count, quiet_needed = len(statuses), self._limits.retire_after * self._quiet_factor
        cpu = sum(status.cpu for status in statuses)
        needed = max(cpu, sum(status.jobs for status in statuses) / self._concurrency)  # in processes
        if any(status.is_throttled for status in statuses):  # more slots would undo what backpressure is doing
            self.reset()
            return 0
        is_behind = waiting > (0 if needed >= _BUSY * count else self._concurrency * count)
        has_cpu = spare >= min(max(cpu / count, _LEAST_SPARE), _ENOUGH_SPARE)
        is_quiet = not is_behind and needed <= _QUIET * (count - 1)
        self._behind_since = min(self._behind_since, now) if is_behind and has_cpu else inf
        self._quiet_since = min(self._quiet_since, now) if is_quiet else inf
        if count < self._limits.max_processes and now - self._behind_since >= _GROW_AFTER:
            if now - self._shrank_at < 2 * quiet_needed:
                self._quiet_factor = min(self._quiet_factor * 2, _MOST_QUIET_FACTOR)
            elif self._shrank_at > -inf:
                self._quiet_factor = 1
            self._shrank_at = -inf
            self.reset()
            return 1
        if count > self._limits.min_processes and now - self._quiet_since >= quiet_needed:
            self._shrank_at = now
            self.reset()
            return -1
        return 0
