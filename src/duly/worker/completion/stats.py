"""Adds up stored outcomes in memory, and writes the sums to the metrics history every few seconds."""

import atexit
import threading
from collections import defaultdict
from time import monotonic
from typing import Any, Final, TypeAlias

from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.extend.plan import Cause
from duly.model.errors import StoreError
from duly.model.notes import Notes, decode_notes, own_rank
from duly.model.rows import Row, split_rank
from duly.model.stats import MINUTE, MOST_EXAMPLES, Durations, RunStats, StatsByMinute
from duly.runtime.procedures import Procedure
from duly.runtime.threads import ForkAware

_GAP: Final = 4.0
_MOST_UNSUMMED: Final = 2000
_UNSUMMED_PER_LIST: Final = 50  # summing a list has a fixed cost, which many tasks would otherwise pay for each job

Times: TypeAlias = defaultdict[tuple[str, str, Cause], list[Any]]
"""Flat lists by queue, task and cause. Each run adds its waiting time, its running time and its job's id."""


def due_since(job: Row, notes: Notes) -> int:
    """Return when a job first came due. Holding it or handing it back resets `due`, but its rank keeps that time."""
    rank = own_rank(job, notes)
    return rank if 0 < rank <= job.due else min(job.due, split_rank(rank)[1])  # with no priority, a rank is an instant


class StatsBuffer:
    """The metrics that one thread has not stored yet.

    Times are appended to lists and summed in bulk, which costs each job a fraction of a microsecond.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self._times: Times = defaultdict(list)
        self._unsummed = 0
        self._minute = 0
        self._sums: StatsByMinute = defaultdict(RunStats)
        self._since: float | None = None
        self._is_writing = False

    def times_for(self, runs: int) -> Times:
        """Return the lists to which to add so many runs."""
        now = self._core.client.clock()
        is_full = self._unsummed > _MOST_UNSUMMED + _UNSUMMED_PER_LIST * len(self._times)
        if is_full or not 0 <= now - self._minute < MINUTE:
            self._sum()
            self._minute = now - now % MINUTE
        self._unsummed += runs
        self._since = self._since or monotonic()
        return self._times

    def note(self, job: Row, cause: Cause, started: int, ended: int) -> None:
        """Add one outcome with its times. `job` is the row as it was claimed."""
        waited = started - due_since(job, decode_notes(job.notes))
        self.times_for(1)[job.queue, job.task, cause] += waited, ended - started, job.id

    def count(self, queue: str, task: str, cause: Cause) -> None:
        """Add one outcome that has no times."""
        self.times_for(0)
        self._sums[self._minute, queue, task].count(cause, 1)

    def is_due(self, at_once: bool) -> bool:
        return self._since is not None and not self._is_writing and (at_once or monotonic() - self._since > _GAP)

    def write(self) -> Procedure[None]:
        """Empty the buffer now, and return the procedure that stores what it held."""
        self._sum()
        sums, self._sums, self._since = self._sums, defaultdict(RunStats), None
        return self._write(sums)

    def _write(self, sums: StatsByMinute) -> Procedure[None]:
        """Store the sums. After an error they are dropped: they may have been stored, and must not count twice."""
        self._is_writing = True
        try:
            if sums and (store_tallies := self._core.ports.store_stats):
                yield from store_tallies(sums)
        except StoreError as error:
            log.warning("some counts are missing from the history: %s", error)
        except Exception as error:
            log.error("writing the history raised %s", locate(error))
        self._is_writing = False

    def _sum(self) -> None:
        for (queue, task, cause), times in self._times.items():
            key, new = (self._minute, queue, task), _summed(cause, times[::3], times[1::3], times[2::3])
            self._sums[key] = RunStats.sum([self._sums[key], new]) if key in self._sums else new
        self._times.clear()
        self._unsummed = 0


def _summed(cause: Cause, waited: list[int], ran: list[int], ids: list[str]) -> RunStats:
    ordered = sorted(ran)
    slowest: list[tuple[int, str]] = []
    index = -1
    for longest in reversed(ordered[-MOST_EXAMPLES:]):
        index = ran.index(longest, index + 1 if index >= 0 and ran[index] == longest else 0)  # past a job that tied
        slowest.append((max(0, longest), ids[index]))
    failed = ids[-MOST_EXAMPLES:] if cause in ("retry", "dead") else []
    return RunStats({cause: len(ids)}, Durations.of(waited), Durations.of(ordered), slowest, failed)


class SharedStatsBuffer(ForkAware):
    """A `StatsBuffer` for a process that stores outcomes without being a worker, such as a web server.

    Any thread may call it. A timer writes the sums, so that no caller waits for the store. Under a test's clock they
    are written at once.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self.watch_forks()

    def _reset(self) -> None:
        """Start with no sums. After a fork, the parent writes those so far."""
        self._stats = StatsBuffer(self._core)
        self._lock = threading.RLock()  # a signal's handler may cancel a job
        self._timer: threading.Timer | None = None

    def note(self, jobs: list[Row], cause: Cause, started: int = 0, ended: int = 0) -> None:
        """Add the outcomes of these jobs, with their times if they `started`."""
        with self._lock:
            for job in jobs:
                if started:
                    self._stats.note(job, cause, started, ended)
                else:
                    self._stats.count(job.queue, job.task, cause)
            if not (self._core.client.test_clock or (self._timer and self._timer.is_alive())):
                self._timer = threading.Timer(_GAP, self.write)
                self._timer.name, self._timer.daemon = "duly-ledger", True
                self._timer.start()
                atexit.register(self.write)
        if self._core.client.test_clock:
            self.write()

    def write(self) -> None:
        """Store the sums now, and wait for the store."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
                atexit.unregister(self.write)
            self._timer, writing = None, self._stats.write()
        self._core.client.run(writing)
