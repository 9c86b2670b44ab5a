"""This module reads, awaits and cancels a job that may still be in the outbox."""

import time
from contextlib import nullcontext
from typing import Any, Final, TypeVar, cast

from asgiref.sync import sync_to_async
from django.db import DatabaseError, connections, transaction

from duly.client.checks import Duration
from duly.client.jobs.handle import Handle, deadline_in, time_left
from duly.contrib.django.core import ProjectCore
from duly.contrib.django.outbox.sweeper import sweep
from duly.contrib.django.outbox.table import Entry, OutboxTable
from duly.contrib.django.transactions import is_open
from duly.model.errors import ResultTimeout, StoreFull, StoreUnavailable
from duly.model.ids import is_id
from duly.model.rows import Row
from duly.runtime.procedures import Procedure, wait

R_co = TypeVar("R_co", covariant=True)

_PAUSE: Final = 0.5


class OutboxHandle(Handle[R_co], kw_only=True):
    """The handle of a job that was enqueued in a transaction.

    Until the commit, `uncommitted` is the job's entry, and `written_to` is its table, if any. After a failed send,
    `left_in` is the table, and the handle sends the job before it asks the store about it.
    """

    left_in: OutboxTable | None = None
    uncommitted: Entry | None = None
    written_to: OutboxTable | None = None

    def result(self, timeout: Duration | None = None) -> R_co:
        return super().result(self._wait_until_sent(deadline_in(timeout)))

    async def aresult(self, timeout: Duration | None = None) -> R_co:
        if self.left_in:
            timeout = await sync_to_async(self._wait_until_sent)(deadline_in(timeout))
        return await super().aresult(timeout)

    def cancel(self) -> bool:
        return self._cancel_or_send() or super().cancel()

    async def acancel(self) -> bool:
        return await sync_to_async(self._cancel_or_send)() or await super().acancel()

    def _cancel_or_send(self) -> bool:
        """Marks an uncommitted job, so that it is stored as cancelled. Returns False to leave it to the store."""
        if not (entry := self.uncommitted):
            self._send()
            return False
        table = self.written_to
        current = table.find(self.id) if table else entry
        if current is None or current.cancelled:
            return False
        entry.cancelled = True
        if table:
            table.update(entry)
        return True

    def _why_missing(self) -> str:
        if self.uncommitted:
            return "the transaction that enqueued it is still open, or has rolled back. Ask after the atomic() block"
        return super()._why_missing()

    def _send(self) -> None:
        # Inside another transaction, the row's mark would not be seen by other senders.
        if (table := self.left_in) and not is_open(connections[table.alias]):
            sweep(cast(ProjectCore, self._core), table, id=self.id)
            self.left_in = None

    def _until_stored(self, deadline: float | None) -> Procedure[None]:
        if self.left_in:
            yield from wait(
                lambda: self._wait_until_sent(deadline), lambda: sync_to_async(self._wait_until_sent)(deadline)
            )

    def _wait_until_sent(self, deadline: float | None) -> float | None:
        """Tries to send the job until the deadline, and returns the time that is left."""
        while True:
            try:
                self._send()
                return time_left(deadline)
            except (StoreUnavailable, StoreFull):
                if time_left(deadline) == 0:
                    raise ResultTimeout(f"job {self.id} still waits in the outbox for the store. Ask again.") from None
                time.sleep(_PAUSE)


def find_unsent(core: ProjectCore, id: str) -> Row | None:
    """Returns the job as it will be stored, if it is in an outbox that this thread can read."""
    for table in core.client.outbox_tables() if is_id(id) else ():
        # On PostgreSQL, a missing table would abort the caller's transaction.
        savepoint: Any = transaction.atomic(table.alias) if is_open(connections[table.alias]) else nullcontext()
        try:
            with savepoint:
                entry = table.find(id)
        except DatabaseError as error:
            if not table.is_missing(error):
                raise
            continue
        if entry and entry.planned_job:
            job = entry.planned_job.job
            place = job.state, job.place, job.rank, job.due
            return Row(job.id, job.queue, job.task, *place, 0, job.label, job.tenant, job.notes, job.body)
    return None
