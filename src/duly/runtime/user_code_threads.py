"""Runs a user's code for keepers, away from the thread that sends a worker's heartbeats."""

import threading
from collections import deque
from collections.abc import Iterable
from functools import partial
from math import inf
from time import monotonic
from typing import Any, Final, TypeVar

from duly.runtime.procedures import Procedure, Request
from duly.runtime.threads import start_thread

T = TypeVar("T")

_PAUSE_PER_EXCHANGE: Final = 0.005


class _UserCall:
    """A lazy iterable that a thread runs through, for as long as its results are `wanted`."""

    def __init__(self, work: Iterable[Any]) -> None:
        self._work = work
        self.results: list[Any] = []
        self.error: BaseException | None = None
        self.wanted = True
        self.ended = threading.Event()

    def run(self) -> None:
        try:
            for result in self._work if self.wanted else ():
                self.results.append(result)
                if not self.wanted:
                    break
        except BaseException as error:
            self.error = error
        self.ended.set()


class UserCodeThreads:
    """One thread for each task that has work, so that a task's code runs in order and delays no other task's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: dict[str, deque[_UserCall]] = {}
        self._exchange = 0
        self._pause_ends = 0.0

    def collect(self, task: str, work: Iterable[T], timeout: float = inf) -> Procedure[list[T]]:
        """Return what the lazy `work` yields, or as much of it as is ready after `timeout` seconds.

        This waits by making empty requests, so the worker goes on with everything else, and knows that it is not idle.
        """
        call, gives_up = _UserCall(work), monotonic() + timeout
        with self._lock:
            if task not in self._calls:
                start_thread("keeper", partial(self._serve, task))
            self._calls.setdefault(task, deque()).append(call)
        try:
            while monotonic() < gives_up:
                if (stamp := (yield Request()).stamp) != self._exchange:  # waiters share one pause
                    self._exchange, self._pause_ends = stamp, monotonic() + _PAUSE_PER_EXCHANGE
                if call.ended.wait(self._pause_ends - monotonic()):
                    break
        finally:
            call.wanted = False
        if call.error:
            raise RuntimeError(f"code of {task} raised {type(call.error).__name__}") from call.error
        return call.results.copy()

    def _serve(self, task: str) -> None:
        while True:
            with self._lock:
                if not self._calls[task]:
                    del self._calls[task]
                    return
                call = self._calls[task].popleft()
            call.run()
