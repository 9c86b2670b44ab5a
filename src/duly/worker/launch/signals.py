"""Handles the signals that stop a worker."""

import signal
from collections.abc import Callable
from subprocess import CalledProcessError
from typing import Final

from duly.runtime.threads import ForkAware

_LONGEST_CHAIN: Final = 20

has_own_session = False
"""Whether this process is a supervisor's child. No signal from a terminal then reaches it, or its jobs' programs."""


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
