"""This module sends the rows that their producers have left in the outbox, after a crash or a store outage."""

import logging
import threading
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic
from typing import Final

from django.db import DatabaseError, connections
from msgspec import DecodeError

from duly.client.error_text import locate
from duly.contrib.django.core import ProjectCore
from duly.contrib.django.outbox.table import Entry, OutboxTable
from duly.features.offline.delivery import Delivery
from duly.features.offline.receipts import discard_receipts
from duly.model.clock import after
from duly.model.errors import DulyError, StoreUnavailable
from duly.runtime.procedures import together
from duly.runtime.threads import start_thread

_log: Final = logging.getLogger("duly.django")
_INTERVAL: Final = 2.0
_INTERVAL_WITH_NO_TABLE: Final = 30.0
_WAIT_AT_START: Final = 10.0
_WAIT_AT_END: Final = 1.0
_RECEIPT_LIFETIME: Final = after(7 * 24 * 3600)  # the longest that a frozen sender may still hold a row


def sweep(core: ProjectCore, table: OutboxTable, **where: object) -> int:
    """Sends the rows that match `where`, in order, and returns how many there were. Call it outside any transaction."""
    client, delivery, last, count = core.client, Delivery(core), "", 0
    while ids := table.page(last, **where):
        last, entries = ids[-1], list(_decoded(core, table.mark_and_read(ids)))
        if not entries:
            continue
        outcomes = client.run(together(entry.deliver(delivery) for entry in entries))
        for entry, outcome in zip(entries, outcomes, strict=True):
            if entry.planned_job and outcome.state == "stored":
                entry.planned_job.announce(core)
        count += clear_swept(core, table, [entry.id for entry in entries])
    return count


def clear_swept(core: ProjectCore, table: OutboxTable, ids: list[str]) -> int:
    """Deletes rows that have been sent, and returns how many. Their receipts stay, as others may still send them."""
    count = table.delete(ids)
    with suppress(StoreUnavailable):  # they expire anyway, only later
        core.client.run(discard_receipts(ids, _RECEIPT_LIFETIME))
    return count


def _decoded(core: ProjectCore, rows: list[tuple[str, bytes | memoryview]]) -> Iterator[Entry]:
    for id, payload in rows:
        try:
            entry = Entry.decode(payload)
        except DecodeError:
            _log.error("row %s of duly_outbox is damaged, or was written by a newer duly. It stays there.", id)
            continue
        if entry.task and entry.task not in core.tasks and core.ports.find_task:
            core.ports.find_task(entry.task)  # a job whose key is taken is planned again, from its task
        yield entry


def sweep_while_working(core: ProjectCore) -> Iterator[None]:
    """The lifespan that runs a worker's sweepers. It waits for their first sweep, so that a burst has those jobs."""
    import asyncio

    stopping = threading.Event()
    sweepers = [_Sweeper(core, table, stopping) for table in core.client.outbox_tables()]
    threads = [start_thread("outbox", sweeper.run) for sweeper in sweepers]
    may_block = asyncio._get_running_loop() is None  # an embedded worker may start on an event loop
    deadline = monotonic() + _WAIT_AT_START
    for sweeper in sweepers if may_block else ():
        sweeper.has_swept.wait(deadline - monotonic())
    try:
        yield
    finally:
        stopping.set()
        for thread in threads if may_block else ():
            thread.join(_WAIT_AT_END)


class _Sweeper:
    """A worker's thread that sweeps one database. After its first sweep, it leaves the newest rows to producers."""

    def __init__(self, core: ProjectCore, table: OutboxTable, stopping: threading.Event) -> None:
        self._core = core
        self._table = table
        self._stopping = stopping
        self._last_seen: str | None = None
        self._last_warning = ""
        self.has_swept = threading.Event()

    def run(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            pause = self._try_to_sweep()
            self.has_swept.set()
        connections.close_all()

    def _try_to_sweep(self) -> float:
        """Sweeps once, logs any failure, and returns the seconds until the next try."""
        table = self._table
        try:
            self._sweep()
            self._last_warning = ""
        except StoreUnavailable:
            pass  # the worker reports its store's outages
        except Exception as error:
            if isinstance(error, DatabaseError) and table.is_missing(error):
                self._warn_once(table.advice)
                return _INTERVAL_WITH_NO_TABLE
            why = error if isinstance(error, DulyError) else locate(error)
            self._warn_once(
                f"cannot send the jobs in the outbox of the database {table.alias!r}, which stay there: {why}"
            )
        return _INTERVAL

    def _sweep(self) -> None:
        table, connection = self._table, connections[self._table.alias]
        try:
            if not connection.get_autocommit():
                connection.set_autocommit(True)
            earlier, self._last_seen = self._last_seen, table.last_id()
            up_to = self._last_seen if earlier is None else earlier
            if up_to and self._last_seen and (count := sweep(self._core, table, id__lte=up_to)):
                _log.info("%d jobs that waited in the database %r are now in the store", count, table.alias)
        finally:
            connection.close_if_unusable_or_obsolete()

    def _warn_once(self, message: str) -> None:
        if message != self._last_warning:
            _log.warning("%s", message)
        self._last_warning = message
