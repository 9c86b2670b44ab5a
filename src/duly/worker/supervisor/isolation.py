"""Gives each job that has crashed twice a process of its own, so that its next crash takes no other jobs with it."""

import threading
from collections.abc import Callable
from time import monotonic
from typing import Final

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.model.errors import DulyError
from duly.runtime.threads import start_thread
from duly.worker.launch.environment import LaunchEnvironment
from duly.worker.launch.loading import target_of
from duly.worker.launch.signals import Stoppable
from duly.worker.settings import Settings

_MOST_PROCESSES: Final = 4


class IsolatedWorkers:
    """The extra workers that a worker starts for jobs that must run alone. Each has one slot, and ends when idle.

    If no other process can load the app, one such worker runs inside this process, made by `in_process`. `ended` is
    called whenever one of them ends.
    """

    def __init__(
        self,
        core: Core,
        settings: Settings,
        target: str | None,
        environment: LaunchEnvironment,
        ended: Callable[[], None],
        in_process: Callable[[Settings], Stoppable],
    ) -> None:
        self._core = core
        self._settings = replace(settings, concurrency=1, burst=True, alone=True, max_jobs=None)
        self._max_processes = min(settings.concurrency, _MOST_PROCESSES)
        self._target = target
        self._environment = environment
        self._loadable = True
        self._ended = ended
        self._in_process = in_process
        self._workers: dict[Stoppable, threading.Thread] = {}
        self._lock = threading.Lock()
        self._next_start = 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self._workers)

    def add_process(self) -> None:
        """Start another worker if there is room, at most once a second."""
        from duly.worker.supervisor.supervisor import Supervisor  # most workers never need it

        if self._workers and monotonic() < self._next_start:
            return
        target = (self._target or target_of(self._core)) if self._loadable else None
        if len(self._workers) < (self._max_processes if target else 1):
            self._next_start = monotonic() + 1
            if target:
                worker: Stoppable = Supervisor(self._core, target, self._environment, self._settings)
            else:
                worker = self._in_process(self._settings)
            with self._lock:
                self._workers[worker] = start_thread("isolation", lambda: self._run(worker))

    def stop(self, grace: float) -> None:
        for worker in list(self._workers):
            worker.stop(max(grace, 0))

    def close(self) -> None:
        self.stop(0)
        for thread in list(self._workers.values()):
            thread.join()

    def _run(self, worker: Stoppable) -> None:
        try:
            worker.run()
        except DulyError as error:
            log.error("cannot start a process for jobs that have crashed (%s); they will run here", locate(error))
            self._loadable = False
        finally:
            with self._lock:
                del self._workers[worker]
            self._ended()
