"""What producers and handlers saw. Each process appends to a file of its own, so a kill can tear only its last line."""

import os
from functools import cache
from pathlib import Path
from time import monotonic
from typing import NamedTuple


class Entry(NamedTuple):
    """Times are the machine's monotonic clock, which all processes share."""

    began: float
    ended: float
    event: str
    number: int
    pid: int


def log_event(role, event, number, began=None):
    """The line is with the kernel when this returns."""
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
