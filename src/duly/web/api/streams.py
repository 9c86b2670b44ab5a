"""This module serves a job's stream as server-sent events."""

from collections.abc import AsyncIterator
from typing import Annotated, Final

from msgspec import Meta, json
from starlette.responses import StreamingResponse

from duly.client.jobs.control import clean_id, find_job
from duly.client.jobs.job import job_of
from duly.client.serialization.codec import masked_json, to_json
from duly.client.store_client import StoreClient
from duly.features.remote.types import Strict
from duly.features.streams.reader import Reader, StoredItem
from duly.model.errors import InvalidOption, StoreError
from duly.model.rows import Row
from duly.web.api.jobs import NO_JOB, job_or_404
from duly.web.api.operations import Operations, RequestContext
from duly.web.api.problems import invalid

_END_ID: Final = "end"
_KEEP_ALIVE_GAP: Final = 15.0
_HEADERS: Final = {"x-accel-buffering": "no"}  # or nginx would hold events back
_LAST_EVENT_ID: Final = {
    "name": "Last-Event-ID",
    "description": "The id of the last event received. It takes precedence over `after`.",
    "schema": {"type": "string"},
}
_STATUSES: Final = {
    200: "Server-sent events. Each item is a message with an id, and its JSON as data. A `restart` event, with "
    "`attempt`, precedes the first item after the handler has begun again. The last event is `end`, with the job's "
    "`state` (null if it is gone), `reason` and `error`. If the reply stops short of that, ask again.",
    204: "The last event received was `end`. This status stops an EventSource from reconnecting.",
    **NO_JOB,
}

operations = Operations()


class StreamQuery(Strict, frozen=True):
    """The query parameters for reading a stream."""

    after: Annotated[str, Meta(description="How many items to skip, or the id of the last event received.")] = "0"


@operations.add("GET", "/jobs/{id}/stream", statuses=_STATUSES, headers=[_LAST_EVENT_ID])
async def stream_job(context: RequestContext, id: str, query: StreamQuery) -> StreamingResponse:
    """Follow the items that a job emits, or the job that it was merged into, until it ends."""
    request = context.request
    header = request.headers.get("last-event-id")
    if (after := header or query.after) == _END_ID:
        return StreamingResponse((), 204)
    try:
        reader = Reader(context.app.handle(id), after, None)
    except InvalidOption:
        text = "this must be the number of items to skip, or the id of one of this stream's events."
        raise invalid(text, "Last-Event-ID" if header else "after") from None
    await job_or_404(context, find_job(clean_id(id)))
    events = _events(context.app.core.client, reader, is_long_poll="wsgi_environ" in request.scope)
    return StreamingResponse(() if request.method == "HEAD" else events, 200, _HEADERS, "text/event-stream")


async def _events(client: StoreClient, reader: Reader, is_long_poll: bool) -> AsyncIterator[bytes]:
    """Yields the body of the reply.

    A WSGI host may buffer the reply, and does not say when the client has gone. So there the reply `is_long_poll`: it
    stops once it has had items or has waited, and the client asks again.
    """
    yield b"retry: 250\n\n"
    timeout = _KEEP_ALIVE_GAP
    while True:
        try:
            items = await client.arun(reader.next_page(timeout))
        except StoreError:  # the client asks again, and gets the error's status
            return
        if reader.is_over:
            yield _end_event(reader.job)
            return
        yield b"".join(map(_item_event, items)) or b": keep-alive\n\n"
        if is_long_poll and not (items and timeout):
            return
        timeout = 0 if is_long_poll else timeout


def _item_event(item: StoredItem) -> bytes:
    # Another program's JSON may have line breaks between its tokens.
    data = bytes(masked_json(item.json)).replace(b"\n", b" ").replace(b"\r", b" ")
    restart = b"event: restart\ndata: %b\n\n" % json.encode({"attempt": item.attempt}) if item.restarted else b""
    return b"%bid: %b\ndata: %b\n\n" % (restart, item.cursor.encode(), data)


def _end_event(row: Row | None) -> bytes:
    job = job_of(row) if row else None
    error = {"type": job.error.type, "message": job.error.message} if job and job.error and job.reason else None
    data = to_json({"state": job and job.state, "reason": job and job.reason, "error": error})
    return b"event: end\nid: %b\ndata: %b\n\n" % (_END_ID.encode(), data)
