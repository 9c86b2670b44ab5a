"""Parses the options that limit a supervisor's processes: `--processes`, `--retire-after` and `--max-memory`."""

import re
from typing import Final

from msgspec import Struct

from duly.client import checks
from duly.model.errors import InvalidOption

_MOST_PROCESSES: Final = 1024
_RANGE: Final = re.compile(r"\s*(\d{1,9})\s*(?:(?::|-|\.\.)\s*(\d{1,9})\s*)?")
_SIZE: Final = re.compile(r"\s*(\d{1,18}(?:\.\d*)?|\.\d+)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE | re.ASCII)
_MEGABYTE: Final = 2**20


class ProcessLimits(Struct, frozen=True):
    """How many child processes a supervisor keeps, and how large each may grow."""

    min_processes: int = 1
    max_processes: int = 1
    retire_after: float = 30.0
    max_memory: int | None = None  # in bytes

    @property
    def can_scale(self) -> bool:
        return self.min_processes < self.max_processes


def parse_limits(processes: str, retire_after: float, max_memory: str | None) -> ProcessLimits:
    found = _RANGE.fullmatch(processes)
    min_processes, max_processes = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 1 <= min_processes <= max_processes <= _MOST_PROCESSES:
        raise InvalidOption(
            f"--processes must be a number from 1 to {_MOST_PROCESSES}, or the least and the most, as in 1:8; "
            f"got {processes!r}."
        )
    limit = None if max_memory is None else _bytes_of(max_memory)
    retire_after = checks.duration("--retire-after", retire_after, zero=False)
    return ProcessLimits(min_processes, max_processes, retire_after, limit)


def _bytes_of(text: str) -> int:
    found = _SIZE.fullmatch(text)
    size = round(float(found[1]) * 1024 ** "bkmgt".index((found[2] or "b").lower())) if found else 0
    if size < _MEGABYTE:
        raise InvalidOption(f"--max-memory must be a size of 1M or more, with its unit, as in 500M; got {text!r}.")
    return size


def in_megabytes(size: int) -> str:
    return f"{size / _MEGABYTE:,.0f}M"
