"""A script that ends the programs of one attempt, with all their descendants. It imports nothing from duly.

It reads the arguments of `_end` from standard input, as one JSON array.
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


def _with_descendants(roots: set[Any], is_marked: Callable[[Any], bool]) -> set[Any]:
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
    """Terminate the attempt's programs, and kill those that are still running a second later.

    `worker` is the worker's pid. `started` has each pid that the job started, with the time just after. The job's
    programs also have `mark` in the environment variable `variable`. None of them started before `since`.
    """

    def is_marked(process: Any) -> bool:
        if not mark or process.create_time() < since - _CLOCK_SLACK:
            return False
        # The shell of `os.system` has the mark in its command, and exports it to what it starts.
        is_marked_shell = any(f"{variable}={mark}" in argument for argument in process.cmdline())
        return is_marked_shell or process.environ().get(variable) == mark

    programs = set()
    for pid, when in started:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            is_same = process.create_time() < when + _CLOCK_SLACK  # otherwise its pid has been reused
            if is_same and worker in [parent.pid for parent in process.parents()]:
                programs.add(process)
    if not (programs := _with_descendants(programs, is_marked)):
        return
    # All are suspended first, or a shell would start its next command when the one before has ended.
    for action in ("suspend", "terminate", "resume"):
        _send(programs, action)
    deadline = time.monotonic() + _TIME_TO_EXIT
    while any(map(_is_alive, programs)) and time.monotonic() < deadline:
        time.sleep(_POLL)
    deadline = time.monotonic() + _TIME_TO_DIE
    while (programs := _with_descendants(programs, is_marked)) and time.monotonic() < deadline:
        _send(programs, "kill")
        time.sleep(_POLL)


if __name__ == "__main__":
    _end(*json.load(sys.stdin))
