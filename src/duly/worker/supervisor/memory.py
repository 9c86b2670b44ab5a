"""Enforces `--max-memory`."""

from time import monotonic
from typing import Final

from duly.client.extend.events import log
from duly.model.errors import InvalidOption
from duly.worker.supervisor.process_limits import in_megabytes

_LONGEST_MINIMUM_AGE: Final = 10.0


def memory_of(pid: int | None = None) -> int:
    """Return a process's resident bytes, or 0 if it has ended."""
    import psutil  # type: ignore[import-untyped,unused-ignore]  # it is slow to load, and few workers need it

    try:
        return int(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return 0


def check_fresh_process(limit: int, is_first: bool) -> None:
    """Complain if this process is over the limit before its first job.

    The first child of a command raises, so that the command fails. A later one only logs, since by then running jobs
    matters more than the limit.
    """
    if (size := memory_of()) > limit:
        problem = (
            f"a fresh worker process takes {in_megabytes(size)} before its first job, which is over --max-memory "
            f"{in_megabytes(limit)}. Raise the limit."
        )
        if is_first:
            raise InvalidOption(problem)
        log.error("%s", problem)


class MemoryLimit:
    """Decides when a child has grown too large, and must be replaced.

    While children outgrow the limit almost at once, each is left to run for longer than the last, so that starting
    processes does not crowd out the jobs.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._minimum_age = 0.0

    def excess(self, pid: int, began: float) -> int | None:
        """Return the child's size in bytes if it is due to be replaced, and otherwise None."""
        age = monotonic() - began
        if age < self._minimum_age or (size := memory_of(pid)) <= self.limit:
            return None
        is_young = age < 2 * _LONGEST_MINIMUM_AGE
        self._minimum_age = min(self._minimum_age * 2 or 1, _LONGEST_MINIMUM_AGE) if is_young else 0.0
        return size
