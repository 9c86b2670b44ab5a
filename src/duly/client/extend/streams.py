"""The interfaces of a job's stream: what a handle gives its reader, and what a worker asks of `features/streams`."""

from collections.abc import Awaitable
from typing import Any, Protocol, Self

from duly.model.notes import Notes
from duly.model.writes import Change
from duly.runtime.procedures import Procedure


class StreamPosition(Protocol):
    """A reader's place in a stream. Each property describes the item that it gave last."""

    @property
    def number(self) -> int:
        """The item's number. Numbers start at 1, and go on through every attempt."""

    @property
    def cursor(self) -> str:
        """The value of `after` with which another reader continues from here, even across a merge."""

    @property
    def attempt(self) -> int:
        """The attempt that emitted the item. It is 0 before the first item."""

    @property
    def restarted(self) -> bool:
        """Whether the handler began again between the previous item and this one, as after a retry or a crash."""


class Stream(StreamPosition, Protocol):
    """An iterator over the items that a job emits, as `handle.stream()` returns it."""

    def __iter__(self) -> Self: ...

    def __next__(self) -> Any: ...


class AsyncStream(StreamPosition, Protocol):
    """An async iterator over the items that a job emits, as `handle.astream()` returns it."""

    def __aiter__(self) -> Self: ...

    def __anext__(self) -> Awaitable[Any]: ...


class StreamReader(Stream, AsyncStream, Protocol):
    """A reader that serves as either kind of iterator."""


class StreamWriter(Protocol):
    """The items that one run emits, on their way to the store."""

    def emit(self, item: object) -> None: ...

    async def aemit(self, item: object) -> None: ...

    def prepare(self) -> Procedure[None]:
        """Read whatever `add_rest` needs to know. Call this first, when the run ends."""

    def mark(self, notes: Notes) -> None:
        """Put in the job's notes that it has a stream. Call this just before planning the run's outcome."""

    def add_rest(self, outcome: Change) -> Change:
        """Return the outcome together with the items that may not be stored yet. They add no guard."""


class StreamPort(Protocol):
    """Makes the readers and the writers of streams."""

    def reader(self, handle: Any, after: int | str, timeout: float | None) -> StreamReader:
        """Return a reader for the job of a `Handle`."""

    def writer(self, run: Any) -> StreamWriter:
        """Return the writer of a worker's `Run`. The first call makes it, and leaves it in `run.stream`."""
