"""The running job that the calling code works for. Such a job gives up its slot while it waits for a result."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol, cast

from duly.client.tasks.current import current_job
from duly.client.tasks.definition import Definition


class ResultWait(Protocol):
    """One wait for another job's result, during which the waiting job has no slot."""

    def is_over(self, has_result: bool) -> bool:
        """Return whether the caller may go on. If not, it is woken to ask again. Raises if its job is stopped."""

    def end(self) -> None:
        """Call this however the wait has ended."""


class ActingJob(Protocol):
    """The part of a running job that a handle uses."""

    def begin_wait(self, id: str, blocks_for: Definition | None, wake: Callable[[], object]) -> ResultWait | None:
        """Begin a wait for job `id`. `blocks_for` is that job's task, if the wait blocks the calling thread."""


works_for: ContextVar[ActingJob | None] = ContextVar("duly.works_for")
"""The job that has handed work to this thread. It takes precedence over `current_job`."""


def acting_job() -> ActingJob | None:
    """Return the job that the calling code works for, in its handler or on a thread that it has handed work to."""
    return works_for.get(cast("ActingJob | None", current_job.get(None)))
