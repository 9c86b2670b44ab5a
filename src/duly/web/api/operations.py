"""This module defines an operation of the API, and the context that its handler is given."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar, get_type_hints

from starlette.requests import Request

from duly.app import App

P = ParamSpec("P")
T = TypeVar("T")

Handler: TypeAlias = Callable[..., Coroutine[Any, Any, Any]]
Method: TypeAlias = Literal["GET", "POST"]

_LARGE_BODY_BYTES = 32 * 1024
_MOST_ITEMS = 20_000


class ClientDisconnected(Exception):
    """The client has hung up."""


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
            raise ClientDisconnected
        finally:
            work.cancel()
            disconnect.cancel()

    async def _wait_for_disconnect(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass


class Operation:
    """The handler takes the visit, and by name the parameters of its path, a `body` and a `query`.

    `statuses` describes those that are particular to it. With `takes_key`, it heeds an Idempotency-Key header.
    `most_items` bounds the lists and objects of its body, apart from values of any shape. It is 0 if it has none.
    """

    def __init__(
        self,
        method: Method,
        path: str,
        handler: Handler,
        statuses: Mapping[int, str] = {},
        takes_key: bool = False,
        most_items: int = _MOST_ITEMS,
    ) -> None:
        self.method = method
        self.path = path
        self.handler = handler
        self.statuses = statuses
        self.takes_key = takes_key
        self.most_items = most_items
        hints = get_type_hints(handler)
        self.body: Any = hints.get("body")
        self.query: Any = hints.get("query")
        self.reply: Any = hints["return"]


class Operations(list[Operation]):
    def add(
        self,
        method: Method,
        path: str,
        statuses: Mapping[int, str] = {},
        takes_key: bool = False,
        most_items: int = _MOST_ITEMS,
    ) -> Callable[[Handler], None]:
        return lambda handler: self.append(Operation(method, path, handler, statuses, takes_key, most_items))
