"""Turns calls into stored jobs."""

from collections.abc import Awaitable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar, cast

from duly.client.core import Core
from duly.client.enqueue.tenant_inheritance import current_tenant, with_tenant
from duly.client.extend.plan import EnqueuePlan
from duly.client.extend.ports import Enqueued, OfflinePort, Sent
from duly.client.jobs.coalescing import commit_coalesced
from duly.client.jobs.handle import Handle
from duly.client.tasks.call import Call
from duly.client.tasks.definition import Definition
from duly.model.clock import resolve
from duly.model.errors import InvalidOption, StoreError
from duly.model.rows import rank_of
from duly.model.writes import Change, Insert, Refusal
from duly.runtime.procedures import Procedure, Request, together

R = TypeVar("R")


def build_job(core: Core, call: Call[Any]) -> Insert:
    options = call.options
    id, now = core.client.ids.next()
    due, queue = options.due, options.queue
    rank = rank_of(options.priority, resolve(due, now) if due else now, options.lifo)
    job = Insert(
        id, queue, call.task, "ready", queue, rank, due, call.body, options.notes, options.label, options.tenant
    )
    if due:
        job.state, job.place = "scheduled", ""
    return job


def plan_job(core: Core, call: Call[Any], job: Insert) -> EnqueuePlan:
    """Let the hooks at a new job. A keeper that makes jobs calls this itself, and commits the plan's change."""
    plan = EnqueuePlan(call, job)
    for hook in core.hooks.for_enqueue(call.options):
        hook(plan)
        if plan.vetoed:
            break
    return plan


def enqueue(core: Core, calls: Sequence[Call[R]]) -> Procedure[list[Handle[R]]]:
    if tenant := current_tenant():
        calls = with_tenant(calls, tenant)
    if (tracer := core.ports.tracer) and calls and calls[0].options.trace is None:
        return cast("Procedure[list[Handle[R]]]", tracer.send(calls, partial(enqueue, core)))
    if (ambient := core.ports.ambient) and calls:
        return cast("Procedure[list[Handle[R]]]", ambient.enqueue(calls))
    return store_jobs(core, calls)


def enqueue_now(core: Core, call: Call[R]) -> Handle[R]:
    """For a sync caller with one job. If nothing stands between that and the store, it needs no procedure."""
    hooks, options, client = core.hooks, call.options, core.client
    watched = core.ports.tracer or core.ports.ambient or hooks.admit or core.events.observed
    if watched or call.transaction is not None or current_tenant():
        return client.run(enqueue(core, (call,)), call.transaction)[0]
    job = build_job(core, call)
    change: Change | None = job
    if hooks.may_plan(options):
        shortcut = None if core.ports.around_plan else hooks.shortcut_for(options)
        change = shortcut(call, job) if shortcut else None
    if change is None:
        return client.run(store_jobs(core, (call,), iter((job,))))[0]
    handle: Handle[R] = Handle(job.id, core, call.definition, True)
    if refusals := client.batcher.call(Request((change,))).refusals:
        client.run(_fall_back(handle, plan_job(core, call, job), refusals[0]))
    return handle


def store_jobs(
    core: Core, calls: Sequence[Call[R]], made: Iterator[Insert] | None = None
) -> Procedure[list[Handle[R]]]:
    """`made` has the calls' jobs, if their ids were given out earlier."""
    handles: list[Handle[R]] = []
    changes: list[Change] = []
    sent: Sent = []
    hooks, plain, stored = core.hooks, True, True
    around_plan = core.ports.around_plan
    unplanned: dict[int, Call[R]] = {}
    options = may_plan = shortcut = None
    for call in calls:
        job = next(made) if made else build_job(core, call)
        change: Change = job
        planned = None
        if call.options is not options:
            may_plan = hooks.may_plan(options := call.options)
            shortcut = hooks.shortcut_for(options) if may_plan and not around_plan else None
        if may_plan:
            if shortcut and (short := shortcut(call, job)):
                change, unplanned[len(changes)] = short, call
            else:
                planned = (yield from around_plan(call, job)) if around_plan else plan_job(core, call, job)
                job, plain = planned.job, False
                if planned.vetoed:
                    handles.append(Handle(job.id, core, call.definition, False, True))
                    continue
                change = planned.change()
        handle: Handle[R] = Handle(job.id, core, call.definition, True)
        handles.append(handle)
        changes.append(change)
        sent.append((handle, job, planned))
    for _, admit in hooks.admit:
        yield from admit(calls, sent) or ()
    if hooks.plans_every_enqueue and changes and (courier := core.ports.offline) and calls[0].transaction is None:
        if not (stored := (yield from courier.commit(changes, sent))):
            handles = [_kept(courier, handle) for handle in handles]
    elif changes:
        joins = not plain and len(changes) > 1
        if refusals := (yield from commit_coalesced(changes)) if joins else (yield Request(changes)).refusals:
            for index in refusals.keys() & unplanned:
                result, job, _ = sent[index]
                sent[index] = result, job, plan_job(core, unplanned[index], job)
            yield from fall_back(sent, refusals)
    if not plain or core.events.observed:
        yield from _tell(core, sent, stored)
    return handles


def check_transaction(core: Core, transaction: object) -> None:
    """Raise now for what `within` could never join."""
    if transaction is None:
        raise InvalidOption("within() needs the connection that holds your transaction; got None.")
    if not ((ambient := core.ports.ambient) and ambient.knows(transaction)):
        core.client.transaction_of(transaction)


def handle_of(core: Core, id: str, definition: Definition | None) -> Handle[Any]:
    """For a job that was enqueued earlier, or elsewhere."""
    offline = core.ports.offline
    return cast("Handle[Any]", offline.handle(id, definition)) if offline else Handle(id, core, definition)


def fall_back(sent: Sent, refusals: dict[int, Refusal]) -> Procedure[object]:
    return together(_fall_back(sent[index][0], sent[index][2], refusals[index]) for index in sorted(refusals))


def run_after_hooks(core: Core, planned: EnqueuePlan) -> Procedure[None]:
    """Call what the hooks of a new job have asked to be called once it is stored."""
    for step in planned.afterwards:
        if isinstance(result := step(), Awaitable):
            yield from core.events.background_loop.wait_for(result)


def _kept(courier: OfflinePort, handle: Handle[R]) -> Handle[R]:
    kept = cast("Handle[R]", courier.handle(handle.id, handle._definition))
    kept.created, kept.vetoed = handle.created, handle.vetoed
    return kept


def _tell(core: Core, sent: Sent, stored: bool) -> Procedure[None]:
    events = core.events
    event = "job.enqueued" if stored else "offline.buffered"
    heard = events.observed and events.observers_of(event)
    for handle, job, planned in sent:
        if handle.created:
            if planned and planned.afterwards:
                yield from run_after_hooks(core, planned)
            if heard:
                yield from events.announce(event, id=job.id, task=job.task, queue=job.queue)


def _fall_back(handle: Enqueued, planned: EnqueuePlan | None, refusal: Refusal) -> Procedure[None]:
    if refusal.write == 0:  # a hook chose an id that is taken
        handle.created = False
    elif planned and (fallback := planned.fallbacks.get(refusal.write)):
        id = yield from fallback(refusal)
        handle.id, handle.created = id, id == handle.id
    else:
        raise StoreError(f"job {handle.id} was not stored, because a write that a hook added was refused.")
