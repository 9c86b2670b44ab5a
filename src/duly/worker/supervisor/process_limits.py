"""The limits on a supervisor's processes, from `--processes`, `--retire-after` and `--max-memory`."""

import re
from time import monotonic
from typing import Final

from msgspec import Struct

from duly.client import checks
from duly.client.extend.events import log
from duly.model.errors import InvalidOption
from duly.worker.supervisor import resources

_MOST_PROCESSES: Final = 1024
_RANGE: Final = re.compile(r"\s*(\d{1,9})\s*(?:(?::|-|\.\.)\s*(\d{1,9})\s*)?")
_SIZE: Final = re.compile(r"\s*(\d{1,18}(?:\.\d*)?|\.\d+)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE | re.ASCII)
_MEGABYTE: Final = 2**20
_LONGEST_MINIMUM_AGE: Final = 10.0


class ProcessLimits(Struct, frozen=True):
    """How many child processes a supervisor keeps, and how large each may grow."""

    min_processes: int = 1
    max_processes: int = 1
    retire_after: float = 30.0
    max_memory: int | None = None  # in bytes
    is_auto: bool = False  # only a lack of CPU adds a process, and only if memory allows

    @property
    def can_scale(self) -> bool:
        return self.min_processes < self.max_processes

    def fitting(self, pids: list[int]) -> int:
        """Return how many processes like these would fit in memory, with room left for one of them to be replaced."""
        sizes = [*map(memory_of, pids)]
        return (resources.free_memory() + sum(sizes)) // max(self.max_memory or 1, *sizes) - 1


def parse_limits(processes: str, retire_after: float, max_memory: str | None) -> ProcessLimits:
    is_auto = processes.strip().lower() == "auto"
    found = _RANGE.fullmatch(f"1:{min(resources.allowed_cores(), _MOST_PROCESSES)}" if is_auto else processes)
    min_processes, max_processes = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 1 <= min_processes <= max_processes <= _MOST_PROCESSES:
        raise InvalidOption(
            f"--processes must be auto, a number from 1 to {_MOST_PROCESSES}, or the least and the most, as in 1:8; "
            f"got {processes!r}."
        )
    limit = None if max_memory is None else _bytes_of(max_memory)
    retire_after = checks.duration("--retire-after", retire_after, zero=False)
    return ProcessLimits(min_processes, max_processes, retire_after, limit, is_auto)


def _bytes_of(text: str) -> int:
    found = _SIZE.fullmatch(text)
    size = round(float(found[1]) * 1024 ** "bkmgt".index((found[2] or "b").lower())) if found else 0
    if size < _MEGABYTE:
        raise InvalidOption(f"--max-memory must be a size of 1M or more, with its unit, as in 500M; got {text!r}.")
    return size


def in_megabytes(size: int) -> str:
    return f"{size / _MEGABYTE:,.0f}M"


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
