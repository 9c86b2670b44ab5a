"""Decides when a supervisor should have more processes, or fewer."""

from collections.abc import Sequence
from math import ceil, inf
from typing import Any, Final, NamedTuple

from duly.client.core import Core
from duly.client.jobs.control import paused
from duly.client.jobs.queries import places
from duly.model.reads import ALL_QUEUES, Counts
from duly.model.rows import Count
from duly.runtime.procedures import Procedure, Request, together
from duly.worker.claiming.lanes import UNKNOWN_TASK_LINE, parse_line
from duly.worker.leases import runnable_versions
from duly.worker.supervisor.process_limits import ProcessLimits

TICK: Final = 0.5  # seconds between measurements of the children, with a range or a memory limit
_MOST_LINES: Final = 1000
_CHECKS_TO_GROW: Final = 3
_BUSY: Final = 0.75  # of a process's slots, or of the one core that its Python code can use
_QUIET: Final = 0.6  # likewise; the gap between the two keeps a steady load from crossing both
_LEAST_SPARE: Final = 0.1  # cores; a new process is taken to need at least this
_SMOOTHING: Final = 0.2  # so that one brief job now and then keeps no process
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


class Load(NamedTuple):
    """What a supervisor's processes are doing, all together. `cpu` is in cores."""

    processes: int
    cpu: float
    jobs: int
    is_throttled: bool = False


class Scaler:
    """Adds processes as soon as a backlog has lasted for a few checks, and retires them only after a long quiet time.

    If a process is needed again soon after one was retired, that time doubles. So a load that comes in waves does not
    start and stop processes for ever.
    """

    def __init__(self, limits: ProcessLimits, concurrency: int) -> None:
        self.interval = TICK / 2 if limits.is_auto else TICK
        """The seconds between checks. With `auto`, most of them ask nothing of the store."""
        self._limits = limits
        self._slots = inf if limits.is_auto else concurrency  # with `auto`, full slots are no reason to grow
        self._quiet_factor = 1
        self._shrank_at = -inf
        self.reset()

    def reset(self) -> None:
        """Forget the checks so far."""
        self._checks_behind = 0
        self._quiet_since = inf
        self._smoothed = self._peak = 0.0  # the processes needed in the quiet time

    def needs_backlog(self, load: Load) -> bool:
        """Whether the backlog and the spare CPU can affect the decision. If not, they need not be measured."""
        is_bound = load.cpu >= _BUSY * load.processes
        return not self._limits.is_auto or (is_bound and load.processes < self._limits.max_processes)

    def decide(self, now: float, load: Load, waiting: int, spare: float) -> int:
        """Return how many processes there should be. `waiting` is the backlog, and `spare` is in cores."""
        count, needed = load.processes, max(load.cpu, load.jobs / self._slots)
        if load.is_throttled:  # more slots would undo what backpressure is doing
            self.reset()
            return count
        if needed >= _BUSY * count or waiting > self._slots * count:
            each = min(max(load.cpu / count, _LEAST_SPARE), 1)  # the cores that a new process would use
            more = min(count, waiting, round(spare / each), self._limits.max_processes - count)
            return self._when_busy(now, count, max(more, 0))
        return self._when_quiet(now, count, needed)

    def _when_busy(self, now: float, count: int, more: int) -> int:
        checks = self._checks_behind + 1 if more else 0
        self.reset()
        if checks < _CHECKS_TO_GROW:
            self._checks_behind = checks
            return count
        if now - self._shrank_at < 2 * self._limits.retire_after * self._quiet_factor:
            self._quiet_factor = min(self._quiet_factor * 2, _MOST_QUIET_FACTOR)
        elif self._shrank_at > -inf:
            self._quiet_factor = 1
        self._shrank_at = -inf
        return count + more

    def _when_quiet(self, now: float, count: int, needed: float) -> int:
        self._checks_behind, self._quiet_since = 0, min(self._quiet_since, now)
        self._smoothed += (needed - self._smoothed) * _SMOOTHING
        self._peak = max(self._peak, self._smoothed)
        if now - self._quiet_since < self._limits.retire_after * self._quiet_factor:
            return count
        enough = max(ceil(max(self._peak, needed) / _QUIET), self._limits.min_processes)
        self.reset()
        if enough < count:
            self._shrank_at = now
        return min(enough, count)
