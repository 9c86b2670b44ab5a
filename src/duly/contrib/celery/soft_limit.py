"""Enforces a task's soft time limit."""

import threading

from celery.exceptions import SoftTimeLimitExceeded

from duly.worker.timeouts.thread_interrupts import absorb_interrupt, interrupt


class SoftLimit:
    """A context manager that raises `SoftTimeLimitExceeded` in its block, once, when `seconds` have passed."""

    def __init__(self, seconds: float) -> None:
        self.runner: int | None = threading.get_ident()
        self.interrupted = False
        self._timer = threading.Timer(seconds, interrupt, (self, self.runner, SoftTimeLimitExceeded))
        self._timer.name, self._timer.daemon = "duly-soft-limit", True

    def __enter__(self) -> None:
        self._timer.start()

    def __exit__(self, *exception: object) -> None:
        self.runner = None
        self._timer.cancel()
        absorb_interrupt()  # one that is on its way must not strike in the tracer
