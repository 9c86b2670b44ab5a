"""This module tells whether a job's handler may take the GIL from the calling thread, and keep it.

A store that does its work inside this process must not hold a lock that other processes need while that can happen.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final

from duly.runtime.gevent_support import is_patched
from duly.runtime.threads import ForkAware


class LocalWorkers(ForkAware):
    """The workers that are running in this process."""

    def __init__(self) -> None:
        self.watch_forks()

    def _reset(self) -> None:
        self._by_thread: dict[int, Callable[[], bool]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_thread)

    @contextmanager
    def registered(self, has_jobs_to_run: Callable[[], bool]) -> Iterator[None]:
        """Register the calling thread as a worker's own thread, for the length of the block."""
        self._by_thread[thread := threading.get_ident()] = has_jobs_to_run
        try:
            yield
        finally:
            self._by_thread.pop(thread, None)

    def may_run_handlers(self) -> bool:
        """Return whether a handler may run during the calling thread's next exchange.

        If the process has any workers, only the thread of its sole worker can know that none will.
        """
        if not (by_thread := self._by_thread) or is_patched():  # under gevent, no greenlet runs during an exchange
            return False
        has_jobs_to_run = by_thread.get(threading.get_ident())
        return has_jobs_to_run is None or len(by_thread) > 1 or has_jobs_to_run()


local_workers: Final = LocalWorkers()
