"""Waits for a group to finish, by polling its keeper's record. A job that waits gives up its slot meanwhile."""

from collections.abc import Callable
from contextlib import closing, suppress
from typing import Final

from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.jobs.handle import deadline_in, time_left
from duly.client.tasks.acting_job import ResultWait, acting_job
from duly.features.groups.info import GroupInfo, find_if_finished
from duly.model.errors import ResultTimeout, StoreUnavailable
from duly.runtime.procedures import Procedure
from duly.runtime.threads import Wakeup

_FIRST_PAUSE: Final = 0.002
_LONGEST_PAUSE: Final = 0.25
_GROWTH: Final = 1.25


def wait_for(core: Core, id: str, timeout: Duration | None) -> GroupInfo:
    wakeup = Wakeup()
    with closing(_GroupWait(core, id, timeout, wakeup.set)) as wait:
        while True:
            core.client.run(wait.poll())
            if info := wait.result():
                return info
            wakeup.wait(wait.next_pause())


async def async_wait_for(core: Core, id: str, timeout: Duration | None) -> GroupInfo:
    import asyncio  # sync programs never need it, and it is slow to import

    with closing(_GroupWait(core, id, timeout, lambda: None)) as wait:
        while True:
            await core.client.arun(wait.poll())
            if info := wait.result():
                return info
            await asyncio.sleep(wait.next_pause())


class _GroupWait:
    """One wait for a group. The caller polls until there is a result, and pauses in between."""

    def __init__(self, core: Core, id: str, timeout: Duration | None, wake: Callable[[], object]) -> None:
        self._core = core
        self._id = id
        self._deadline = deadline_in(timeout)
        self._pause = _FIRST_PAUSE
        self._info: GroupInfo | None = None
        self._slot: ResultWait | None = job.begin_wait(id, None, wake) if (job := acting_job()) else None

    def poll(self) -> Procedure[None]:
        with suppress(StoreUnavailable):
            self._info = self._info or (yield from find_if_finished(self._id))

    def result(self) -> GroupInfo | None:
        """Return the finished group, once the caller may go on."""
        return self._info if self._slot is None or self._slot.is_over(self._info is not None) else None

    def next_pause(self) -> float:
        """Return how long to pause before the next poll, or raise if the time is up."""
        if self._info:  # it only waits for a slot
            return _FIRST_PAUSE
        left = time_left(self._deadline)
        if left is None and self._core.client.test_clock:
            raise ResultTimeout(f"group {self._id} has not finished. Call jobs.drain() or jobs.advance(...) to run it.")
        if left == 0:
            raise ResultTimeout(f"group {self._id} has not finished yet. It goes on; ask again, or cancel it.")
        self._pause = min(self._pause * _GROWTH, _LONGEST_PAUSE)
        return min(self._pause, left or _LONGEST_PAUSE)

    def close(self) -> None:
        if self._slot:
            self._slot.end()
