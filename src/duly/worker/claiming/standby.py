"""The interface through which claiming uses permit handoff, so that it need not import `permits/`."""

from collections.abc import Container
from typing import Protocol

from duly.model.notes import Notes
from duly.model.rows import Row
from duly.store.contract import Lane
from duly.worker.run import Run


class StandbyJobs(Protocol):
    """Jobs that are claimed from a limit's line in advance, and start when another job here passes its permit on.

    A worker that has no jobs with limits has none, and then these methods change nothing.
    """

    @property
    def standby_count(self) -> int: ...

    def lane_to_claim(self, queues: Container[str], pace: int, now: int) -> tuple[Lane, int] | None:
        """Return a line for the next claim to take standby jobs from, and how many are wanted."""

    def must_return(self, job: Row, notes: Notes, can_run: bool, now: int) -> bool:
        """Return whether a job that was just claimed from such a line cannot stand by, and must go back."""

    def keep_standby(self, runs: list[Run]) -> list[Run]:
        """Keep the standby jobs among newly claimed runs, and return the others."""
