"""Begins a worker's lifespans in order, and ends them in reverse."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeAlias

from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.extend.lifespan import Lifespan
from duly.model.errors import DulyError
from duly.runtime.procedures import run_blocking

OnLoop: TypeAlias = Callable[[Coroutine[Any, Any, Any]], object]


class Lifespans:
    """A context manager, sync or async, that runs a worker's lifespans.

    With `with`, an async lifespan is given to `on_loop`, which blocks until the handlers' event loop has awaited it.
    With `async with`, the caller is on that loop already.
    """

    def __init__(self, lifespans: Sequence[Lifespan[Any]], on_loop: OnLoop) -> None:
        self._lifespans = lifespans
        self._on_loop = on_loop
        self._is_on_loop = True
        self._begun: list[tuple[Lifespan[Any], Any]] = []

    def __enter__(self) -> None:
        self._is_on_loop = False
        run_blocking(self.__aenter__())

    def __exit__(self, *exception: object) -> None:
        run_blocking(self.__aexit__())

    async def __aenter__(self) -> None:
        for lifespan in self._lifespans:
            share: Any = lifespan.ashare() if lifespan.is_async else lifespan.share()
            try:
                if lifespan.is_async:
                    await self._await(share.__aenter__())
                else:
                    share.__enter__()
            except BaseException as error:
                await self.__aexit__()
                if not isinstance(error, Exception):
                    raise
                raise DulyError(
                    f"the worker cannot start, because {lifespan.name} raised {locate(error)}: {error}"
                ) from error
            self._begun.append((lifespan, share))

    async def __aexit__(self, *exception: object) -> None:
        """End the lifespans that have begun. No error is thrown into them, so their last lines need no `finally`."""
        while self._begun:
            lifespan, share = self._begun.pop()
            try:
                if lifespan.is_async:
                    await self._await(share.__aexit__(None, None, None))
                else:
                    share.__exit__(None, None, None)
            except Exception as error:
                log.error("as the worker stopped, %s raised %s", lifespan.name, locate(error))

    async def _await(self, step: Coroutine[Any, Any, Any]) -> object:
        return await step if self._is_on_loop else self._on_loop(step)
