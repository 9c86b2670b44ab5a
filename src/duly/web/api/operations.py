"""This module defines an operation of the API, and the context that its handler is given."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar, get_type_hints

from starlette.requests import ClientDisconnect, Request

from duly.app import App

P = ParamSpec("P")
T = TypeVar("T")

Handler: TypeAlias = Callable[..., Coroutine[Any, Any, Any]]
Method: TypeAlias = Literal["GET", "POST"]

_LARGE_BODY_BYTES = 32 * 1024


class RequestContext:
    """One request to the API. A handler may set the reply's `status`."""

    def __init__(self, app: App, request: Request, body: bytes) -> None:
        self.app = app
        self.request = request
        self.body = body
        self.status = 200

    @property
    def is_large(self) -> bool:
        """Whether the body is so large that working on it would stall the event loop."""
        return len(self.body) > _LARGE_BODY_BYTES

    async def compute(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls `work`, on a thread if the body is large."""
        return await asyncio.to_thread(work, *args, **kwargs) if self.is_large else work(*args, **kwargs)

    def call(
        self, blocking: Callable[P, T], awaiting: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[T]:
        """Calls the async version of a method, or its blocking version on a thread if the body is large."""
        return asyncio.to_thread(blocking, *args, **kwargs) if self.is_large else awaiting(*args, **kwargs)

    async def while_connected(self, waiting: Coroutine[Any, Any, T], undo: Callable[[T], Awaitable[object]]) -> T:
        """Awaits `waiting`. If the client disconnects, cancels it, or gives `undo` its result if it has just ended."""
        work, disconnect = asyncio.create_task(waiting), asyncio.ensure_future(self._wait_for_disconnect())
        try:
            await asyncio.wait([work, disconnect], return_when=asyncio.FIRST_COMPLETED)
            if not disconnect.done():
                return work.result()
            if work.done():
                await undo(work.result())
            raise ClientDisconnect
        finally:
            work.cancel()
            disconnect.cancel()

    async def _wait_for_disconnect(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass


@dataclass
class Operation:
    """One method on one path, and the async function that handles it.

    The handler takes a `RequestContext`, and by name the parameters of its path, a `body` and a `query`. Its
    annotations are what requests are checked against, and what the OpenAPI document shows.
    """

    method: Method
    path: str
    handler: Handler
    statuses: Mapping[int, str] = field(default_factory=dict)
    """Descriptions of the statuses that are particular to this operation."""
    headers: Sequence[Mapping[str, Any]] = ()
    """The request headers that it reads, as OpenAPI describes them."""
    most_items: int = 20_000
    """The limit on the items in the body's lists and objects, apart from free-form values. 0 means no limit."""
    depth: int = 3
    """How many levels of the body lie above its free-form values."""

    def __post_init__(self) -> None:
        hints = get_type_hints(self.handler)
        self.body: Any = hints.get("body")
        self.query: Any = hints.get("query")
        self.reply: Any = hints["return"]
        """The type of the JSON reply, or `StreamingResponse` for server-sent events."""


class Operations(list[Operation]):
    """A list of operations, with a decorator that adds one."""

    def add(self, method: Method, path: str, **options: Any) -> Callable[[Handler], None]:
        return lambda handler: self.append(Operation(method, path, handler, **options))
