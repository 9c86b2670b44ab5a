"""This module plans the outbox's jobs at the call, where hooks see the caller's context and can still refuse."""

from collections.abc import Sequence
from contextvars import copy_context
from typing import TypeVar

from duly.client.enqueue.pipeline import admit_jobs, prepare_jobs
from duly.client.jobs.handle import Handle
from duly.client.tasks.call import Call
from duly.contrib.django.core import ProjectCore
from duly.contrib.django.outbox.entry import Entry
from duly.contrib.django.outbox.handle import OutboxHandle
from duly.contrib.django.outbox.sender import PendingEntry
from duly.features.offline.planned_job import pack, pack_writes
from duly.model.errors import StoreFull, StoreUnavailable
from duly.model.ids import created_at
from duly.model.writes import Change, writes_of
from duly.runtime.procedures import Procedure

R = TypeVar("R")


def plan_jobs(core: ProjectCore, calls: Sequence[Call[R]]) -> Procedure[tuple[list[Handle[R]], list[PendingEntry]]]:
    """Returns a handle for each call, and an entry for each call that no hook has vetoed."""
    context, handles, pending = copy_context(), list[Handle[R]](), list[PendingEntry]()
    jobs = yield from prepare_jobs(core, calls, plan_all=True)
    for each in jobs:
        handle: OutboxHandle[R] = OutboxHandle(each.id, core, each.call.definition, each.created, each.vetoed)
        handles.append(handle)
        if each.plan and not each.vetoed:
            handle.uncommitted = Entry(each.id, pack(each.plan, created_at(each.id)))
            pending.append(PendingEntry(handle.uncommitted, handle, each.plan, context))
    # The outbox is there to take jobs while the store is down or full.
    yield from admit_jobs(core, [each for each in jobs if not each.vetoed], ignore=(StoreUnavailable, StoreFull))
    return handles, pending


def plan_change(core: ProjectCore, change: Change) -> PendingEntry:
    id, now = core.client.ids.next()
    return PendingEntry(Entry(id, writes=pack_writes(writes_of(change), now)))
