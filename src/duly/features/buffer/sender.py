"""Calls the function that a buffer hands its batches to."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any

from duly.client import checks
from duly.client.enqueue.tenant_inheritance import call_for_tenant
from duly.client.tasks.task import Producer
from duly.features.buffer.item import Item
from duly.model.errors import InvalidOption

if TYPE_CHECKING:
    from asyncio import Runner

Send = Callable[[list[Item]], object]


def checked_send(send: Any) -> Send | Producer[Any, Any]:
    if isinstance(send, Producer):
        return send
    if not callable(send):
        raise InvalidOption(f"Buffer needs a function that takes a list of items; got {checks.kind_of(send)}.")
    if inspect.isgeneratorfunction(send) or inspect.isasyncgenfunction(send):
        raise InvalidOption("a generator cannot take a buffer's batches, because calling it runs nothing.")
    return send  # type: ignore[no-any-return]


class Sender:
    """Calls a buffer's send function, or enqueues its task, on the flusher's thread.

    All async sends share one event loop, so that a client which one of them opens can serve the next.
    """

    def __init__(self, send: Send | Producer[Any, Any]) -> None:
        self._is_task = isinstance(send, Producer)
        self._send: Send = send.enqueue if isinstance(send, Producer) else send
        self._runner: Runner | None = None
        self._context = Context()  # a thread may inherit the context of the job that added the first item

    def groups(self, items: list[Item], tenants: Mapping[str, str]) -> list[tuple[str, list[Item]]]:
        """Split items into the calls that will send them, each with the tenant that it is made for.

        A task gets a job for each tenant. A function gets one call, which has a tenant only if all its items share it.
        """
        if not tenants:
            return [("", items)]
        by_tenant: dict[str, list[Item]] = {}
        for item in items:
            by_tenant.setdefault(tenants.get(item.id, ""), []).append(item)
        return list(by_tenant.items()) if self._is_task or len(by_tenant) == 1 else [("", items)]

    def attempt(self, items: list[Item], tenant: str) -> BaseException | None:
        """Call the function with a copy of the list, which it may change. Return what it raised, if anything."""
        return self._context.run(call_for_tenant, lambda: tenant, self._attempt, list(items))

    def _attempt(self, items: list[Item]) -> BaseException | None:
        try:
            if inspect.isawaitable(outcome := self._send(items)):
                import asyncio  # sync programs never need it, and it is slow to import

                self._runner = self._runner or asyncio.Runner()
                self._runner.run(_awaited(outcome), context=copy_context())
        except BaseException as error:
            return error
        return None

    def close(self) -> None:
        if self._runner:
            self._runner.close()


async def _awaited(outcome: Awaitable[object]) -> None:
    await outcome
