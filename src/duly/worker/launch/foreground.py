"""Runs a worker or a supervisor in the foreground, until a signal stops it."""

import signal
import threading
from contextlib import closing
from math import inf
from time import monotonic
from typing import Final

from duly.worker.launch.signals import SignalHandlers, stop_signals
from duly.worker.supervisor.isolation import Stoppable

_DUPLICATE_WITHIN: Final = 0.05  # a wrapper such as `timeout` signals both its child and its process group


def run_until_signalled(worker: Stoppable) -> None:
    """Run the worker. The first stop signal lets its jobs finish within the grace, and a second stops it at once."""
    if threading.current_thread() is not threading.main_thread():
        return worker.run()
    first, first_at = 0, inf

    def handle(number: int) -> None:
        nonlocal first, first_at
        if not first:
            first, first_at = number, monotonic()
            worker.stop()
        elif number != signal.SIGHUP and (number != first or monotonic() > first_at + _DUPLICATE_WITHIN):
            worker.stop(0)  # not for SIGHUP, which a closing terminal and its shell both send, as systemd may

    with closing(SignalHandlers(handle, *stop_signals())):
        return worker.run()
