"""Makes `breakpoint()` work in a handler."""

import os
import sys
import threading
import time
from collections.abc import Callable
from importlib import import_module
from traceback import walk_stack
from typing import Any, Final

from duly.client.tasks.current import current_job
from duly.worker.run import Run
from duly.worker.timeouts import timeout_table

_TIME_TO_PROMPT: Final = 0.5

_debugged: set[Run] = set()
_input: int | None = None


def is_debugged(run: Run) -> bool:
    """Whether the run has reached a breakpoint. From then on it has no timeout."""
    return run in _debugged


def read_input_from(descriptor: int) -> None:
    """Give debuggers the supervisor's standard input. Programs that jobs start still get /dev/null."""
    global _input
    _input = descriptor
    if os.isatty(descriptor):  # for `pdb.set_trace()`, which passes no hook
        sys.stdin = open(descriptor, closefd=False)  # noqa: SIM115


def install() -> None:
    """Prepare for breakpoints, with whichever debugger the program has chosen."""
    if not isinstance(sys.breakpointhook, _BreakpointHook):
        sys.breakpointhook = _BreakpointHook(sys.breakpointhook)


class _BreakpointHook:
    """A `sys.breakpointhook` that connects the terminal and lifts the job's timeout before the debugger starts."""

    def __init__(self, debugger: Callable[..., Any]) -> None:
        self._debugger = debugger
        self._lock = threading.Lock()
        self._prompting_thread: int | None = None

    @property
    def __call__(self) -> Callable[..., Any]:
        """The real debugger. This is a property, so that it has returned before the debugger looks for its caller."""
        if os.environ.get("PYTHONBREAKPOINT") != "0":
            self._prepare()
        return self._debugger

    def _prepare(self) -> None:
        if _input is not None:
            os.dup2(_input, 0)
            sys.stdin = sys.__stdin__  # only this one has line editing
        if isinstance(run := current_job.get(None), Run):
            _debugged.difference_update([each for each in list(_debugged) if each.ended])
            _debugged.add(run)
            timeout_table.table.close()  # under gevent, a prompt looks to the supervisor like a held GIL
            self._wait_for_other_prompt()

    def _wait_for_other_prompt(self) -> None:
        """Wait until no other thread is in the debugger, since two prompts would each get some of what is typed."""
        import_module("pdb")  # now, so that its prompt follows at once
        with self._lock:
            seen_at = time.monotonic()
            nobody_else = (None, threading.get_ident())
            while self._prompting_thread not in nobody_else and time.monotonic() < seen_at + _TIME_TO_PROMPT:
                time.sleep(_TIME_TO_PROMPT / 10)
                if _is_in_debugger(self._prompting_thread):
                    seen_at = time.monotonic()
            self._prompting_thread = threading.get_ident()


def _is_in_debugger(thread: int | None) -> bool:
    top = sys._current_frames().get(thread or 0)
    return top is not None and any(frame.f_globals.get("__name__") == "bdb" for frame, _ in walk_stack(top))
