"""Plans jobs for the outbox at the call, so that hooks see the caller's context and can refuse before the commit."""

from collections.abc import Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar

from duly.client.enqueue.pipeline import build_job, plan_job
from duly.client.extend.ports import Sent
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
    """A handle for each call, and an entry for each that no hook has vetoed."""
    hooks, context = core.hooks, copy_context()
    handles, pending = list[Handle[R]](), list[PendingEntry]()
    sent: Sent = []
    for call in calls:
        job = build_job(core, call)
        planned = (
            (yield from core.ports.around_plan(call, job)) if core.ports.around_plan else plan_job(core, call, job)
        )
        handle: OutboxHandle[R] = OutboxHandle(
            planned.job.id, core, call.definition, not planned.vetoed, planned.vetoed
        )
        handles.append(handle)
        if not planned.vetoed:
            planned.change()  # it puts the notes in the job
            handle.uncommitted = Entry(handle.id, pack(planned, created_at(job.id)))
            pending.append(PendingEntry(handle.uncommitted, handle, planned, context))
            sent.append((handle, planned.job, planned))
    for _, admit in hooks.admit:
        with suppress(StoreUnavailable, StoreFull):  # the outbox is there to take jobs through such a time
            yield from admit(calls, sent) or ()
    return handles, pending


def plan_change(core: ProjectCore, change: Change) -> PendingEntry:
    id, now = core.client.ids.next()
    return PendingEntry(Entry(id, writes=pack_writes(writes_of(change), now)))
