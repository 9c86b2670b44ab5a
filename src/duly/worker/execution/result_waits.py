"""Lets a job that waits for another job's result give up its slot, so that parents cannot starve their children."""

import asyncio
import os
import threading
from collections import Counter
from collections.abc import Callable
from time import monotonic
from typing import Any, Final

from msgspec.structs import replace

from duly.client.extend.plan import MovePlan
from duly.client.jobs.control import rewrite_notes
from duly.client.tasks.definition import Definition
from duly.model.errors import DulyError
from duly.model.notes import decode_notes, own_rank
from duly.model.reads import JobsById
from duly.model.rows import rank_of, split_rank
from duly.model.writes import Change
from duly.runtime.procedures import Procedure, Request, read
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.run import Run, stop_lock
from duly.worker.timeouts.thread_interrupts import Interrupted, absorb_interrupt

_MOST_THREADS: Final = 256
_MOST_COROUTINES: Final = 10_000
_LONGEST_WAIT_FOR_SLOT: Final = 1.0
_POSTPONE_GAP: Final = 0.005
_POSTPONE_LEAST: Final = 0.05
_POSTPONE_MOST: Final = 5.0


class PendingWait:
    """One call of `result` or `aresult` inside a job. This is the `ResultWait` that a handle sees."""

    def __init__(self, waits: "ResultWaits", run: Run, id: str, wake: Callable[[], object]) -> None:
        self.run = run
        self.id = id
        self.wake = wake
        self._waits = waits

    def is_over(self, has_result: bool) -> bool:
        """Whether the caller may go on with the result. Raises `Interrupted` if its run is being stopped."""
        run = self.run
        with stop_lock:
            absorb_interrupt()
            if run.stop is None or run.ended or (run.definition.is_async and asyncio._get_running_loop()):
                return has_result and self._waits.may_resume(self)
            # This counts as the run's one interruption. A second would land in the handler's clean-up.
            run.interrupted |= run.runner == threading.get_ident() and run.is_forced
        raise Interrupted

    def end(self) -> None:
        with stop_lock:
            absorb_interrupt()
            self._waits.end(self)


