"""Handles of an offline app look in the spool as well as in the store."""

import sys
import time
from collections.abc import Callable
from typing import Any, Final

from duly.client.checks import Duration
from duly.client.jobs.handle import Handle, deadline_in, time_left
from duly.features.offline.spool import Spool
from duly.model.errors import ResultTimeout
from duly.runtime.procedures import Procedure, off_loop, wait

_POLL: Final = 0.05


class SpoolHandle(Handle[Any], kw_only=True):
    """A handle for a job that may still be in the spool.

    It asks the spool first. A job leaves the spool only after it is in the store, so it is always in at least one of
    them.
    """

    find_spool: Callable[[], Spool | None]

    def result(self, timeout: Duration | None = None) -> Any:
        self._core.client.run(self._until_stored(deadline := deadline_in(timeout)))
        return super().result(time_left(deadline))

    async def aresult(self, timeout: Duration | None = None) -> Any:
        await self._core.client.arun(self._until_stored(deadline := deadline_in(timeout)))
        return await super().aresult(time_left(deadline))

    def cancel(self) -> bool:
        cancelled = self._cancel_in_spool()
        return super().cancel() if cancelled is None else cancelled

    async def acancel(self) -> bool:
        cancelled = await self._core.client.arun(off_loop(self._cancel_in_spool))
        return await super().acancel() if cancelled is None else cancelled

    def _cancel_in_spool(self) -> bool | None:
        spool = self.find_spool()
        return spool.cancel(self.id) if spool and spool.head else None

    def _until_stored(self, deadline: float | None) -> Procedure[None]:
        """Wait until the job has left the spool."""
        spool, number = yield from off_loop(self._locate)
        while spool and 0 < spool.head <= number:
            if time_left(deadline) == 0:
                raise ResultTimeout(
                    f"job {self.id} still waits in {spool.path} for the store. Ask again, or cancel it."
                )
            yield from wait(lambda: time.sleep(_POLL), lambda: sys.modules["asyncio"].sleep(_POLL))

    def _locate(self) -> tuple[Spool | None, int]:
        spool = self.find_spool()
        return spool, spool.number(self.id) if spool and spool.head else 0
