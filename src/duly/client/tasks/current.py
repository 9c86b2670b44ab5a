"""The job that a handler is running."""

from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol, cast

from duly.model.errors import NoCurrentJob

if TYPE_CHECKING:
    from duly.client.tasks.definition import Definition


class CurrentJob(Protocol):
    """The job that a handler is running, as `duly.current()` gives it."""

    @property
    def id(self) -> str:
        """The same at every attempt, so it serves as an idempotency key."""

    @property
    def task(self) -> str:
        """The task's name."""

    @property
    def queue(self) -> str: ...

    @property
    def attempt(self) -> int:
        """From 1. A snooze, a crash or a shutdown does not raise it."""

    @property
    def label(self) -> str | None: ...

    @property
    def tenant(self) -> str | None: ...

    @property
    def meta(self) -> dict[str, Any]:
        """What `.using(meta=...)` gave, and plugins added."""

    @property
    def scheduled_for(self) -> datetime | None:
        """The firing of the schedule that made this job, however late it runs."""

    @property
    def arguments(self) -> dict[str, Any]:
        """By name, as the handler gets them. Middleware may edit them."""

    @property
    def features(self) -> dict[str, Any]:
        """What features have noted on the job, each under its name."""

    @property
    def state(self) -> Any:
        """What `save` last stored, in this run or an earlier one; None at first."""

    @property
    def cancelled(self) -> bool:
        """The handler should stop: the job was cancelled, timed out or taken away, or the worker's grace is over.

        Whatever the handler returns or raises from then on is set aside.
        """

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Call this once `cancelled` is true: on another thread for a `def` handler, on the loop for an async one."""

    def progress(self, fraction: float, message: str = "") -> None:
        """Report progress from 0 to 1. It does not wait, and only a few reports a second are stored."""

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


class ResultWait(Protocol):
    """One wait for a result. A job that waits has no slot meanwhile."""

    def is_over(self, has_result: bool) -> bool:
        """Whether the caller may go on. If not, it is woken to ask again. Raises if its job has been stopped."""

    def end(self) -> None:
        """Call this however the wait has ended."""


class ActingJob(Protocol):
    """A running job, as a handle sees it."""

    def begin_wait(self, id: str, blocks_for: "Definition | None", wake: Callable[[], object]) -> ResultWait | None:
        """Note a wait for job `id`. `blocks_for` is that job's task, if the wait blocks the calling thread."""


current_job: ContextVar[CurrentJob] = ContextVar("duly.current")
works_for: ContextVar[ActingJob | None] = ContextVar("duly.works_for")
"""Set on a thread that a job has handed work to. It takes precedence over `current_job`."""


def acting_job() -> ActingJob | None:
    """Return the job that the calling code works for, in its handler or on a thread that it has handed work to."""
    return works_for.get(cast("ActingJob | None", current_job.get(None)))


def current() -> CurrentJob:
    """The job whose handler is calling."""
    try:
        return current_job.get()
    except LookupError:
        raise NoCurrentJob(
            "duly.current() works only while a worker runs a handler. In a test, use `with app.testing()`; on a "
            "thread that the handler starts, pass the job along."
        ) from None