class ResultWaits:
    """Tracks the runs that wait for results. A run has no slot from its first wait until the end of its last.

    Once it has the result, the run is the next to get a slot. It takes one beyond `concurrency` if its wait ends in any
    other way, or if none comes free for a second, since the jobs in the slots may need a lock that it holds.

    Each waiting job keeps its thread or task, so two rules bound their number. Once as many wait as there are slots,
    the jobs that they wait for go to the front of their queues. And past a fixed number, further jobs of the waiting
    tasks are postponed, unless they are awaited themselves.

    `stop_lock` protects all of this, so that no timeout can interrupt a handler's thread halfway through.
    """

    def __init__(
        self, claimed_jobs: ClaimedJobs, concurrency: int, free: Callable[[], None], take: Callable[[bool], bool]
    ) -> None:
        """`free` gives a slot back. `take` takes one if there is one, or in any case if it is given True."""
        self.resuming: dict[Run, None] = {}
        """The runs that have their results and wait for a slot, in order."""
        self.tasks: Counter[Definition] = Counter()
        """How many runs of each task are waiting."""
        self._claimed_jobs = claimed_jobs
        self._concurrency = concurrency
        self._free = free
        self._take = take
        self._pid = os.getpid()
        self._awaited: Counter[str] = Counter()
        self._unpromoted: dict[PendingWait, None] = {}
        self._is_promoting = False
        self._changed_at = self._resumed_at = 0.0

    def begin(self, run: Run, id: str, awaited: Definition | None, wake: Callable[[], object]) -> PendingWait | None:
        """Note that a run waits for job `id`. `awaited` is that job's task, if the wait blocks the caller's thread."""
        if os.getpid() != self._pid:
            return None
        on_loop = isinstance(run.runner, asyncio.Task) and run.runner.get_loop() is asyncio._get_running_loop()
        if on_loop and awaited and awaited.is_async and not awaited.remote:
            raise DulyError(
                f"cannot wait for job {id} with result() in an `async def` handler: that blocks the event loop, which "
                f"{awaited.name} needs. Write `await handle.aresult()`."
            )
        with stop_lock:
            absorb_interrupt()
            is_first, waits = run.waits is None, run.waits or set()
            run.waits = waits
            if run.ended or run.overdue:
                return None
            if is_first and run.notes.features:
                self._claimed_jobs.session.submit(self._run_wait_hooks(run))
            if not waits:
                self.tasks[run.definition] += 1
            waits.add(wait := PendingWait(self, run, id, wake))
            self._awaited[id] += 1
            self._unpromoted[wait] = None
            self._changed_at = monotonic()
            if run in self.resuming:  # the run waits again, so its other wait may end without a slot
                del self.resuming[run]
                run.wake_waits()
            self._claimed_jobs.awaiting_results.add(run)
            if len(self._claimed_jobs.awaiting_results) >= self._concurrency and not self._is_promoting:
                self._is_promoting = True
                self._claimed_jobs.session.submit(self._promote())
            if run.has_slot:
                run.has_slot = False
                self._free()
        self._claimed_jobs.wakeup.set()
        return wait

    def may_resume(self, wait: PendingWait) -> bool:
        """Whether a wait that has its result may end now. If not, it is woken when its run has a slot."""
        run = wait.run
        if run.has_slot or run.ended or run.overdue or run.waits != {wait}:
            return True
        if not self.resuming:
            self._resumed_at = monotonic()
        self.resuming[run] = None
        self._claimed_jobs.awaiting_results.discard(run)
        self.resume()
        return run.has_slot

    def end(self, wait: PendingWait) -> None:
        run = wait.run
        if not run.waits or wait not in run.waits:
            return
        run.waits.remove(wait)
        self._unpromoted.pop(wait, None)
        self._changed_at = monotonic()
        _subtract(self._awaited, wait.id)
        if not run.waits:
            _subtract(self.tasks, run.definition)
            self.resuming.pop(run, None)
            self._claimed_jobs.awaiting_results.discard(run)
            if not (run.has_slot or run.ended or run.overdue):
                run.has_slot = self._take(True)

    def forget(self, run: Run) -> None:
        """End the waits of a run that has ended or is overdue. A thread or task that it left behind may have one."""
        with stop_lock:
            for wait in list(run.waits or ()):
                self.end(wait)
                wait.wake()

    def resume(self) -> None:
        """Give the free slots to the runs that have their results."""
        with stop_lock:
            while self.resuming and self._take(monotonic() > self._resumed_at + _LONGEST_WAIT_FOR_SLOT):
                del self.resuming[run := next(iter(self.resuming))]
                run.has_slot, self._resumed_at = True, monotonic()
                run.wake_waits()

    def postpones(self, run: Run) -> bool:
        """Decide whether a job is to start later, because too many like it are waiting. If so, set its delay."""
        with stop_lock:
            is_async = run.definition.is_async
            if run.definition not in self.tasks or run.id in self._awaited:
                return False
            waiting = sum([count for task, count in self.tasks.items() if task.is_async == is_async])
            if waiting < max(_MOST_COROUTINES if is_async else _MOST_THREADS, self._concurrency):
                return False
            # Postponed jobs come back one by one. The longer no wait has begun or ended, the later they do.
            now, claimed_jobs = monotonic(), self._claimed_jobs
            pause = min(max(now - self._changed_at, _POSTPONE_LEAST), _POSTPONE_MOST)
            claimed_jobs.postponed_until = max(claimed_jobs.postponed_until + _POSTPONE_GAP, now + pause)
            run.snooze = claimed_jobs.postponed_until - now
            return True

    def _promote(self) -> Procedure[None]:
        """Move the awaited jobs ahead of all that came after their parents, within their own priority."""
        with stop_lock:
            parents, self._unpromoted = {wait.id: wait.run for wait in self._unpromoted}, {}
            self._is_promoting = False
        moves: list[Change] = []
        for job in (yield from read(JobsById(list(parents)))) if parents else ():
            parent = parents[job.id]
            _, instant, lifo = split_rank(own_rank(parent.row, parent.notes))
            rank = rank_of(split_rank(job.rank)[0], instant + 1 if lifo else instant - 1, lifo)
            if job.state == "ready" and rank < job.rank and (notes := decode_notes(job.notes)).rank is None:
                moves.append(replace(rewrite_notes(job, notes), rank=rank))
        if moves:
            yield Request(moves)  # one that is refused has been claimed meanwhile

    def _run_wait_hooks(self, run: Run) -> Procedure[None]:
        """Tell features that the run has begun to wait, and store whatever writes they add."""

        def plan() -> Change:
            notes = replace(run.notes)
            move_plan = MovePlan("start", rewrite_notes(run.row, notes), notes, run.definition)
            for hook in self._claimed_jobs.core.hooks.on_wait:
                hook(move_plan)
            return move_plan.change()

        if type(change := plan()) is tuple and len(change) > 1:
            yield from self._claimed_jobs.rewrite(run, plan)


def _subtract(counter: Counter[Any], key: object) -> None:
    counter[key] -= 1
    if not counter[key]:
        del counter[key]
