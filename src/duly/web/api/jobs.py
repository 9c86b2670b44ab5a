"""This module has the API's operations that enqueue, query and control jobs.

The OpenAPI document shows the names and docstrings of the handlers, and of the body and reply classes.
"""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Annotated, Final

from msgspec import Meta, Raw, Struct, json
from msgspec.structs import asdict

from duly.client.jobs.control import clean_id, find_job, find_merge_target
from duly.client.jobs.job import Job, job_of
from duly.client.serialization.codec import DECODE_ERRORS, masked_json
from duly.client.serialization.json_text import to_text
from duly.features.inspection import Page
from duly.features.remote import Enqueued
from duly.features.remote.types import MOST_JOBS, AnyValue, Name, Strict
from duly.model.errors import InvalidOption, InvalidValue, JobCancelled, JobFailed, JobNotFound, ResultTimeout
from duly.model.notes import NOTHING, decode_notes
from duly.model.rows import Row, State
from duly.runtime.procedures import Procedure
from duly.web.api.new_job import NewJob, call_of, parse_value, request_fingerprint
from duly.web.api.operations import Operations, RequestContext
from duly.web.api.problems import ApiError, invalid, path_in
from duly.worker.leases import WorkerInfo

LONGEST_WAIT: Final = 60
_LONGEST_KEY: Final = 255
_SEARCH_SECONDS: Final = 10
_SEARCH: Final = "Text in a job's arguments, result, label or errors, in any letter case, or an end of its id."
NO_JOB: Final = {404: "There is no such job."}
_NO_SIGNAL: Final = {404: "The server's app declares no such signal."}
_IDEMPOTENCY_KEY: Final = {
    "name": "Idempotency-Key",
    "description": "For a day, the same request with the same key stores nothing more, and gets the same ids.",
    "schema": {"type": "string", "minLength": 1, "maxLength": _LONGEST_KEY},
}
_ENQUEUE_STATUSES: Final = {
    200: "No new job was stored: the request was sent before, or a unique key is taken.",
    201: "Stored.",
    409: 'A unique key is taken, and `on_conflict` is "raise".',
    429: "The tenant has reached its rate, or the queue is full.",
}

operations = Operations()


class NewJobs(Strict, frozen=True):
    """The jobs to enqueue in one request."""

    jobs: Annotated[list[NewJob], Meta(max_length=MOST_JOBS)]


class EnqueuedJobs(Struct):
    """The result of each enqueue, in the order of the request."""

    jobs: list[Enqueued]


class WaitQuery(Strict, frozen=True):
    """The query parameters for looking up one job."""

    wait: Annotated[float, Meta(ge=0, le=LONGEST_WAIT, description="Seconds to wait for the job to finish.")] = 0


class CountQuery(Strict, frozen=True):
    """The query parameters for counting jobs."""

    queue: Name | None = None
    task: Name | None = None


class ListQuery(CountQuery, frozen=True):
    """The query parameters for listing jobs."""

    state: State | None = None
    tenant: Name | None = None
    label: Name | None = None
    search: Annotated[str, Meta(description=_SEARCH)] | None = None
    since: Annotated[str, Meta(description="Created since: 15m, 2h or 7d ago, or 2030-01-31T09:00Z.")] | None = None
    until: Annotated[str, Meta(description="Created before this, which is written as `since` is.")] | None = None
    patience: Annotated[float, Meta(ge=0, le=_SEARCH_SECONDS, description="Seconds to search for.")] = _SEARCH_SECONDS
    limit: Annotated[int, Meta(ge=1, le=500)] = 50
    after: Annotated[str, Meta(description="The `next` of the page before.")] | None = None


class JobWithData(Job, frozen=True):
    """A job, with its arguments and, once it is done, its result."""

    arguments: Raw
    result: Raw


class Steered(Struct):
    """The result of a cancel or a retry.

    `changed` is false if the job's state left nothing to do. `state` is the job's state afterwards.
    """

    changed: bool
    state: State | None


class SignalToSend(Strict, frozen=True):
    """A signal's value, and the key under which a workflow waits for it. A repeat of a key and `id` is ignored."""

    key: Annotated[str, Meta(min_length=1)]
    value: AnyValue = None
    id: Annotated[str, Meta(min_length=1)] | None = None


class Workers(Struct):
    """The live workers."""

    workers: list[WorkerInfo]


class Nothing(Struct):
    """An empty reply."""


@operations.add("POST", "/jobs", statuses=_ENQUEUE_STATUSES, headers=[_IDEMPOTENCY_KEY], most_items=0)
async def enqueue(context: RequestContext, body: NewJob) -> Enqueued:
    """Enqueue a job."""
    return (await _enqueue(context, [body], "$"))[0]


@operations.add("POST", "/jobs/batch", statuses=_ENQUEUE_STATUSES, headers=[_IDEMPOTENCY_KEY])
async def enqueue_many(context: RequestContext, body: NewJobs) -> EnqueuedJobs:
    """Enqueue many jobs. If any is invalid, none is stored."""
    return EnqueuedJobs(await _enqueue(context, body.jobs, "$.jobs[{}]"))


