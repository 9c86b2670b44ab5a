"""Measures how the jobs of one process hold each other up: at the GIL, on the cores and on the event loop.

Python does not say how long a thread has waited for the GIL. But the monitor's own thread has to wait for it too, so
how late that thread wakes is the measure. Each other thread's CPU clock tells whether it was waiting as well, and who
made it wait.
"""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from math import inf
from time import monotonic, process_time, thread_time
from typing import Final

from duly.model.clock import SECOND
from duly.runtime.threads import Wakeup, start_thread
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.contention.admission import Usage
from duly.worker.contention.loop_lag import LoopLag
from duly.worker.contention.thread_clocks import ThreadClock
from duly.worker.execution.event_loop import EventLoop
from duly.worker.run import Run

_LONG_PAUSE: Final = 0.025  # seconds between samples
_SHORT_PAUSE: Final = 0.001  # likewise, while long jobs compete
_REST: Final = 20  # a pause is at least this many times the cost of a sample, which grows with the number of jobs
_WINDOW: Final = 0.05
_LINGER: Final = 1.0  # how long sampling goes on after the last job
_BLOCKED_AFTER: Final = 0.1
_FULL: Final = 0.85  # of the cores
_PARALLEL: Final = 1.5  # cores; the jobs compute outside the GIL
_COMPUTING: Final = 0.0005  # seconds of CPU between two samples
_NOISE: Final = 5  # by this factor, the CPU time of two threads that wait for the GIL may differ
_GIL_CAPACITY: Final = 2  # one would leave the GIL unused while the next job is claimed


class _Window:
    """The sums over the samples of one window, in seconds.

    `late` is how late the monitor woke, `lag` is the event loop's, and `queued` is what runs waited for a core.
    """

    def __init__(self) -> None:
        self.used: dict[Run, float] = defaultdict(float)
        self.elapsed = self.cpu = self.late = self.lag = self.queued = 0.0


class _CpuTotals:
    """The CPU time of one run, and that of the whole process when the run was first seen."""

    def __init__(self, process_at_start: float) -> None:
        self.process_at_start = process_at_start
        self.own = 0.0


