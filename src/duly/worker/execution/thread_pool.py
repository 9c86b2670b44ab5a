"""The threads on which `def` handlers run."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Final

from duly.model.clock import SECOND, system_clock
from duly.runtime.threads import Wakeup
from duly.worker.contention.admission import CpuAdmission
from duly.worker.execution.job_threads import JobThread
from duly.worker.run import Run

_LONGEST_HOLD: Final = 0.2
_HOLD_STEP: Final = 0.0005
_SIGNAL_GAP: Final = 1.0  # a signal that lands on another thread does not end the main thread's wait


class ThreadPool:
    """Calls `execute` for each run, on threads that are started as needed. The slots bound how many there are.

    Only one thread is woken at a time, and if it finds more work it wakes the next before it starts. That next one
    needs the GIL, which it gets as soon as a handler blocks. So jobs that block spread over many threads at once, while
    quick jobs stay on one or two and do not fight for the GIL.
    """

    def __init__(self, execute: Callable[[Run], None], job_threads: set[JobThread], admission: CpuAdmission) -> None:
        self.queue: deque[Run] = deque()
        """The runs that wait for a thread. `execute` may append one without a wake-up, since its own thread is next."""
        self._execute = execute
        self._job_threads = job_threads
        self._idle: list[tuple[Wakeup, threading.Thread]] = []
        self._admission = admission
        self._waking = False
        self._woken_at = 0.0
        self._closed = False
        self._lent: tuple[Wakeup, JobThread] | None = None

    @property
    def has_lent_thread(self) -> bool:
        return self._lent is not None

    def lend(self, then: Callable[[], object]) -> None:
        """Call `then`, and run jobs on the calling thread until the pool closes. This is for a worker with one slot.

        Other threads run jobs only while this one's handler has given up the slot.
        """
        wakeup, this_thread = self._lent = Wakeup(), JobThread()
        self._job_threads.add(this_thread)
        then()
        while not self._closed:
            self._run_queued(this_thread)
            wakeup.wait(_SIGNAL_GAP)

    def submit(self, run: Run) -> None:
        self.queue.append(run)
        if self._lent and not ((current := self._lent[1].run) and current.started and not current.ended):
            self._lent[0].set()
        elif not self._waking:
            self._wake_one()

    def close(self) -> None:
        """End the idle threads. A thread that is still in a handler ends when the handler does."""
        self._closed = True
        if self._lent:
            self._lent[0].set()
        while self._idle:
            wakeup, thread = self._idle.pop()
            wakeup.set()
            thread.join()

    def _wake_one(self) -> None:
        self._waking, self._woken_at = True, time.monotonic()
        try:
            self._idle.pop()[0].set()
        except IndexError:
            threading.Thread(target=self._serve, name="duly-handler", daemon=True).start()

    def _hold_while_jobs_compute(self) -> None:
        """Start nothing while a running job keeps the GIL, until admission has had time to notice it.

        A dozen jobs that compute would otherwise all have started by then, and none be left for other processes.
        """
        until, least = time.monotonic() + _LONGEST_HOLD, sys.getswitchinterval() / 2
        since = system_clock() - least * SECOND  # among quick jobs, there is nothing to wait for
        runs = {each: run for each in list(self._job_threads) if (run := each.run) and 0 < run.started < since}
        while runs and not self._admission.is_selective and time.monotonic() < until:
            used = {thread: thread.clock.total() for thread in runs}
            time.sleep(_HOLD_STEP)
            if not any(each.run is runs[each] and each.clock.total() > used[each] + least for each in runs):
                return

    def _serve(self) -> None:
        queue, wakeup = self.queue, Wakeup()
        self._job_threads.add(this_thread := JobThread())
        while not self._closed:
            if queue and time.monotonic() > self._woken_at + sys.getswitchinterval():  # it had to wait for the GIL
                self._hold_while_jobs_compute()
            self._waking = False
            self._run_queued(this_thread)
            self._idle.append((wakeup, threading.current_thread()))
            if not self._closed:
                wakeup.wait()

    def _run_queued(self, this_thread: JobThread) -> None:
        queue, execute = self.queue, self._execute
        while queue:
            try:
                run = queue.popleft()
            except IndexError:
                break
            if queue and not self._waking:
                self._wake_one()
            this_thread.run = run
            execute(run)
            this_thread.run = None
