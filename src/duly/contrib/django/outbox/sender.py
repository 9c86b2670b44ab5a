"""This module sends a transaction's jobs from the process that made them, right after the commit."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, Final

from django.db import Error
from django.db.backends.base.base import BaseDatabaseWrapper
from msgspec import Struct

from duly.client.enqueue.pipeline import run_after_hooks
from duly.client.error_text import locate
from duly.client.extend.plan import EnqueuePlan
from duly.contrib.django.core import ProjectCore
from duly.contrib.django.outbox.handle import OutboxHandle
from duly.contrib.django.outbox.sweeper import clear_swept, sweep
from duly.contrib.django.outbox.table import ROWS_PER_PAGE, Entry, OutboxTable
from duly.contrib.django.transactions import AfterCommit
from duly.features.offline.delivery import Delivered, Delivery
from duly.features.offline.receipts import discard_receipts
from duly.model.errors import StoreError, StoreFull, StoreUnavailable
from duly.runtime.procedures import drive, together

_log: Final = logging.getLogger("duly.django")
_MOST_NAMED: Final = 10


class PendingEntry(Struct):
    """An entry, and what its producer keeps in memory until the commit. `context` is a copy of the caller's."""

    entry: Entry
    handle: OutboxHandle[Any] | None = None
    plan: EnqueuePlan | None = None
    context: Context | None = None


class TransactionSender:
    """The sender of one transaction's entries. In a test it has no `table`, and the entries are only in memory.

    `send` raises no store error, since Django would then drop the project's own callbacks. `report` runs after those,
    and raises.
    """

    def __init__(self, core: ProjectCore, table: OutboxTable | None) -> None:
        self._core = core
        self._client = core.client
        self._table = table
        self._pending: list[PendingEntry] = []
        self._delivery = Delivery(core, caller_waits=True)
        self._refused: list[tuple[PendingEntry, Exception]] = []
        self._unsent: list[PendingEntry] = []
        self._failure: Exception | None = None

    def add(self, pending: Sequence[PendingEntry]) -> None:
        if self._table:
            self._table.add([each.entry for each in pending])
        for each in pending:
            if each.handle:
                each.handle.written_to = self._table
        self._pending += pending

    def send(self) -> None:
        if self._table and (locking := self._client.locking_connection()):
            # The jobs could be stored only through that transaction, which may yet roll back.
            if locking.in_atomic_block:
                locking.on_commit(self.send_and_report)
            return
        self._pending.sort(key=lambda each: each.entry.id)
        for start in range(0, len(self._pending), ROWS_PER_PAGE):
            self._send_page(self._pending[start : start + ROWS_PER_PAGE])
        if self._unsent:
            why = self._failure if isinstance(self._failure, StoreError) else self._failure and locate(self._failure)
            _log.warning("a worker will send what stays in the outbox (%s): %s", _describe(self._unsent), why)

    def report(self) -> None:
        """Raises any error that the caller must know of. An outage is not one: its jobs are safe, and will be sent."""
        if self._refused:
            error, jobs = self._refused[0][1], _describe([each for each, _ in self._refused])
            error.add_note(f"Your transaction has committed, but storing this has failed: {jobs}.")
            raise error
        failure = self._failure
        if failure and not self._table:  # a test has no outbox to keep the jobs in
            raise failure
        if isinstance(failure, StoreError) and not isinstance(failure, StoreUnavailable | StoreFull):
            jobs = _describe(self._unsent)
            failure.add_note(f"Your transaction has committed. This waits in the outbox until that is mended: {jobs}.")
            raise failure

    def send_and_report(self) -> None:
        self.send()
        self.report()

    def _send_page(self, page: Sequence[PendingEntry]) -> None:
        table, outcomes = self._table, None
        try:
            if table:  # a savepoint may have rolled some rows back, or a sweeper may have sent them
                committed = table.existing([each.entry.id for each in page])
                page = [each for each in page if each.entry.id in committed]
                for each in page:
                    if each.entry.cancelled and (row := table.find(each.entry.id)):  # a savepoint may have undone that
                        each.entry = row
            if page and not self._failure:
                outcomes = self._deliver(page)
        except (StoreError, Error) as error:
            self._failure = error
        if outcomes is None:
            self._leave_to_sweeper(page)
            return
        if table:
            with suppress(StoreError, Error):  # the receipts keep a sweeper from storing them again
                self._clear(table, [each.entry.id for each in page])
        for each, outcome in zip(page, outcomes, strict=True):
            self._finish(each, outcome)

    def _deliver(self, page: Sequence[PendingEntry]) -> list[Delivered]:
        if self._table:
            self._client.raise_if_down()
            # Send older rows of these tasks first. If one arrived later, it would replace the newer job.
            if tasks := {each.entry.task for each in page if _replaces(each.entry)}:
                sweep(self._core, self._table, task__in=tasks, id__lt=page[0].entry.id)
        return drive(together(each.entry.deliver(self._delivery) for each in page), self._client.call_unless_down)

    def _clear(self, table: OutboxTable, ids: list[str]) -> None:
        """Deletes the rows that were sent. Their receipts go too, unless a sweeper has marked one of the rows."""
        if table.delete(ids, unless_swept=True) == len(ids):
            drive(discard_receipts(ids), self._client.call_unless_down)
        else:
            clear_swept(self._core, table, ids)

    def _leave_to_sweeper(self, page: Sequence[PendingEntry]) -> None:
        self._unsent += page
        for each in page:
            if each.handle:
                each.handle.left_in, each.handle.uncommitted = self._table, None
            if not isinstance(self._failure, Error):  # after a database error, the row may not have committed
                self._run_after_hooks(each)

    def _finish(self, pending: PendingEntry, outcome: Delivered) -> None:
        """Updates the entry's handle from its delivery, and runs its after-enqueue hooks and event."""
        if outcome.error:
            self._refused.append((pending, outcome.error))
        if pending.handle and pending.entry.planned_job:
            pending.handle.id, pending.handle.created = outcome.id, outcome.state != "not stored"
            pending.handle.uncommitted = None
            if pending.handle.created:
                self._run_after_hooks(pending)
            if outcome.state == "stored" and pending.context and self._core.events.observed:
                pending.context.run(pending.entry.planned_job.announce, self._core)

    def _run_after_hooks(self, pending: PendingEntry) -> None:
        if pending.context and pending.plan and pending.plan.afterwards:
            pending.context.run(self._client.run, run_after_hooks(self._core, pending.plan))


