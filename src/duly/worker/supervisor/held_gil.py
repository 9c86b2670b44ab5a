"""Finds the job that holds a child's GIL past its timeout, and plans what becomes of the killed child's jobs."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Final, NamedTuple

from duly.client.core import Core
from duly.client.extend.plan import Cause
from duly.model.notes import Notes
from duly.model.rows import Row
from duly.model.writes import Change
from duly.worker.completion import failures
from duly.worker.completion.outcomes import plan_recovery, record_failure
from duly.worker.run_state import RunState
from duly.worker.timeouts.timeout_table import TimedAttempt

_SAMPLE: Final = 0.5
_COMPUTING: Final = 0.03  # CPU seconds in a sample. Waiting for the GIL takes far less.


class KillReason(NamedTuple):
    """Why a supervisor has killed its child. With neither field set, the child only outlasted its grace."""

    timed_out: Sequence[TimedAttempt] = ()  # the attempts that held the GIL
    is_unsure: bool = False  # any of the child's jobs may have held the GIL

    def plan(self, core: Core, job: Row, notes: Notes) -> tuple[Cause, Change]:
        """Plan what becomes of one of the killed child's jobs.

        A job that held the GIL has timed out, and the others are handed back. Any job that may have held it runs in a
        process of its own from now on.
        """
        attempt = next((each for each in self.timed_out if each.job == job.id.encode()), None)
        notes.alone = notes.alone or self.is_unsure or attempt is not None
        if attempt and not notes.overdue:
            _record_timeout(core, job, notes, attempt)
        if attempt or notes.cancel or notes.overdue or notes.reason or notes.at_most_once:
            return plan_recovery(core, job, notes)
        notes.begun = False
        return "interrupt", core.move(job, notes, "interrupt", "ready")


def find_kill_reason(pid: int, overdue: Sequence[TimedAttempt], claimed: Sequence[Row]) -> KillReason | None:
    """Decide whether to kill a child that has gone silent. `claimed` is enough of its jobs to tell one from several.

    Returns None if the GIL is held by a job that is within its timeout, or that has none.
    """
    computing, blocked = _sample_threads(pid)
    suspects = [each for each in overdue if each.thread in (computing or blocked)]
    if computing and not suspects:
        return None
    if len(claimed) == 1:
        return KillReason(overdue)
    timed_out = [each for each in suspects if not each.shares_thread]
    return KillReason(timed_out) if timed_out and (computing or len(timed_out) == 1) else KillReason(is_unsure=True)


def _sample_threads(pid: int) -> tuple[set[int], set[int]]:
    """Return the ids of the threads that compute, and of those that stay in one blocking call.

    A thread that waits for the GIL is neither: it wakes every few milliseconds to ask again. Both sets are empty on a
    system that does not report on threads.
    """
    before = _thread_counters(pid)
    time.sleep(_SAMPLE)
    computing, blocked = set(), set()
    for thread, (cpu, sleeps) in _thread_counters(pid).items():
        if thread in before:
            used, has_woken = cpu - before[thread][0], sleeps != before[thread][1]
            if used > (_COMPUTING if has_woken else 0):
                computing.add(thread)
            elif not has_woken:
                blocked.add(thread)
    return computing, blocked


def _thread_counters(pid: int) -> dict[int, tuple[float, int]]:
    """Return each thread's CPU time, and how often it has gone to sleep."""
    import psutil  # type: ignore[import-untyped,unused-ignore]

    counters = {}
    with suppress(psutil.Error):
        for thread in psutil.Process(pid).threads() if psutil.LINUX else ():
            sleeps = psutil.Process(thread.id).num_ctx_switches().voluntary
            counters[thread.id] = thread.user_time + thread.system_time, sleeps
    return counters


def _record_timeout(core: Core, job: Row, notes: Notes, attempt: TimedAttempt) -> None:
    """Add the timeout to the job's notes. If only the child knew the task, the job counts a crash instead."""
    find = core.ports.find_task
    if definition := core.tasks.get(job.task) or (find and find(job.task)):
        run = RunState(job, notes, definition, notes.attempts + 1, attempt.started, core.client.clock())
        record_failure(notes, run, failures.from_timeout(run, None), run.ended)
        notes.started, notes.overdue = attempt.started, True
