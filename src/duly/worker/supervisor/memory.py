"""Tells when a child has outgrown `--max-memory`."""

from time import monotonic
from typing import Final

import psutil  # type: ignore[import-untyped]

from duly.client.extend.events import log
from duly.model.errors import InvalidOption
from duly.worker.supervisor.process_limits import in_megabytes

_LONGEST_REPRIEVE: Final = 10.0


def memory_of(pid: int | None = None) -> int:
    """Resident bytes; 0 if the process has ended."""
    try:
        return int(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return 0


def check_fresh_process(limit: int, is_first: bool) -> None:
    """Only a command that is just starting gives up. Later, jobs matter more than the limit."""
    if (size := memory_of()) > limit:
        problem = (
            f"a fresh worker process takes {in_megabytes(size)} before its first job, which is over --max-memory "
            f"{in_megabytes(limit)}. Raise the limit."
        )
        if is_first:
            raise InvalidOption(problem)
        log.error("%s", problem)


class MemoryLimit:
    """While children outgrow the limit almost at once, each is left for longer, so that work is not all start-ups."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._reprieve = 0.0

    def excess(self, pid: int, began: float) -> int | None:
        """The size of a child that is due to be replaced."""
        age = monotonic() - began
        if age < self._reprieve or (size := memory_of(pid)) <= self.limit:
            return None
        self._reprieve = min(self._reprieve * 2 or 1, _LONGEST_REPRIEVE) if age < 2 * _LONGEST_REPRIEVE else 0.0
        return size
