"""Lets claimed jobs start in order, at most `concurrency` at once, on threads or on the event loop."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context

from duly.worker.holder import Holder
from duly.worker.loop import Loop
from duly.worker.perform import Performer
from duly.worker.prefetch import take_stale
from duly.worker.run import Run, stopping
from duly.worker.threads import Threads
from duly.worker.watchdog import Watchdog


class Slots:
    """A run that ends passes its slot straight to the next that waits, so a busy worker takes no lock."""

    def __init__(
        self, holder: Holder, concurrency: int, loop: asyncio.AbstractEventLoop | None, stuck: Callable[[Run], None]
    ) -> None:
        self.waiting: deque[Run] = deque()
        self._holder = holder
        self._free = concurrency
        self._lock = threading.Lock()
        self._context = copy_context()
        self.loop = Loop(loop)
        self._for_loop: deque[Run] = deque()
        self._loop_called = False
        self._tasks: dict[Run, asyncio.Task[None]] = {}  # a loop holds its tasks only weakly
        self._threads = Threads(self._on_thread)
        self._watchdog = Watchdog(self._overdue, stuck)
        self._performer = Performer(holder, self._watchdog, self.loop.submit)

    def offer(self, runs: list[Run]) -> None:
        self.waiting += runs
        self._fill(0)

    def take_back(self, claimed_before: int) -> list[Run]:
        return take_stale(self.waiting, claimed_before)

    def close(self) -> None:
        self._watchdog.close()
        self._threads.close()
        self.loop.close()

    def _fill(self, freed: int) -> None:
        starting = []
        with self._lock:
            self._free += freed
            try:
                while self._free:
                    starting.append(self.waiting.popleft())
                    self._free -= 1
            except IndexError:
                pass
        for run in starting:
            self._start(run)

    def _start(self, run: Run) -> None:
        if not run.definition.is_async:
            return self._threads.submit(run)
        self._for_loop.append(run)
        if not self._loop_called:
            self._loop_called = True
            self.loop.call(self._start_tasks)
        return None

    def _start_tasks(self) -> None:
        self._loop_called = False
        while self._for_loop:
            self._start_task(self._for_loop.popleft())

    def _start_task(self, run: Run) -> None:
        if self._performer.must_record_start(run):
            self._record_start(run)
        else:
            self._tasks[run] = self.loop.get().create_task(self._on_loop(run), context=self._context.copy())

    async def _on_loop(self, run: Run) -> None:
        await self._performer.aperform(run)
        del self._tasks[run]
        if following := self._finish(run):
            (self._start_task if following.definition.is_async else self._start)(following)

    def _on_thread(self, run: Run) -> None:
        if self._performer.must_record_start(run):
            self._record_start(run)
            return
        self._context.copy().run(self._performer.perform, run)
        if following := self._finish(run):
            (self._start if following.definition.is_async else self._threads.inbox.append)(following)

    def _record_start(self, run: Run) -> None:
        """The run keeps its slot meanwhile, but no thread or task: to wake one for each costs more than the write."""

        def go_on(recorded: Future[bool]) -> None:
            run.is_recorded = not recorded.exception() and recorded.result()
            if following := run if run.is_recorded else self._finish(run):
                self._start(following)

        self._holder.desk.submit(self._holder.start(run)).add_done_callback(go_on)

    def _finish(self, run: Run) -> Run | None:
        """The run that takes over the slot."""
        holder = self._holder
        if run.baton and (follower := run.baton.pass_on(run)):
            self.waiting.append(follower)
        holder.finished.append(run)
        holder.bell.ring()
        if run.stop is not None:
            with stopping:
                if run.overdue:
                    return None
        try:
            return self.waiting.popleft()
        except IndexError:
            self._fill(1)
            return None

    def _overdue(self, run: Run) -> None:
        with stopping:
            if run.ended:
                return
            run.overdue = True
        self._holder.note_overdue(run)
        self._fill(1)
