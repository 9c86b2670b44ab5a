"""Ends processes promptly: those of the `duly` command, and forks that handlers have made."""

import os
import sys
import threading
from contextlib import suppress
from typing import Final, NoReturn

from duly.client.error_text import locate

_TIME_TO_EXIT: Final = 3.0


def exit_soon(code: int) -> None:
    """Force an exit in a few seconds. Exit handlers can run meanwhile, but no leftover thread can keep the process."""
    timer = threading.Timer(_TIME_TO_EXIT, os._exit, [code])
    timer.daemon = True
    timer.start()


def end_fork(error: BaseException | None) -> NoReturn:
    """End a process that a handler has forked, as the handler returns. It would otherwise run the worker's jobs."""
    code = error.code if isinstance(error, SystemExit) else error and locate(error)
    with suppress(Exception):
        if code and not isinstance(code, int):
            print(code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code if isinstance(code, int) else int(bool(code)))
