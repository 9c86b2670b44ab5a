"""A script that ends the programs of one attempt, with all their descendants. It imports nothing of duly's.

It reads one JSON array: the worker's pid; pairs of a pid that the job started and the time just after; the name and
the value of the environment variable that marks the job's programs; and the time before the first of them started.
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

import psutil  # type: ignore[import-untyped]

_TIME_TO_EXIT: Final = 1.0
_TIME_TO_DIE: Final = 1.0
_CLOCK_SLACK: Final = 2.0  # the system gives the time of its boot in whole seconds
_POLL: Final = 0.02


def _family(roots: set[Any], is_marked: Callable[[Any], bool]) -> set[Any]:
    """Return the living processes among the roots, the marked ones and their descendants."""
    found, children = [], dict[int, list[Any]]()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            children.setdefault(process.ppid(), []).append(process)
            if process in roots or is_marked(process):
                found.append(process)
    for process in found:
        found += children.pop(process.pid, [])
    return set(filter(_is_alive, found))


def _is_alive(process: Any) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _send(processes: set[Any], action: str) -> None:
    for process in processes:
        with suppress(psutil.Error):
            getattr(process, action)()


def _end(worker: int, started: list[tuple[int, float]], variable: str, mark: str, since: float) -> None:
    def is_marked(process: Any) -> bool:
        if not mark or process.create_time() < since - _CLOCK_SLACK:
            return False
        # The shell of `os.system` has the mark in its command, and exports it to what it starts.
        return (
            any(f"{variable}={mark}" in word for word in process.cmdline()) or process.environ().get(variable) == mark
        )

    family = set()
    for pid, when in started:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            is_same = process.create_time() < when + _CLOCK_SLACK  # or a later process has been given its number
            if is_same and worker in [parent.pid for parent in process.parents()]:
                family.add(process)
    if not (family := _family(family, is_marked)):
        return
    # All are stopped first, or a shell would start its next command when the one before has ended.
    for action in ("suspend", "terminate", "resume"):
        _send(family, action)
    deadline = time.monotonic() + _TIME_TO_EXIT
    while any(map(_is_alive, family)) and time.monotonic() < deadline:
        time.sleep(_POLL)
    deadline = time.monotonic() + _TIME_TO_DIE
    while (family := _family(family, is_marked)) and time.monotonic() < deadline:
        _send(family, "kill")
        time.sleep(_POLL)


if __name__ == "__main__":
    _end(*json.load(sys.stdin))
