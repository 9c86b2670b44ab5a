"""Middleware runs around handlers. It is a generator, so one definition serves `def` and `async def` alike."""

import inspect
from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any, TypeAlias

from duly.client.tasks.current import CurrentJob
from duly.model.errors import InvalidOption

Steps: TypeAlias = Generator[Any, Any, Any]

Middleware: TypeAlias = Callable[[CurrentJob], Steps]
"""A bare `yield` runs the handler, and evaluates to its result or raises its error.

Leave it out to skip the handler, or repeat it. `yield seconds` waits, and `yield awaitable` awaits. Return a value to
replace the result.
"""


def checked_middleware(middleware: Middleware) -> Middleware:
    if not inspect.isgeneratorfunction(middleware):
        raise InvalidOption(
            "middleware must be a plain `def` with a `yield` where the handler runs. To await something, yield it."
        )
    return middleware


async def around(
    chain: Sequence[Middleware],
    job: CurrentJob,
    handler: Callable[[], Awaitable[Any]],
    wait: Callable[[object], Awaitable[Any]],
) -> Any:
    """Run a chain of middleware around `handler`, outermost first. `wait` is given each pause or awaitable."""
    if not chain:
        return await handler()
    steps = chain[0](job)
    result = None
    try:
        step = next(steps)
        while True:
            try:
                if step is None:
                    result = None
                    outcome = result = await around(chain[1:], job, handler, wait)
                else:
                    outcome = await wait(step)
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(outcome)
    except StopIteration as end:
        return result if end.value is None else end.value
