"""This module has the API's operations for remote workers, which may be written in any language."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Final

from msgspec import Meta, Struct

from duly.features.remote import (
    ClaimedJob,
    Done,
    Emitted,
    Failed,
    Held,
    Progressed,
    Receipt,
    RemoteWorker,
    Snoozed,
    Stop,
)
from duly.features.remote.types import MOST_JOBS, Name, Strict
from duly.web.api.jobs import LONGEST_WAIT, Nothing
from duly.web.api.operations import Operations, RequestContext
from duly.worker.leases import heartbeat_interval

_BATCH_LIMIT: Final = Meta(max_length=MOST_JOBS)

operations = Operations()


class Claim(Strict, frozen=True):
    """A worker's request for jobs."""

    worker: RemoteWorker
    limit: Annotated[int, Meta(ge=1, le=MOST_JOBS, description="The most jobs to take.")] = 1
    wait: Annotated[float, Meta(ge=0, le=LONGEST_WAIT, description="Seconds to wait for the first.")] = 0


class Claimed(Struct):
    """The jobs that a worker has claimed. While it has jobs, it must renew them every `renew_every` seconds."""

    jobs: list[ClaimedJob]
    renew_every: float


class Renewal(Strict, frozen=True):
    """A worker's heartbeat. `jobs` must list every attempt that it holds: one that is left out is taken back."""

    worker: RemoteWorker
    jobs: Annotated[list[Held], Meta(max_length=100_000)]


class Renewed(Struct):
    """The reply to a heartbeat. `stop` lists the attempts that the worker must stop."""

    stop: list[Stop]
    renew_every: float


class Completions(Strict, frozen=True):
    """Jobs that have succeeded."""

    jobs: Annotated[list[Done], _BATCH_LIMIT]


class Failures(Strict, frozen=True):
    """Jobs whose attempts have failed."""

    jobs: Annotated[list[Failed], _BATCH_LIMIT]


class Snoozes(Strict, frozen=True):
    """Jobs that should run again later."""

    jobs: Annotated[list[Snoozed], _BATCH_LIMIT]


class Releases(Strict, frozen=True):
    """Jobs that a worker hands back unfinished."""

    jobs: Annotated[list[Held], _BATCH_LIMIT]


class Progresses(Strict, frozen=True):
    """The progress of running jobs."""

    jobs: Annotated[list[Progressed], _BATCH_LIMIT]


class Emits(Strict, frozen=True):
    """Items for the streams of running jobs."""

    jobs: Annotated[list[Emitted], _BATCH_LIMIT]


class Receipts(Struct):
    """What became of each report, in the order of the request."""

    jobs: list[Receipt]


class Leaving(Strict, frozen=True):
    """A worker that is shutting down."""

    id: Annotated[Name, Meta(description="The worker's id.")]


@operations.add("POST", "/work/claim")
async def claim(context: RequestContext, body: Claim) -> Claimed:
    """Take jobs to run, as soon as there is one. They are the worker's for one lease."""
    remote = context.app.remote
    jobs = await context.while_connected(
        remote.aclaim(body.worker, body.limit, body.wait),
        lambda jobs: remote.areport([Held(job.id, job.token) for job in jobs]),
    )
    return Claimed(jobs, heartbeat_interval(context.app.core.lease))


@operations.add("POST", "/work/renew", most_items=220_000)
async def renew(context: RequestContext, body: Renewal) -> Renewed:
    """Keep jobs for one more lease, and hear which are cancelled, timed out or lost."""
    remote = context.app.remote
    stop = await context.call(remote.renew, remote.arenew, body.worker, body.jobs)
    return Renewed(stop, heartbeat_interval(context.app.core.lease))


@operations.add("POST", "/work/complete")
async def complete(context: RequestContext, body: Completions) -> Receipts:
    """Store the results of jobs."""
    return await _report(context, body.jobs)


@operations.add("POST", "/work/fail")
async def fail(context: RequestContext, body: Failures) -> Receipts:
    """Store failures. Each job is retried as its task says; three times, if the server's app does not have the task."""
    return await _report(context, body.jobs)


@operations.add("POST", "/work/snooze")
async def snooze(context: RequestContext, body: Snoozes) -> Receipts:
    """Have jobs run again later, with no attempt used."""
    return await _report(context, body.jobs)


@operations.add("POST", "/work/release")
async def release(context: RequestContext, body: Releases) -> Receipts:
    """Hand jobs back, as a worker does when it stops. They keep their places, and use no attempt."""
    return await _report(context, body.jobs)


@operations.add("POST", "/work/progress")
async def progress(context: RequestContext, body: Progresses) -> Receipts:
    """Store how far jobs have come, and the state that their next runs should start from."""
    remote = context.app.remote
    return Receipts(await context.call(remote.progress, remote.aprogress, body.jobs))


@operations.add("POST", "/work/emit", depth=4)
async def emit(context: RequestContext, body: Emits) -> Receipts:
    """Append items to the streams of jobs. Wait for the reply before the job's next items, or its outcome."""
    remote = context.app.remote
    return Receipts(await context.call(remote.emit, remote.aemit, body.jobs))


@operations.add("POST", "/work/leave")
async def leave(context: RequestContext, body: Leaving) -> Nothing:
    """End a worker's lease. Jobs that it still holds count as lost with it."""
    await asyncio.to_thread(context.app.remote.leave, body.id)
    return Nothing()


async def _report(context: RequestContext, outcomes: Sequence[Held]) -> Receipts:
    return Receipts(await context.call(context.app.remote.report, context.app.remote.areport, outcomes))
