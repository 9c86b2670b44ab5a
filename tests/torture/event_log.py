"""The log of what producers and handlers did. Each process has its own file, so a kill tears only the last line."""

import os
from functools import cache
from pathlib import Path
from time import monotonic
from typing import NamedTuple


class Entry(NamedTuple):
    """One logged event. Times are from the machine's monotonic clock, which all processes share."""

    began: float
    ended: float
    event: str
    number: int
    pid: int


def log_event(role, event, number, began=None):
    """Append an event. The kernel has the line when this returns, so a kill cannot lose it."""
    now = monotonic()
    os.write(_file(role), f"{began or now:.6f} {now:.6f} {event} {number}\n".encode())


@cache
def _file(role):
    return os.open(f"{role}-{os.getpid()}.lines", os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def has_logged(folder, role, pid):
    return Path(folder, f"{role}-{pid}.lines").exists()


def entries(folder, role):
    found = []
    for path in Path(folder).glob(f"{role}-*.lines"):
        pid = int(path.stem.partition("-")[2])
        for began, ended, event, number in map(str.split, path.read_text().split("\n")[:-1]):
            found.append(Entry(float(began), float(ended), event, int(number), pid))
    return sorted(found)
