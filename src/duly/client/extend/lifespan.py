"""A lifespan runs around a worker's life, to open and close the things that its handlers share."""

import inspect
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from duly.client import checks
from duly.client.extend.events import log
from duly.client.tasks.callables import signature_of
from duly.model.errors import DulyError, InvalidOption
from duly.runtime.threads import ForkAware

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Event, Future, Task

T = TypeVar("T")


class Lifespan(ForkAware, Generic[T]):
    """What `@app.lifespan` makes of a generator function.

    The workers of one process share one run of the generator. An async generator has one run for each event loop.
    """

    def __init__(self, function: Callable[[], Iterator[T] | AsyncIterator[T]], name: str = "") -> None:
        plain = inspect.unwrap(function) if callable(function) else function  # it may be under @contextmanager
        self.is_async = inspect.isasyncgenfunction(plain)
        if not (self.is_async or inspect.isgeneratorfunction(plain)):
            raise InvalidOption(
                "a lifespan must be a function with one `yield`: what comes before it runs as a worker starts, and "
                f"what comes after as it stops; got {checks.kind_of(function)} with none."
            )
        self.name = name or f"the lifespan {getattr(function, '__name__', type(function).__name__)}"
        try:
            signature_of(function).bind()
        except TypeError:
            raise InvalidOption(f"{self.name} is called with no arguments. Let it need none.") from None
        self._function: Any = function
        self.watch_forks()

    @property
    def value(self) -> T:
        """What the generator yielded. It is available while a worker runs in this process."""
        runs = self._runs
        run = runs.get(sys.modules["asyncio"]._get_running_loop()) if len(runs) > 1 else None
        for each in [run] if run else list(runs.values()):
            if each.yielded:
                return each.yielded[0]
        raise DulyError(
            f"{self.name} has no value, because no worker is running in this process. Use it in a "
            f"handler, or in a later lifespan; in a test, run the handler with `jobs.drain()`."
        )

    def __repr__(self) -> str:
        return f"<duly: {self.name}>"

    def _reset(self) -> None:
        """Start afresh in a child. The parent's runs are kept, since collecting them would run their clean-up."""
        self._inherited: object = vars(self).copy()
        self._lock = threading.RLock()
        self._runs: dict[AbstractEventLoop | None, _Run[T]] = {}

    @contextmanager
    def share(self) -> Iterator[None]:
        """Keep a `def` generator running for one worker. The first worker starts it, and the last one ends it."""
        with self._lock:
            if (run := self._runs.get(None)) is None:
                run = _Run[T]()
                run.yielded.append(run.stack.enter_context(self._manager(contextmanager)))
                self._runs[None] = run
            run.workers += 1
        try:
            yield
        finally:
            with self._lock:
                run.workers -= 1
                if not run.workers:
                    try:
                        run.stack.close()
                    finally:
                        del self._runs[None]

    @asynccontextmanager
    async def ashare(self) -> AsyncIterator[None]:
        """`share`, for an async generator. It stays on one task, as task groups and cancel scopes require."""
        import asyncio

        loop = asyncio.get_running_loop()
        if (run := self._runs.get(loop)) is None:
            run = self._runs[loop] = _Run[T]()
            run.began, run.over = loop.create_future(), asyncio.Event()
            run.task = loop.create_task(self._live(run), name="duly-lifespan")
        run.workers += 1
        try:
            await asyncio.wait([run.began, run.task], return_when=asyncio.FIRST_COMPLETED)
            if run.began.done():  # if not, the task has failed, and its error is raised below
                yield
        finally:
            run.workers -= 1
            if not run.workers:
                del self._runs[loop]
                run.over.set()
                if not run.began.done():
                    run.task.cancel()
                await run.task

    async def _live(self, run: "_Run[T]") -> None:
        async with self._manager(asynccontextmanager) as value:
            run.yielded.append(value)
            run.began.set_result(None)
            try:
                await run.over.wait()
            except BaseException:  # as when a task of its task group has failed
                log.error("%s was cancelled, and is ending before its worker", self.name)
                raise

    def _manager(self, decorate: Callable[[Any], Any]) -> Any:
        """Call the function, and return a context manager, whether or not it was written as one."""
        made = self._function()
        return decorate(lambda: made)() if inspect.isgenerator(made) or inspect.isasyncgen(made) else made


class _Run(Generic[T]):
    """One run of a lifespan's generator, and how many workers share it. The fields below are for an async run."""

    began: "Future[None]"
    over: "Event"
    task: "Task[None]"

    def __init__(self) -> None:
        self.workers = 0
        self.yielded: list[T] = []
        self.stack = ExitStack()
