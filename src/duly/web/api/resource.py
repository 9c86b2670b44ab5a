"""This module serves the API's operations: it reads and checks each request, and writes the reply or the error."""

from codecs import iterdecode
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import msgspec
from msgspec import json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from duly.app import App
from duly.client.serialization.codec import to_json
from duly.client.serialization.json_size import count_commas
from duly.web.api.operations import Operation, RequestContext
from duly.web.api.problems import ApiError, invalid, to_api_error, too_large, validation_failed

_JSON = "application/json"
_CHUNK = 64 * 1024


class Resource:
    """An ASGI app for the operations of one path. With no operations, it answers 404."""

    def __init__(self, app: App, operations: Sequence[Operation], read_only: bool, max_body: int) -> None:
        self._app = app
        self._operations: dict[str, Operation] = {operation.method: operation for operation in operations}
        self._read_only = read_only
        self._max_body = max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except ClientDisconnect:
            return
        except Exception as error:
            api_error = to_api_error(error)
            response = Response(json.encode(api_error.problem), api_error.status, api_error.headers, _JSON)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        operation = self._operation_for("GET" if request.method == "HEAD" else request.method)
        arguments = dict(request.path_params)
        if operation.query:
            arguments["query"] = _decode_query(request, operation.query)
        elif request.scope["query_string"]:
            raise invalid("this call takes no query parameters.", next(iter(request.query_params), ""))
        context = RequestContext(self._app, request, await self._read_body(request))
        if operation.body:
            arguments["body"] = await context.compute(_decode, context.body, operation)
        elif context.body.strip() not in (b"", b"{}"):
            raise invalid("this call takes no body.", "$")
        actor = request.scope.get("duly.actor") if operation.method != "GET" else None
        async with self._app.audit.aacting_as(actor) if actor else nullcontext():
            reply = await operation.handler(context, **arguments)
        return reply if isinstance(reply, Response) else Response(to_json(reply), context.status, None, _JSON)

    def _operation_for(self, method: str) -> Operation:
        if not self._operations:
            raise ApiError(404, "not_found", "the API has no such path. GET openapi.json lists those that it has.")
        if (operation := self._operations.get(method)) is None:
            allowed = ", ".join(self._operations)
            raise ApiError(405, "method_not_allowed", f"this path takes {allowed}.", headers={"allow": allowed})
        if self._read_only and method != "GET":
            raise ApiError(403, "read_only", "this server is read-only, so nothing was changed.")
        return operation

    async def _read_body(self, request: Request) -> bytes:
        """Reads the body, up to the size limit. A chunked body declares no length, so it is counted as it arrives."""
        declared, chunks, size = request.headers.get("content-length", ""), [], 0
        if declared.isdecimal():
            self._check_size(float(declared))
        async for chunk in request.stream():
            self._check_size(size := size + len(chunk))
            chunks.append(chunk)
        return b"".join(chunks)

    def _check_size(self, size: float) -> None:
        if size > self._max_body:
            advice = "Send fewer jobs in a call, or store large data elsewhere and pass its address."
            raise too_large(f"the body is over the limit of {self._max_body:,} bytes. {advice}")


def _decode(body: bytes, operation: Operation) -> Any:
    """Decodes the body as the operation's type. Arguments, results and other free-form values stay raw JSON."""
    most = operation.most_items
    # msgspec checks the length of a list only after it has built the whole list.
    if most and len(body) > 2 * most and count_commas(body, operation.depth) > most:
        raise too_large("the body has more items than this call takes. Send fewer at a time.")
    try:
        if not body.isascii():  # msgspec does not check the UTF-8 of raw JSON
            deque(iterdecode((body[at : at + _CHUNK] for at in range(0, len(body), _CHUNK)), "utf-8"), 0)
        return json.decode(body, type=operation.body)
    except msgspec.ValidationError as error:
        raise validation_failed(error) from None
    except UnicodeError:
        raise ApiError(400, "bad_request", "the body is not UTF-8.") from None
    except RecursionError:
        raise ApiError(400, "bad_request", "the body nests too deeply.") from None
    except msgspec.DecodeError as error:
        raise ApiError(400, "bad_request", f"the body must be a JSON object. {error}.") from None


def _decode_query(request: Request, kind: Any) -> Any:
    given = request.query_params
    for name in given:
        if len(given.getlist(name)) > 1:
            raise invalid("this parameter is given more than once.", name)
    try:
        return msgspec.convert(dict(given), kind, strict=False)
    except msgspec.ValidationError as error:
        raise validation_failed(error, root="") from None
