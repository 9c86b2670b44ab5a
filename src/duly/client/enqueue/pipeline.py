"""The pipeline that turns calls into stored jobs. `store_jobs` runs its stages in order:

1. Build: make a job of each call, with its id and its rank.
2. Plan: let the enqueue hooks edit or veto each job, and add writes to it.
3. Admit: let backpressure and quotas reject the jobs, or wait for room.
4. Commit: send the changes to the store, and deal with those that it refuses.

It then announces the new jobs. Keepers and the delivery of spooled jobs use only `build_job` and `plan_job`, because
they commit the job with writes of their own.
"""

from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

from duly.client.core import Core
from duly.client.enqueue.tenant_inheritance import current_tenant, with_tenant
from duly.client.extend.plan import EnqueuePlan, PendingJob
from duly.client.jobs.coalescing import commit_coalesced
from duly.client.jobs.handle import Handle, handle_of
from duly.client.tasks.call import Call
from duly.model.clock import resolve
from duly.model.errors import InvalidOption, StoreError
from duly.model.rows import rank_of
from duly.model.writes import Insert, Refusal
from duly.runtime.procedures import Procedure, Request, together

R = TypeVar("R")


def enqueue(core: Core, calls: Sequence[Call[R]]) -> Procedure[list[Handle[R]]]:
    """Return the procedure that stores these calls: `store_jobs`, inside a tracer or a framework's wrapper."""
    if tenant := current_tenant():
        calls = with_tenant(calls, tenant)
    ports = core.ports
    if ports.tracer and calls and calls[0].options.trace is None:
        return cast("Procedure[list[Handle[R]]]", ports.tracer.send(calls, partial(enqueue, core)))
    if ports.ambient and calls:
        return cast("Procedure[list[Handle[R]]]", ports.ambient.enqueue(calls))
    return store_jobs(core, calls)


def store_jobs(core: Core, calls: Sequence[Call[R]]) -> Procedure[list[Handle[R]]]:
    """Run the whole pipeline, and return a handle for each call. All the calls have the same transaction."""
    jobs = accepted = build_jobs(core, calls)
    if planned := core.hooks.jobs_to_plan(jobs):
        yield from plan_jobs(core, planned)
        accepted = [each for each in jobs if not each.vetoed]
    if core.hooks.admit:
        yield from admit_jobs(core, accepted)
    is_spooled = False
    if core.ports.offline and accepted and calls[0].transaction is None and calls[0].may_spool:
        is_spooled = not (yield from core.ports.offline.commit(accepted))
    elif accepted:
        yield from commit_jobs(core, accepted)
    if is_spooled and core.ports.offline:
        yield from _announce(core, accepted, "offline.buffered", error=core.ports.offline.outage)
        return [_spooled_handle(core, each) for each in jobs]
    if planned or core.events.observed:
        yield from _announce(core, accepted, "job.enqueued")
    return [Handle(each.id, core, each.call.definition, each.created, each.vetoed) for each in jobs]


def build_jobs(core: Core, calls: Sequence[Call[Any]]) -> list[PendingJob]:
    """Make a job of each call, as it is stored if it meets no hook."""
    return [PendingJob((job := build_job(core, call)).id, call, job, job) for call in calls]


def build_job(core: Core, call: Call[Any]) -> Insert:
    """Return the write that stores a call as a job with a new id."""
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


def plan_jobs(core: Core, jobs: list[PendingJob], with_shortcuts: bool = True) -> Procedure[None]:
    """Let the enqueue hooks edit or veto each job. One that takes a shortcut gets its change, but no plan."""
    around_plan, options, shortcut = core.ports.around_plan, None, None
    for each in jobs:
        call, job = each.call, each.job
        if call.options is not options and with_shortcuts and not around_plan:  # in bulk, calls mostly share them
            options, shortcut = call.options, core.hooks.shortcut_for(call.options)
        if shortcut and (change := shortcut(call, job)):
            each.change = change
            continue
        plan = each.plan = (yield from around_plan(call, job)) if around_plan else plan_job(core, call, job)
        each.id, each.job, each.vetoed, each.created = plan.job.id, plan.job, plan.vetoed, not plan.vetoed
        each.change = () if plan.vetoed else plan.change()


def plan_job(core: Core, call: Call[Any], job: Insert) -> EnqueuePlan:
    """Run the enqueue hooks on a new job, until one vetoes it."""
    plan = EnqueuePlan(call, job, call.options.first_notes())
    for hook in core.hooks.for_enqueue(call.options):
        hook(plan)
        if plan.vetoed:
            break
    return plan


def admit_jobs(core: Core, jobs: list[PendingJob], ignore: tuple[type[Exception], ...] = ()) -> Procedure[None]:
    """Run the admit hooks, which may wait or raise. A hook that raises one of `ignore` admits the jobs."""
    for _, admit in core.hooks.admit:
        if checking := admit(jobs):
            with suppress(*ignore):
                yield from checking


def commit_jobs(core: Core, jobs: list[PendingJob]) -> Procedure[None]:
    """Send the jobs' changes to the store. For a job that is refused, this may change its `id` and `created`."""
    changes = [each.change for each in jobs]
    if len(jobs) > 1 and any(each.plan for each in jobs):  # only hooks post messages
        refusals = yield from commit_coalesced(changes)
    else:
        refusals = (yield Request(changes)).refusals
    if refusals:
        yield from together(_fall_back(core, jobs[index], refusals[index]) for index in sorted(refusals))


def _fall_back(core: Core, pending: PendingJob, refusal: Refusal) -> Procedure[None]:
    """Run the fallback of the hook whose write was refused, as when a unique key is taken."""
    if refusal.write == 0:  # the job itself: a hook chose an id that is taken
        pending.created = False
        return
    plan = pending.plan or plan_job(core, pending.call, pending.job)  # a shortcut leaves no plan
    if (fallback := plan.fallbacks.get(refusal.write)) is None:
        raise StoreError(f"job {pending.id} was not stored, because a write that a hook added was refused.")
    id = yield from fallback(refusal)
    pending.id, pending.created = id, id == pending.id


def _announce(core: Core, jobs: list[PendingJob], event: str, **data: Any) -> Procedure[None]:
    for each in jobs:
        if each.plan and each.plan.afterwards and each.created:
            yield from run_after_hooks(core, each.plan)
        if core.events.observed and each.created:
            yield from core.events.announce(event, id=each.id, task=each.job.task, queue=each.job.queue, **data)


def run_after_hooks(core: Core, plan: EnqueuePlan) -> Procedure[None]:
    """Call what a new job's hooks have left in `plan.afterwards`, once the job is stored."""
    for step in plan.afterwards:
        if isinstance(result := step(), Awaitable):
            yield from core.events.background_loop.wait_for(result)


def _spooled_handle(core: Core, pending: PendingJob) -> Handle[Any]:
    handle = handle_of(core, pending.id, pending.call.definition)
    handle.created, handle.vetoed = pending.created, pending.vetoed
    return handle


def check_transaction(core: Core, transaction: object) -> None:
    """Raise if `within` could never join this transaction."""
    if transaction is None:
        raise InvalidOption("within() needs the connection that holds your transaction; got None.")
    if not (core.ports.ambient and core.ports.ambient.knows(transaction)):
        core.client.transaction_of(transaction)