@operations.add("GET", "/jobs")
async def list_jobs(context: RequestContext, query: ListQuery) -> Page:
    """List jobs, a page at a time. A search that outlasts `patience` gives what it has found, and a `next`."""
    try:
        return await asyncio.to_thread(lambda: context.app.inspect.page(**asdict(query)))
    except InvalidOption as error:
        subject = str(error).split()[0]
        raise invalid(str(error), subject if subject in query.__struct_fields__ else "after") from None


@operations.add("GET", "/jobs/{id}", statuses=NO_JOB)
async def get_job(context: RequestContext, id: str, query: WaitQuery) -> JobWithData:
    """Look up a job, or the one that it was merged into. With `wait`, the reply comes once it has finished."""
    if query.wait:
        with suppress(JobFailed, JobCancelled, ResultTimeout, InvalidValue):
            await context.while_connected(context.app.handle(id).aresult(query.wait), lambda _: asyncio.sleep(0))
    job = await job_or_404(context, find_merge_target(clean_id(id), bodies=True))
    result = masked_json(decode_notes(job.notes).result)
    return JobWithData(**asdict(job_of(job)), arguments=_arguments_json(job.body), result=result)


@operations.add("POST", "/jobs/{id}/cancel", statuses=NO_JOB)
async def cancel_job(context: RequestContext, id: str) -> Steered:
    """Cancel a job. One that is running is cancelled once its worker has stopped it."""
    return await _control_reply(context, id, await context.app.acancel(id))


@operations.add("POST", "/jobs/{id}/retry", statuses=NO_JOB)
async def retry_job(context: RequestContext, id: str) -> Steered:
    """Run a dead or cancelled job again, with its retries restored, or a scheduled one now."""
    return await _control_reply(context, id, await asyncio.to_thread(context.app.retry, id))


@operations.add("GET", "/counts")
async def count_jobs(context: RequestContext, query: CountQuery) -> dict[State, int]:
    """Count the jobs in each state."""
    return await asyncio.to_thread(context.app.counts, queue=query.queue, task=query.task)


@operations.add("GET", "/workers")
async def list_workers(context: RequestContext) -> Workers:
    """List the live workers."""
    return Workers(await asyncio.to_thread(context.app.workers))


@operations.add("POST", "/signals/{name:path}", statuses=_NO_SIGNAL, most_items=0)
async def send_signal(context: RequestContext, name: str, body: SignalToSend) -> Nothing:
    """Send a signal to the workflow that waits for it under this key, now or later."""
    if (signal := context.app.signals.get(name)) is None:
        raise ApiError(404, "not_found", "this server's app declares no such signal. Add it with app.signal(...).")
    text = await context.compute(lambda: to_text(parse_value(body.value, "$.value")))
    try:
        value = await context.compute(signal.codec.decode, text)
    except DECODE_ERRORS as error:
        raise invalid(str(signal.codec.mismatch(error)), "$.value" + path_in(error)) from None
    try:
        await context.call(partial(signal.send, id=body.id), partial(signal.asend, id=body.id), body.key, value)
    except InvalidValue as error:
        raise invalid(str(error), "$.value") from None
    return Nothing()


async def _enqueue(context: RequestContext, jobs: list[NewJob], path: str) -> list[Enqueued]:
    """Stores `jobs`. `path` is the JSON path of a job in the request, with `{}` for its index."""
    core, remote, key = context.app.core, context.app.remote, context.request.headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= _LONGEST_KEY:
        raise invalid(f"an idempotency key has 1 to {_LONGEST_KEY} characters. A UUID will do.", "Idempotency-Key")
    calls = await context.compute(lambda: [call_of(core, job, path.format(index)) for index, job in enumerate(jobs)])
    fingerprint = await context.compute(request_fingerprint, jobs) if key else b""
    results = await context.call(remote.send, remote.asend, calls, key, fingerprint)
    context.status = 201 if any(result.created for result in results) else 200
    return results


async def job_or_404(context: RequestContext, lookup: Procedure[Row | None]) -> Row:
    if job := await context.app.core.client.arun(lookup):
        return job
    raise JobNotFound("there is no such job: it was never stored, was removed, or has outlived `keep`.")


async def _control_reply(context: RequestContext, id: str, changed: bool) -> Steered:
    if not changed:
        return Steered(False, (await job_or_404(context, find_job(clean_id(id)))).state)
    job = await context.app.aget(id)
    return Steered(True, job.state if job else None)


def _arguments_json(body: bytes | None) -> Raw:
    """Returns a job's arguments as JSON, or null if they are damaged and would make the reply invalid."""
    try:
        return json.decode(masked_json(body or b"null"), type=Raw)
    except (ValueError, RecursionError):
        return NOTHING
