"""Starts claimed jobs in order, at most `concurrency` at once, on threads or on the event loop."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any

from duly.model.clock import NEVER
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.claiming.prefetch import take_stale
from duly.worker.contention.admission import Usage
from duly.worker.contention.monitor import ContentionMonitor
from duly.worker.execution.event_loop import EventLoop
from duly.worker.execution.handler_runner import HandlerRunner
from duly.worker.execution.result_waits import ResultWaits
from duly.worker.execution.thread_pool import ThreadPool
from duly.worker.run import Run, stop_lock
from duly.worker.timeouts.watchdog import Watchdog


class Slots:
    """A worker's slots. Each runs one job at a time, and the other claimed jobs wait for one in `waiting`.

    The worker's thread calls `offer`. A run then goes through `_start`, `_on_thread` or `_on_loop`, and `_finish`,
    which leaves it in `ClaimedJobs.finished` for the worker's thread to store. A run that ends passes its slot straight
    to the next one, so a busy worker takes no lock.
    """

    def __init__(
        self,
        claimed_jobs: ClaimedJobs,
        concurrency: int,
        loop: asyncio.AbstractEventLoop | None,
        stuck: Callable[[Run], None],
    ) -> None:
        self.waiting: deque[Run] = deque()
        self._admission = claimed_jobs.admission
        self._claimed_jobs = claimed_jobs
        self._free = concurrency  # below 0 if jobs that waited for results have resumed with no slot free
        self._lock = threading.Lock()
        self._context = copy_context()
        self.loop = EventLoop(loop)
        self._for_loop: deque[Run] = deque()  # async runs that have a slot, until a task begins for each
        self._is_loop_called = False
        self._tasks: dict[Run, object] = {}  # a loop holds its tasks only weakly
        self.threads = ThreadPool(self._on_thread, claimed_jobs.threads, self._admission)
        self._waits = ResultWaits(claimed_jobs, concurrency, lambda: self._fill(1), self._take)
        claimed_jobs.begin_wait = self._waits.begin
        self._monitor = ContentionMonitor(claimed_jobs, self.loop, self._tasks, self._on_sample)
        self._watchdog = Watchdog(self._on_overdue, stuck, self._monitor.excused)
        self._handler_runner = HandlerRunner(claimed_jobs, self._watchdog, self._submit_to_loop)

    @property
    def loop_blocked_for(self) -> float:
        """For how many seconds the event loop has been blocked, while it has jobs."""
        return self._monitor.lag.unanswered_for

    def offer(self, runs: list[Run]) -> None:
        """Start these runs as slots come free. One that admission refuses counts as finished, and is handed back."""
        self._monitor.wake()
        if self._admission.is_selective:
            claimed, runs = runs, []
            for run in claimed:
                (runs if self._admission.admits(run) else self._claimed_jobs.finished).append(run)
        self.waiting += runs
        self._fill(0)

    def take_stale(self, claimed_before: int) -> list[Run]:
        """Remove and return the runs that have waited too long for a slot."""
        return take_stale(self.waiting, claimed_before)

    def close(self) -> None:
        self._watchdog.close()
        self._monitor.close()
        self.threads.close()
        self.loop.close()

    def _fill(self, freed: int) -> None:
        """Add `freed` slots, and give all free slots to runs: first to those that resume, then to new ones."""
        starting = []
        with self._lock:
            self._free += freed
        if self._waits.resuming:
            self._waits.resume()
        with self._lock:
            try:
                while self._free > 0:
                    starting.append(self.waiting.popleft())
                    self._free -= 1
            except IndexError:
                pass
        for run in starting:
            self._start(run)

    def _take(self, even_if_full: bool) -> bool:
        with self._lock:
            is_taken = even_if_full or self._free > 0
            self._free -= is_taken
        return is_taken

    def _start(self, run: Run) -> None:
        if not run.definition.is_async:
            self.threads.submit(run)
            return
        self._for_loop.append(run)
        if not self._is_loop_called:
            self._is_loop_called = True
            self.loop.call(self._start_tasks)

    def _start_tasks(self) -> None:
        """Make a task for each run that waits for the loop. Later runs must let the loop take a turn first."""
        self._is_loop_called, start_task = False, self.loop.task_starter()
        for _ in range(len(self._for_loop)):
            start_task(self._on_loop(), context=self._context.copy())

    async def _on_loop(self) -> None:
        """Run the next async job. It is taken only now, so that a blocked loop's runs can still be handed back."""
        try:
            run = self._for_loop.popleft()
        except IndexError:
            return
        if not ((self._admission.is_selective or self._waits.tasks) and self._refuses(run)):
            if self._handler_runner.must_record_start(run):
                self._record_start(run)
                return
            self._tasks[run] = asyncio.current_task()
            await self._handler_runner.arun(run)
            del self._tasks[run]
        if next_run := self._finish(run):
            self._start(next_run)

    def _on_thread(self, run: Run) -> None:
        if not ((self._admission.is_selective or self._waits.tasks) and self._refuses(run)):
            if self._handler_runner.must_record_start(run):
                self._record_start(run)
                return
            run.context = self._context.copy()
            run.context.run(self._handler_runner.run, run)
            run.context = None  # it holds the run, and a cycle would wait for the collector
        if next_run := self._finish(run):
            (self._start if next_run.definition.is_async else self.threads.queue.append)(next_run)

    def _submit_to_loop(self, run: Run, awaitable: Awaitable[Any]) -> Future[Any]:
        """Await a coroutine on the loop, on behalf of a `def` handler."""
        future = self._tasks[run] = self.loop.submit(awaitable)
        future.add_done_callback(lambda _: self._tasks.pop(run, None))
        return future

    def _refuses(self, run: Run) -> bool:
        return self._waits.postpones(run) or not self._admission.admits(run)

    def _record_start(self, run: Run) -> None:
        """Store that the run begins, and then start it again.

        The run keeps its slot meanwhile, but no thread or task: to wake one for each costs more than the write.
        """

        def on_recorded(recorded: Future[bool]) -> None:
            run.is_start_recorded = not recorded.exception() and recorded.result()
            if next_run := run if run.is_start_recorded else self._finish(run):
                self._start(next_run)

        self._claimed_jobs.session.submit(self._claimed_jobs.record_start(run)).add_done_callback(on_recorded)

    def _finish(self, run: Run) -> Run | None:
        """Pass a run to the worker's thread, and return the run that takes over its slot, if any."""
        claimed_jobs = self._claimed_jobs
        if run.permit and (standby_run := run.permit.pass_on(run)):
            self.waiting.append(standby_run)
        if run.stop is not None or run.waits is not None:
            self._waits.forget(run)
        claimed_jobs.finished.append(run)
        claimed_jobs.wakeup.set()
        if not run.has_slot or self._free < 0 or self._waits.resuming:
            self._fill(int(run.has_slot))
            return None
        try:
            return self.waiting.popleft()
        except IndexError:
            self._fill(1)
            return None

    def _on_overdue(self, run: Run) -> None:
        """Free the slot of a handler that has ignored its timeout. The watchdog's thread calls this."""
        with stop_lock:
            if run.ended:
                return
            run.overdue = True
            self._waits.forget(run)
            # The next job would run beside this one, and not on the main thread. It waits for a new process instead.
            freed = int(run.has_slot and not self.threads.has_lent_thread)
            if freed:
                run.has_slot = False
        self._claimed_jobs.note_overdue(run)
        self._fill(freed)

    def _on_sample(self, elapsed: float, active: Collection[Run], usage: Usage | None) -> None:
        """Act on a sample of the contention monitor, on the monitor's thread."""
        admission = self._admission
        admission.note(active, usage, self._monitor.is_loop_blocked)
        if admission.is_loop_blocked:
            for run in take_stale(self._for_loop, NEVER):
                admission.refuse(run)
                if next_run := self._finish(run):
                    self._start(next_run)
        if self._waits.resuming:
            for run in list(self._waits.resuming):
                run.excused += elapsed
            self._waits.resume()
        if admission.has_new_room():
            self._claimed_jobs.wakeup.set()
