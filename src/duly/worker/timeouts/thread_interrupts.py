"""Raises `Interrupted` in a handler's thread, at a point where that leaves no lock held.

Up to Python 3.12, an asynchronous exception is raised at the point where the thread stands. From 3.13 on, a thread that
was made to give up the GIL first runs on to the next such point, which may be an unsafe one. So there the thread raises
the exception itself, from a `sys.monitoring` callback, and is sent one only if it stays blocked in a call.
"""

import ctypes  # not at first use: beside handlers that compute, an import would delay a timeout by half a second
import signal
import sys
import time
from collections import Counter
from functools import cache
from threading import get_ident, main_thread
from types import CodeType, FrameType
from typing import Any, Final, Protocol

from duly.runtime.gevent_support import raise_in_greenlet
from duly.runtime.threads import start_thread
from duly.worker.run import stop_lock
from duly.worker.timeouts.safe_points import follows_safe_point, is_doubtful, is_unsafe

_PAUSE: Final = 0.005
_LONGEST_WAIT_IF_RISKY: Final = 0.1
_CHECKS_UNTIL_BLOCKED: Final = 20
_UNRESERVED_TOOLS: Final = (4, 3)

_monitoring: Any = getattr(sys, "monitoring", None)
_pending: dict[int, "_Interruption"] = {}
_monitored: Counter[CodeType] = Counter()


class Interrupted(BaseException):
    """Raised in a `def` handler whose time is up. Like KeyboardInterrupt, `except Exception` lets it through."""


class Interruptible(Protocol):
    """A `Run`, or a part of one. It is interrupted at most once, and only while `runner` is its thread's id."""

    interrupted: bool

    @property
    def runner(self) -> object: ...


def interrupt(run: Interruptible, thread: int, error: type[BaseException] = Interrupted) -> None:
    """Raise `error` when a run's thread next runs Python code. If that would do harm, wait for a better moment."""
    interruption = _Interruption(run, thread, error)

    def keep_trying() -> None:
        while not interruption.attempt():
            time.sleep(_PAUSE)

    if not interruption.attempt():
        start_thread("interrupt", keep_trying)


def absorb_interrupt() -> None:
    """Raise any `Interrupted` that is on its way to this thread. Call this where the exception can still be caught."""
    with stop_lock:  # wait for a sender that is halfway through
        pass
    _raise_pending()


def interrupt_blocked_main_thread() -> None:
    """From now on, interrupt the main thread even in a call such as `sleep` or `recv`. This takes over SIGUSR1."""
    if signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
        signal.signal(signal.SIGUSR1, _raise_pending)


def _raise_pending(*signalled: object) -> None:
    """Do nothing. Entering a function makes Python look for pending exceptions."""


class _Interruption:
    """The repeated attempts to interrupt one run's thread at a safe point."""

    def __init__(self, run: Interruptible, thread: int, error: type[BaseException]) -> None:
        self.run = run
        self.error = error
        self._thread = thread
        self._avoid_risk_until = time.monotonic() + _LONGEST_WAIT_IF_RISKY
        self._code: CodeType | None = None
        self._position: tuple[FrameType, int] | None = None
        self._checks = 0  # how many in a row have found the thread at that position

    @property
    def is_wanted(self) -> bool:
        return self.run.runner == self._thread and not self.run.interrupted

    def must_wait(self, frame: FrameType) -> bool:
        return is_unsafe(frame) or (time.monotonic() < self._avoid_risk_until and is_doubtful(frame))

    def attempt(self) -> bool:
        """Try once, and return whether there is nothing more to do."""
        send = ctypes.pythonapi.PyThreadState_SetAsyncExc
        target, error = ctypes.c_ulong(self._thread), ctypes.py_object(self.error)
        with stop_lock:
            if self.is_wanted and (position := self._current_position()):
                self._checks = self._checks + 1 if position == self._position else 1
                self._position = position
                if self.must_wait(position[0]):
                    self._monitor(None)
                    return False
                if self._checks < _CHECKS_UNTIL_BLOCKED and _tool_id():
                    self._monitor(position[0].f_code)
                    return False
                if self._current_position() != position:  # it has run meanwhile
                    return False
            if self.is_wanted:
                self.run.interrupted = True
                if not raise_in_greenlet(self._thread, self.error, lambda: self.run.runner == self._thread):
                    send(target, error)
                    if self._thread == main_thread().ident and signal.getsignal(signal.SIGUSR1) is _raise_pending:
                        signal.pthread_kill(self._thread, signal.SIGUSR1)
            self._monitor(None)
            self._position = None
            return True

    def _current_position(self) -> tuple[FrameType, int] | None:
        frame = sys._current_frames().get(self._thread)
        return (frame, frame.f_lasti) if frame else None

    def _monitor(self, code: CodeType | None) -> None:
        """Watch each instruction of `code`, or of nothing.

        That is slow for every thread, so it is only one function.
        """
        old, self._code = self._code, code
        if code:
            _pending[self._thread] = self
            _monitored[code] += 1
            _monitoring.set_local_events(_tool_id(), code, _monitoring.events.INSTRUCTION)
        elif _pending.get(self._thread) is self:
            del _pending[self._thread]
        if old:
            _monitored[old] -= 1
            if not _monitored[old]:
                del _monitored[old]
                _monitoring.set_local_events(_tool_id(), old, 0)


@cache
def _tool_id() -> int | None:
    """Return duly's id in `sys.monitoring`, or None if this Python needs none or other tools have taken them all."""
    for tool in _UNRESERVED_TOOLS if sys.version_info >= (3, 13) else ():
        if _monitoring.get_tool(tool) is None:
            _monitoring.use_tool_id(tool, "duly")
            _monitoring.register_callback(tool, _monitoring.events.INSTRUCTION, _before_instruction)
            return tool
    return None


def _before_instruction(code: CodeType, offset: int) -> None:
    interruption = _pending.get(get_ident())
    if not interruption or not follows_safe_point(code, offset) or stop_lock._is_owned():  # type: ignore[attr-defined]
        return
    if not interruption.must_wait(sys._getframe(1)) and interruption.is_wanted:
        interruption.run.interrupted = True
        raise interruption.error