def _replaces(entry: Entry) -> bool:
    return entry.planned_job is not None and entry.planned_job.extra.get("on_conflict") in ("replace", "debounce")


def _describe(pending: Sequence[PendingEntry]) -> str:
    more = f"; and {len(pending) - _MOST_NAMED:,} more" if len(pending) > _MOST_NAMED else ""
    return "; ".join(str(each.entry) for each in pending[:_MOST_NAMED]) + more


def send_after(core: ProjectCore, awaited: list[BaseDatabaseWrapper], pending: Sequence[PendingEntry]) -> None:
    """Sends the entries once all the `awaited` connections have committed, and never if one rolls back.

    They are written to the database that commits last, as soon as all the others have committed. So a row that anyone
    else can see needs no further check.
    """
    client = core.client
    if client.test_clock:
        sender = TransactionSender(core, None)
        sender.add(pending)
        client.after_test_commit(awaited, sender.send_and_report)
    elif len(awaited) == 1:
        _sender_for(core, awaited[0]).add(pending)
    else:
        AfterCommit(awaited, partial(send_after, core, pending=pending), _first_on_commit, all_but=1)


def _sender_for(core: ProjectCore, connection: BaseDatabaseWrapper) -> TransactionSender:
    """Returns the sender of this connection's transaction, which the first call registers."""
    for _, callback, *_ in connection.run_on_commit:
        if type(sender := getattr(callback, "__self__", None)) is TransactionSender:
            return sender
    sender = TransactionSender(core, OutboxTable(connection.alias, core.client.namespace))
    _first_on_commit(connection, sender.send)
    connection.on_commit(sender.report)
    # Detach both callbacks from their savepoints. The sender checks for itself which rows were rolled back.
    connection.run_on_commit[0][0].clear()
    connection.run_on_commit[-1][0].clear()
    return sender


def _first_on_commit(connection: BaseDatabaseWrapper, callback: Callable[[], None]) -> None:
    """As `on_commit`, but ahead of the project's own callbacks, since Django drops all those after one that raises."""
    connection.on_commit(callback)
    connection.run_on_commit.insert(0, connection.run_on_commit.pop())
