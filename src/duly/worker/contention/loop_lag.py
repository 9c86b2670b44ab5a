"""Measures how long the event loop keeps its jobs waiting, and which job is the cause."""

import asyncio
import gc
from collections import defaultdict
from collections.abc import Collection
from contextvars import Context
from time import monotonic, thread_time
from typing import Any, Final, cast

from duly.client.tasks.current import current_job
from duly.worker.contention.thread_clocks import ThreadClock
from duly.worker.execution.event_loop import EventLoop
from duly.worker.run import Run

_REVIEW_GAP: Final = 0.1


class LoopLag:
    """Measures the loop's lag with probes. A probe is a callback, and until it has run the loop is lagging.

    Lag costs a job nothing while that job awaits something which has not happened yet. Only the loop can tell which
    jobs those are, once it runs again. So lag is excused at first, and a later *review* takes the excuse back from each
    job that has not moved meanwhile.
    """

    def __init__(self, loop: EventLoop) -> None:
        self.clock: ThreadClock | None = None
        """The clock of the loop's thread, once a probe has been answered."""
        self.plan = 1
        """How many jobs moved between the last two reviews."""
        self._loop = loop
        self._sent = self._answered = self._review_at = 0.0
        self._newer: dict[Run, float] = {}  # seconds excused since the last review
        self._older: dict[Run, float] = {}  # seconds excused before it, which the next review may take back
        self._awaited: dict[Run, set[object]] = {}  # the futures of each run at the last review

    @property
    def unanswered_for(self) -> float:
        """The age in seconds of the probe that is on its way, or 0."""
        return monotonic() - self._sent if self._sent > self._answered else 0.0

    def probe(self) -> None:
        """Send a probe, unless one is on its way."""
        if self._sent <= self._answered:
            self._sent = monotonic()
            self._loop.call(self._answer)

    def since(self, start: float, now: float) -> float:
        """Return for how many seconds since `start` a probe was unanswered."""
        end = now if self._sent > self._answered else self._answered
        return max(0.0, end - max(start, self._sent))

    def current(self) -> tuple["asyncio.Task[Any] | None", Run | None]:
        """Return the task that the loop is in the middle of, and the run that it belongs to."""
        task = asyncio.current_task(self._loop.get())
        return task, _run_of(task) if task else None

    def excuse(self, runs: Collection[Run], seconds: float) -> None:
        """Excuse these runs, unless a review finds that they were waiting anyway."""
        newer = self._newer
        for run in runs:
            run.excused += seconds
            newer[run] = newer.get(run, 0.0) + seconds

    def _answer(self) -> None:
        self.clock = self.clock or ThreadClock()
        self._answered = now = max(monotonic(), self._sent)
        if (self._newer or self._older) and now >= self._review_at:
            began = thread_time()
            self._review()
            self._review_at = now + max(_REVIEW_GAP, 20 * (thread_time() - began))

    def _review(self) -> None:
        """Take back the excuses of jobs that have not moved: those whose tasks all await the same futures as before."""
        awaited: dict[Run, set[object]] = defaultdict(set)
        for task in asyncio.all_tasks():
            if run := _run_of(task):
                future = getattr(task, "_fut_waiter", None)
                awaited[run].add(future if future and not future.done() else object())
        unmoved = {run for run, futures in awaited.items() if futures == self._awaited.get(run)}
        for run in unmoved:
            run.excused -= self._older.get(run, 0.0)
        newer, self._newer = self._newer, {}
        self._older = {run: newer[run] for run in unmoved if run in newer}
        self._awaited = awaited
        self.plan = max(1, len(awaited) - len(unmoved))


def _run_of(task: "asyncio.Task[Any]") -> Run | None:
    if hasattr(task, "get_context"):
        context = task.get_context()
    else:  # Python 3.11 has no other way to reach it
        context = next((each for each in gc.get_referents(task) if isinstance(each, Context)), Context())
    return cast("Run | None", context.get(current_job))
