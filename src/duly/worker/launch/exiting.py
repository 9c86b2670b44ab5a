"""Ends a process that duly's own command has started."""

import os
import sys
import threading
from contextlib import suppress
from typing import Final, NoReturn

from duly.client.error_text import locate

_TIME_TO_EXIT: Final = 3.0


def exit_soon(code: int) -> None:
    """Exit handlers get their turn, but no thread that the app has left may keep the process."""
    timer = threading.Timer(_TIME_TO_EXIT, os._exit, [code])
    timer.daemon = True
    timer.start()


def end_fork(error: BaseException | None) -> NoReturn:
    """A child that a handler has forked ends where the handler does, or it would go on to run the worker's jobs."""
    code = error.code if isinstance(error, SystemExit) else error and locate(error)
    with suppress(Exception):
        if code and not isinstance(code, int):
            print(code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code if isinstance(code, int) else int(bool(code)))
