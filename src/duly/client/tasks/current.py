"""`duly.current()` gives a handler the job that it is running."""

from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Protocol

from duly.client.retry import LimitLike
from duly.client.tasks.current_group import CurrentGroup
from duly.model.errors import NoCurrentJob


class CurrentJob(Protocol):
    """The job that a handler is running, as `duly.current()` returns it."""

    @property
    def id(self) -> str:
        """The job's id. It is the same at every attempt, so it can serve as an idempotency key."""

    @property
    def task(self) -> str:
        """The task's name."""

    @property
    def queue(self) -> str: ...

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1. A snooze, a crash or a shutdown does not raise it."""

    @property
    def last_attempt(self) -> bool:
        """Whether the job has no retry left, so that it is dead if this attempt fails."""

    @property
    def label(self) -> str | None: ...

    @property
    def tenant(self) -> str | None: ...

    @property
    def meta(self) -> dict[str, Any]:
        """The data from `.using(meta=...)`, with whatever plugins have added."""

    @property
    def scheduled_for(self) -> datetime | None:
        """The time for which a schedule made this job, however late it runs. None if no schedule did."""

    @property
    def group(self) -> CurrentGroup | Any:
        """The `duly.Group` that the job is a member of, or is the `then` or `on_dead` job of. Otherwise None.

        The type has `Any` in place of `None`, so that a task which is always a member needs no check.
        """

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments by name, as the handler gets them. Middleware may edit them."""

    @property
    def features(self) -> dict[str, Any]:
        """The data that features keep in the job's notes, each under the feature's name."""

    @property
    def state(self) -> Any:
        """The value that `save` last stored, in this attempt or an earlier one. None at first."""

    @property
    def cancelled(self) -> bool:
        """Whether the handler should stop.

        It is true once the job is cancelled, times out or is taken from this worker, or the worker's grace period is
        over. Whatever the handler returns or raises from then on is ignored.
        """

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Have `callback` called once `cancelled` is true.

        For a `def` handler it runs on another thread, and for an async handler on the event loop.
        """

    def progress(self, fraction: float, message: str = "") -> None:
        """Report progress from 0 to 1. It does not wait, and only a few reports a second are stored."""

    def spent(self, limit: LimitLike | str, amount: float) -> None:
        """Report what the job has really used of a rate: one of its task's limits, or that limit's name.

        The first call in a run replaces the job's estimated cost, and later ones add to it. It does not wait.
        """

    def emit(self, item: Any) -> None:
        """Append plain data to the job's stream, which `handle.stream()` reads.

        It blocks only while 1 MiB of items waits for the store. Raises `LeaseLost` if the job was taken away.
        """

    async def aemit(self, item: Any) -> None:
        """`emit`, for async code that may emit faster than the store takes items."""

    def save(self, state: Any) -> None:
        """Store plain data for `state`, waiting out an outage. Raises `LeaseLost` if the job was taken away."""

    async def asave(self, state: Any) -> None:
        """`save`, for async code."""

    def complete(self, transaction: object, result: Any = None) -> None:
        """Mark the job done inside the handler's own transaction, so that both commit or neither does.

        Raises `LeaseLost` if the job was taken away, cancelled or timed out. Let that roll the transaction back.
        """

    async def acomplete(self, transaction: object, result: Any = None) -> None:
        """`complete`, for async code."""


current_job: ContextVar[CurrentJob] = ContextVar("duly.current")


def current() -> CurrentJob:
    """Return the job that the calling handler is running."""
    try:
        return current_job.get()
    except LookupError:
        raise NoCurrentJob(
            "duly.current() works only while a worker runs a handler. In a test, use `with app.testing()`; on a "
            "thread that the handler starts, pass the job along. A workflow's code has `flow` instead."
        ) from None
