"""Events tell listeners what has happened. A listener can only watch: its error never reaches a job."""

import logging
import sys
from collections.abc import Awaitable, Callable
from datetime import datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Final, TypeAlias, TypeVar

from msgspec import Struct

from duly.client import checks
from duly.client.error_text import locate
from duly.model.clock import Clock, to_datetime
from duly.runtime.background_loop import BackgroundLoop
from duly.runtime.procedures import Procedure, wait

if TYPE_CHECKING:
    from asyncio import Task

log: Final = logging.getLogger("duly")
ALREADY_REPORTED: Final = "duly_already_reported"
"""The attribute of a log record whose error has been logged before, so that an error tracker can skip it."""


class Event(Struct, frozen=True):
    """Something that has happened in this process, as a listener of `app.on` receives it."""

    name: str
    data: dict[str, Any]
    time: datetime


Observer: TypeAlias = Callable[[Event], object]
L = TypeVar("L", bound=Observer)


class Events:
    """An app's listeners, as `core.events`, and the ways to send them an event. Thread-safe."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._observers: list[tuple[str, Observer]] = []
        self._by_name: dict[str, list[Observer]] = {}
        self._tasks: set[Task[None]] = set()  # a loop does not keep its tasks alive
        self.background_loop = BackgroundLoop()
        self.observed = False
        """Whether there is any listener. Test this before gathering an event's data."""

    def on(self, pattern: str, observer: Observer) -> None:
        self._observers.append((pattern, observer))
        self._by_name = {}
        self.observed = True

    def decorator(self, pattern: str) -> Callable[[L], L]:
        """Return the decorator behind `@app.on(pattern)`."""
        pattern = checks.name("an event's name or pattern", pattern)

        def listen(listener: L) -> L:
            self.on(pattern, listener)
            return listener

        return listen

    def off(self, observer: Observer) -> None:
        self._observers = [each for each in self._observers if each[1] != observer]
        self._by_name = {}
        self.observed = bool(self._observers)

    def make(self, name: str, /, **data: Any) -> Event:
        return Event(name, data, to_datetime(self._clock()))

    def emit(self, name: str, /, **data: Any) -> None:
        """Call the listeners of an event now, on this thread."""
        if self.observed and self.observers_of(name):
            self.deliver(self.make(name, **data))

    def announce(self, name: str, /, **data: Any) -> Procedure[None]:
        """Emit from a procedure. An async caller then waits for async listeners, as a sync caller does."""
        if self.observers_of(name) and (tasks := self.deliver(self.make(name, **data))):
            yield from wait(lambda: None, lambda: sys.modules["asyncio"].wait(tasks))

    def observers_of(self, name: str) -> list[Observer]:
        by_name = self._by_name
        if name not in by_name:
            by_name[name] = [observer for pattern, observer in self._observers if fnmatchcase(name, pattern)]
        return by_name[name]

    def deliver(self, event: Event) -> "list[Task[None]]":
        """Call an event's listeners, and return the asyncio tasks of those that are still running.

        An async listener becomes a task if this thread runs an event loop. Otherwise this waits for it, on the
        background loop.
        """
        tasks = []
        for observer in self.observers_of(event.name):
            try:
                if (result := observer(event)) is not None and isinstance(result, Awaitable):
                    tasks += self._await_listener(event, result)
            except Exception as error:
                _log_failure(event, error)
        return tasks

    def _await_listener(self, event: Event, listening: Awaitable[object]) -> "list[Task[None]]":
        import asyncio

        async def listen() -> None:
            try:
                await listening
            except Exception as error:
                _log_failure(event, error)

        if asyncio._get_running_loop() is None:
            self.background_loop.run(listen())
            return []
        task = asyncio.create_task(listen())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return [task]


def _log_failure(event: Event, error: Exception) -> None:
    log.error("a listener for %s raised %s", event.name, locate(error), exc_info=error)
