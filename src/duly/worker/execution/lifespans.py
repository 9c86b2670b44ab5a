"""Begins a worker's lifespans in order, and ends them in reverse."""

from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any, TypeAlias

from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.extend.lifespan import Lifespan
from duly.model.errors import DulyError
from duly.runtime.procedures import Procedure, adrive, drive, no_store, wait

OnLoop: TypeAlias = Callable[[Coroutine[Any, Any, Any]], object]


class Lifespans:
    """A context manager, sync or async, that runs a worker's lifespans.

    With `with`, an async lifespan is given to `on_loop`, which blocks until the handlers' event loop has awaited it.
    With `async with`, the caller is on that loop already.
    """

    def __init__(self, lifespans: Sequence[Lifespan[Any]], on_loop: OnLoop) -> None:
        self._lifespans = lifespans
        self._on_loop = on_loop
        self._begun: list[tuple[Lifespan[Any], Any]] = []

    def __enter__(self) -> None:
        try:
            drive(self._begin(), no_store)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        drive(self._end(), no_store)

    async def __aenter__(self) -> None:
        try:
            await adrive(self._begin(), no_store)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *exception: object) -> None:
        await adrive(self._end(), no_store)

    def _begin(self) -> Procedure[None]:
        for lifespan in self._lifespans:
            share: Any = lifespan.ashare() if lifespan.is_async else lifespan.share()
            try:
                yield from self._call(lifespan, share.__aenter__ if lifespan.is_async else share.__enter__)
            except Exception as error:
                raise DulyError(
                    f"the worker cannot start, because {lifespan.name} raised {locate(error)}: {error}"
                ) from error
            self._begun.append((lifespan, share))

    def _end(self) -> Procedure[None]:
        """End the lifespans that have begun. No error is thrown into them, so their last lines need no `finally`."""
        while self._begun:
            lifespan, share = self._begun.pop()
            leave = share.__aexit__ if lifespan.is_async else share.__exit__
            try:
                yield from self._call(lifespan, partial(leave, None, None, None))
            except Exception as error:
                log.error("as the worker stopped, %s raised %s", lifespan.name, locate(error))

    def _call(self, lifespan: Lifespan[Any], step: Callable[[], Any]) -> Procedure[None]:
        if lifespan.is_async:
            yield from wait(lambda: self._on_loop(step()), step)
        else:
            step()
