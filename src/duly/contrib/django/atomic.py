"""This module makes new jobs and signals commit with the caller's `atomic()` block.

If the store is in that database, they are written in the transaction itself. Otherwise they go through the outbox.
"""

from collections.abc import Sequence
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from django.db.backends.base.base import BaseDatabaseWrapper
from msgspec.structs import replace

from duly.client.enqueue.pipeline import admit_jobs, build_jobs, plan_jobs, store_jobs
from duly.client.jobs.handle import Handle
from duly.client.tasks.call import Call
from duly.contrib.django.core import ProjectCore
from duly.contrib.django.outbox.handle import OutboxHandle
from duly.contrib.django.outbox.sender import PendingEntry, send_after
from duly.contrib.django.outbox.table import Entry
from duly.contrib.django.transactions import atomic_connections, django_connection, is_atomic, is_open
from duly.features.offline.planned_job import pack, pack_writes
from duly.model.errors import StoreFull, StoreUnavailable
from duly.model.ids import created_at
from duly.model.writes import Change, writes_of
from duly.runtime.procedures import Procedure, Request, drive, write

R = TypeVar("R")


class AmbientAtomic:
    """The provider of the ambient transaction port: it routes each enqueue by the transactions that are open.

    Its procedures may block, because `ProjectStoreClient` never runs them on an event loop.
    """

    def __init__(self, core: ProjectCore) -> None:
        self._core = core

    def knows(self, transaction: object) -> bool:
        return django_connection(transaction) is not None

    def is_open(self) -> bool:
        return any(self._route(None))

    def enqueue(self, calls: Sequence[Call[R]]) -> Procedure[list[Handle[R]]]:
        core, client, given = self._core, self._core.client, calls[0].transaction
        if given is not None and not self.knows(given):
            return (yield from store_jobs(core, calls))
        connection, awaited = self._route(given)
        if connection or given is not None:
            calls = [replace(call, transaction=connection and connection.connection) for call in calls]
        if awaited:
            handles, pending = drive(_plan_jobs(core, calls), client.call_unless_down)
            if pending:
                send_after(core, awaited, pending)
            return handles
        send = partial(client.call_through, connection) if connection else client.batcher.call
        return drive(store_jobs(core, calls), send)

    def send(self, change: Change, transaction: object) -> Procedure[None]:
        if transaction is not None and not self.knows(transaction):
            yield from write(change)
            return
        client, request = self._core.client, Request([change])
        connection, awaited = self._route(transaction)
        if connection:
            client.call_through(connection, request)
        elif awaited:
            id, now = client.ids.next()
            send_after(self._core, awaited, [PendingEntry(Entry(id, writes=pack_writes(writes_of(change), now)))])
        else:
            client.batcher.call(request)

    def _route(self, given: object) -> tuple[BaseDatabaseWrapper | None, list[BaseDatabaseWrapper]]:
        """Returns the connection to write through, or else the connections whose commits to wait for."""
        client = self._core.client
        if connection := django_connection(given):
            if connection.alias == client.store_alias and is_open(connection):
                return connection, []
            return None, [connection] if is_atomic(connection) else []
        if connection := client.store_transaction():
            return connection, []
        return None, atomic_connections()


def _plan_jobs(core: ProjectCore, calls: Sequence[Call[R]]) -> Procedure[tuple[list[Handle[R]], list[PendingEntry]]]:
    """Returns a handle for each call, and an outbox entry for each call that no hook has vetoed.

    Jobs are planned at the call, where hooks see the caller's context and can still refuse.
    """
    context, handles, pending = copy_context(), list[Handle[R]](), list[PendingEntry]()
    jobs = build_jobs(core, calls)
    yield from plan_jobs(core, jobs, with_shortcuts=False)
    for each in jobs:
        handle: OutboxHandle[R] = OutboxHandle(each.id, core, each.call.definition, each.created, each.vetoed)
        handles.append(handle)
        if each.plan and not each.vetoed:
            handle.uncommitted = Entry(each.id, pack(each.plan, created_at(each.id)))
            pending.append(PendingEntry(handle.uncommitted, handle, each.plan, context))
    # The outbox is there to take jobs while the store is down or full.
    yield from admit_jobs(core, [each for each in jobs if not each.vetoed], ignore=(StoreUnavailable, StoreFull))
    return handles, pending
