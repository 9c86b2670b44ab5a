"""Enforces timeouts, on a thread of its own, so that neither a blocked event loop nor an outage can delay them."""

import threading
from collections.abc import Callable
from time import monotonic
from typing import Final, NamedTuple

from duly.runtime.threads import Wakeup, start_thread
from duly.worker.execution.debugger import is_debugged
from duly.worker.run import Run
from duly.worker.timeouts import timeout_table
from duly.worker.timeouts.interrupts import stop

_OVERDUE_AFTER: Final = 0.25
_STUCK_AFTER: Final = 2.0
_SHORTEST_DELAY: Final = 0.01


class _Alarm(NamedTuple):
    """When the watchdog next acts on a run, and which stage that is."""

    due: float
    stage: int = 0
    excused: float = 0.0  # the run's excused time when the alarm was set


class Watchdog:
    """Stops each run at its timeout, and escalates if the handler goes on.

    There are three stages. First the handler is told to stop. If it is still running shortly after, `overdue` is
    called, which frees its slot. Later `stuck` is called, which has the process replaced.

    `excused` returns the seconds that other jobs have taken from a run so far. Each stage is put off by that much.
    """

    def __init__(
        self,
        overdue: Callable[[Run], None],
        stuck: Callable[[Run], None],
        excused: Callable[[Run], float] = lambda run: 0.0,
    ) -> None:
        self._excused = excused
        self._stages: list[tuple[Callable[[Run], None], float]] = [
            (lambda run: stop(run, "timeout"), _OVERDUE_AFTER),
            (overdue, _STUCK_AFTER),
            (stuck, float("inf")),
        ]
        self._alarms: dict[Run, _Alarm] = {}
        self._earliest = float("inf")
        self._lock = threading.Lock()
        self._wakeup = Wakeup()
        self._thread: threading.Thread | None = None
        self._closed = False

    def watch(self, run: Run, timeout: float) -> None:
        """Start timing a run. Call this on the thread that runs the handler."""
        timeout_table.table.add(run, timeout)
        due = monotonic() + timeout
        with self._lock:
            self._alarms[run] = _Alarm(due)
            if due < self._earliest:
                self._earliest = due
                self._thread = self._thread or start_thread("watchdog", self._run)
                self._wakeup.set()

    def forget(self, run: Run) -> None:
        timeout_table.table.remove(run)
        with self._lock:
            self._alarms.pop(run, None)

    def close(self) -> None:
        self._closed = True
        if self._thread:
            self._wakeup.set()
            self._thread.join()

    def _run(self) -> None:
        while not self._closed:
            with self._lock:
                now = monotonic()
                due_alarms = [(run, alarm) for run, alarm in self._alarms.items() if alarm.due <= now]
            for run, alarm in due_alarms:
                self._fire(run, alarm)
            with self._lock:
                self._earliest = min((alarm.due for alarm in self._alarms.values()), default=float("inf"))
            self._wakeup.wait(self._earliest - monotonic())

    def _fire(self, run: Run, alarm: _Alarm) -> None:
        if is_debugged(run):
            self.forget(run)
            return
        excused = self._excused(run)
        action, pause = self._stages[alarm.stage]
        is_delayed = (delay := excused - alarm.excused) > _SHORTEST_DELAY and alarm.due + delay > monotonic()
        with self._lock:
            if self._alarms.get(run) is not alarm:
                return
            if is_delayed:
                self._alarms[run] = _Alarm(alarm.due + delay, alarm.stage, excused)
                return
            self._alarms[run] = _Alarm(monotonic() + pause, alarm.stage + 1, excused)
        action(run)
