"""Runs a worker or a supervisor in the foreground, and handles the signals that stop it."""

import signal
import threading
from collections.abc import Callable
from contextlib import closing
from math import inf
from subprocess import CalledProcessError
from time import monotonic
from typing import Final, Protocol

from duly.runtime.threads import ForkAware

_LONGEST_CHAIN: Final = 20
_DUPLICATE_WITHIN: Final = 0.05  # a wrapper such as `timeout` signals both its child and its process group

has_own_session = False
"""Whether this process is a supervisor's child. No signal from a terminal then reaches it, or its jobs' programs."""


class Stoppable(Protocol):
    """A worker or a supervisor."""

    def run(self) -> None: ...

    def stop(self, grace: float | None = None) -> None: ...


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


def stop_signals() -> list[signal.Signals]:
    """Return the signals that ask a worker to stop. SIGHUP is left out if it is ignored, as under `nohup`."""
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, *hangup]


class SignalHandlers(ForkAware):
    """Installs `action` as the handler of some signals, until closed. It is called with the signal's number.

    A forked child gets the previous handlers back, so that `Process.terminate()` still ends it.
    """

    def __init__(self, action: Callable[[int], object], *numbers: signal.Signals) -> None:
        self._before = {number: signal.signal(number, lambda number, _: action(number)) for number in numbers}
        self.watch_forks()

    def close(self) -> None:
        while self._before:
            number, handler = self._before.popitem()
            signal.signal(number, handler or signal.SIG_DFL)

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self.close()


def is_from_stop_signal(error: BaseException | None) -> bool:
    """Whether an error, or one that led to it, says that a signal such as SIGTERM has ended a program."""
    numbers = stop_signals()
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            break
        if isinstance(error, CalledProcessError) and any(error.returncode in (-each, 128 + each) for each in numbers):
            return True
        error = error.__cause__ or error.__context__
    return False