class ContentionMonitor:
    """Samples the worker's threads, and adds to each run's `excused` the time that other jobs took from it.

    The monitor has a thread of its own, which samples only while the worker has jobs. After each sample it calls
    `on_sample` with the seconds since the previous one, the runs that were active, and their usage if a window has
    ended. `on_loop` is the live collection of the runs that are on the event loop.
    """

    def __init__(
        self,
        claimed_jobs: ClaimedJobs,
        loop: EventLoop,
        on_loop: Collection[Run],
        on_sample: Callable[[float, Collection[Run], Usage | None], None],
    ) -> None:
        self.lag = LoopLag(loop)
        self.is_loop_blocked = False
        """Whether one step of one task has had the loop for so long that no job should be started there."""
        self._claimed_jobs = claimed_jobs
        self._on_loop = on_loop
        self._on_sample = on_sample
        self._cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._lock = threading.Lock()
        self._wakeup = Wakeup()
        self._thread: threading.Thread | None = None
        self._clock: ThreadClock | None = None
        self._closed = False
        self._pause, self._due = _LONG_PAUSE, inf
        self._sampled = self._cpu = self._task_since = 0.0
        self._task: object = None
        self._seen: set[Run] = set()
        self._window = _Window()
        self._totals: dict[Run, _CpuTotals] = {}
        self._is_contended = False

    def wake(self) -> None:
        """Start sampling, if the monitor is idle. Call this before jobs start."""
        if self._due == inf:
            with self._lock:
                self._sampled, self._cpu = monotonic(), process_time()
                self._pause, self._due = _LONG_PAUSE, self._sampled + _LONG_PAUSE
            self._thread = self._thread or start_thread("contention", self._run)
            self._wakeup.set()

    def excused(self, run: Run) -> float:
        """Return the seconds that a run's timeout does not count. After a stall, this first takes the missed sample."""
        with self._lock:
            if monotonic() > self._due + _LONG_PAUSE:
                self._sample()
        return run.excused

    def close(self) -> None:
        self._closed = True
        if self._thread:
            self._wakeup.set()
            self._thread.join()

    def _run(self) -> None:
        self._clock, busy_at = ThreadClock(), monotonic()
        while not self._closed:
            if self._wakeup.wait(None if self._due == inf else self._pause):
                continue
            with self._lock:
                self._sample()
                if self._claimed_jobs.runs or self._claimed_jobs.lost:
                    busy_at = self._sampled
                elif self._sampled > busy_at + _LINGER:
                    due, self._due = self._due, inf
                    if self._claimed_jobs.runs:  # jobs arrived just now, and `wake` saw no need to act
                        self._due = due
            if self._on_loop:
                self.lag.probe()

    def _sample(self) -> None:
        now, cpu, began = monotonic(), process_time(), thread_time()
        elapsed, total = max(now - self._sampled, 1e-6), cpu - self._cpu
        late = min(max(now - self._due, 0.0), elapsed)
        monitor_cpu = self._clock.advance() if self._clock else 0.0

        def waited(own: float) -> float:
            """Return how long a job that used `own` seconds of CPU has waited for others to free the GIL."""
            # A thread that waits for the GIL wakes every few milliseconds, like the monitor's. A blocked one does not.
            awake = min(1.0, _NOISE * own / monitor_cpu) if monitor_cpu else float(own > 0)
            seconds = late * awake * (1 - own / max(total, own, elapsed / 10))
            return max(0.0, min(seconds, elapsed - own))

        used = self._sample_threads(cpu, waited)
        lag = max(self.lag.since(self._sampled, now), late) if self._on_loop else 0.0
        self._sample_loop(now, lag, total, used, waited)

        # The time before a run was first seen may be that of the jobs before it on its thread.
        seen_before = {run: own for run, own in used.items() if run in self._seen}
        self._seen |= used.keys()
        usage = self._add_to_window(elapsed, total, late, lag, seen_before)
        self._on_sample(elapsed, used, usage)
        is_competing = used and (self._is_contended or (seen_before and max(late, lag) > sys.getswitchinterval() / 2))
        self._pause = max(_SHORT_PAUSE if is_competing else _LONG_PAUSE, _REST * (thread_time() - began) - late)
        if self._clock:
            self._clock.advance()
        self._sampled, self._cpu, self._due = now, cpu, now + self._pause  # a wait for the GIL in here is late too

    def _sample_threads(self, cpu: float, waited: Callable[[float], float]) -> dict[Run, float]:
        """Excuse the runs whose threads were active, and return the CPU time of each."""
        used: dict[Run, float] = defaultdict(float)
        queued: dict[Run, float] = {}
        for thread in list(self._claimed_jobs.threads):
            if (run := thread.run) and run.started and not run.ended and (own := thread.clock.advance()):
                used[run] += own
                if own > _COMPUTING:
                    queued[run] = max(queued.get(run, 0.0), thread.clock.advance_queued())
        instant = self._claimed_jobs.core.client.clock()
        for run, own in used.items():
            totals = self._totals.get(run) or self._totals.setdefault(run, _CpuTotals(self._cpu))
            totals.own += own
            # Of its wait for a core, other jobs are the cause in proportion to their share of the process's CPU time.
            for_core = queued.get(run, 0.0) * (1 - totals.own / max(cpu - totals.process_at_start, totals.own))
            self._window.queued += for_core if totals.own > own else 0.0
            most = (instant - run.started) / SECOND - totals.own - run.excused
            run.excused += max(0.0, min(waited(own) + for_core, most))
        return used

    def _sample_loop(
        self, now: float, lag: float, total: float, used: dict[Run, float], waited: Callable[[float], float]
    ) -> None:
        """Charge the loop's lag to the job that is running there, and excuse the others."""
        own = self.lag.clock.advance() if self.lag.clock else 0.0
        task, current = self.lag.current() if lag else (None, None)
        if task is not self._task:
            self._task, self._task_since = task, now
        self.is_loop_blocked = min(self.lag.unanswered_for, now - self._task_since) > _BLOCKED_AFTER
        if lag < _SHORT_PAUSE:
            return
        if current and current not in used:
            current.excused += (seconds := waited(own))
            used[current] = lag - seconds
        # Between two steps no task is current. Then the jobs that keep moving share the charge for the loop's CPU.
        share = 1.0 if task else 1 - own / max(total, own, lag / 10) / self.lag.plan
        instant = self._claimed_jobs.core.client.clock()
        since = instant - round(lag * SECOND)
        timed = [run for run in list(self._on_loop) if run.started and run not in used and run.timeout > 0]
        self.lag.excuse([run for run in timed if run.started <= since], lag * share)
        for run in timed:
            if run.started > since:
                self.lag.excuse([run], max(0, instant - run.started) / SECOND * share)

    def _add_to_window(
        self, elapsed: float, cpu: float, late: float, lag: float, used: dict[Run, float]
    ) -> Usage | None:
        """Add a sample to the current window. If that completes the window, return its usage."""
        window = self._window
        window.elapsed += elapsed
        window.cpu += cpu
        window.late += late
        window.lag += lag
        for run, own in used.items():
            window.used[run] += own
        if window.elapsed < _WINDOW:
            return None
        self._window = _Window()
        self._totals = {run: totals for run, totals in self._totals.items() if not run.ended}
        self._seen = {run for run in self._seen if not run.ended}
        self._is_contended = max(window.late, window.lag) > window.elapsed / 3
        cores = window.cpu / window.elapsed
        if self._is_contended and cores < _PARALLEL:
            return Usage(window.used, window.cpu, _GIL_CAPACITY)
        lacks_cores = self._is_contended or window.queued > window.elapsed or cores > _FULL * self._cores
        return Usage(window.used, window.cpu, max(self._cores, _GIL_CAPACITY) if lacks_cores else None)
