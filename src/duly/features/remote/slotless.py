"""A worker with no slots, which runs keepers, recovery and pruning where every other worker is remote."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Final

from msgspec.structs import replace

from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.features.remote.monitor import RemoteJobMonitor
from duly.features.remote.recorder import OutcomeRecorder
from duly.model.errors import StoreError
from duly.runtime.procedures import Procedure, write
from duly.runtime.threads import Wakeup, start_thread
from duly.store.contract import ANYTHING, KEEPER_NOTIFICATION
from duly.store.listener_thread import ListenerThread
from duly.worker.engine import Engine
from duly.worker.leases import heartbeat_interval, lease_removal, new_worker
from duly.worker.maintenance.seal import refuse_if_sealed
from duly.worker.mode import LIVE
from duly.worker.run import Run
from duly.worker.settings import Settings

_PAUSE_AFTER_A_FAULT: Final = 5.0
_TIME_TO_STOP: Final = 5.0


class _NoSlots:
    """The `RunQueue` of a worker that claims no jobs."""

    def __init__(self) -> None:
        self.waiting: deque[Run] = deque()

    def offer(self, runs: list[Run]) -> None:
        raise AssertionError("a worker with no queues claims no jobs")

    def take_stale(self, claimed_before: int) -> list[Run]:
        return []


class SlotlessWorker:
    """Drives an `Engine` on a thread of its own, and passes every notification on to `on_notifications`."""

    def __init__(self, recorder: OutcomeRecorder, on_notifications: Callable[[list[str]], None]) -> None:
        self._core = recorder.core
        self._recorder = recorder
        self._pass_on = on_notifications
        self._stopped = threading.Event()
        self._wakeup = Wakeup()
        self._is_checking = False
        self._thread = start_thread("slotless", self._run)

    def stop(self) -> None:
        self._stopped.set()
        self._wakeup.set()
        self._thread.join(_TIME_TO_STOP)

    def _run(self) -> None:
        """Serve until stopped, and start again after any error."""
        while not self._stopped.is_set():
            try:
                with ExitStack() as stack:
                    self._serve(stack)
            except StoreError:  # the store is sealed, or away while this is starting or stopping
                self._stopped.wait(heartbeat_interval(self._core.lease))
            except Exception as error:
                log.error("the maintenance for remote workers raised %s, and will begin again", locate(error))
                self._stopped.wait(_PAUSE_AFTER_A_FAULT)

    def _serve(self, stack: ExitStack) -> None:
        core, info = self._core, new_worker(None, 0)
        core.client.run(refuse_if_sealed())
        mode = replace(LIVE, listed_waiter=False)  # the long polls need every notification
        engine = self._engine = Engine(core, Settings(queues=[], concurrency=1), info, self._should_retry, mode)
        engine.slots, self._wakeup, self._is_checking = _NoSlots(), engine.wakeup, False
        stack.callback(engine.reporter.close)
        stack.callback(engine.session.close)
        stack.callback(ListenerThread(core.client.store, "work", self._on_notifications).stop)
        monitor = RemoteJobMonitor(self._recorder, engine.reporter, engine.store_health)
        while not self._stopped.is_set():
            if engine.maintenance.begin_if_due() and not self._is_checking:
                engine.session.start(self._check_remote_jobs(monitor))
            if not engine.step():
                engine.wait()
        engine.claimed_jobs.is_stopping = True
        engine.session.start(write(lease_removal(info.id)))
        while engine.step():
            pass

    def _check_remote_jobs(self, monitor: RemoteJobMonitor) -> Procedure[None]:
        self._is_checking = True
        yield from refuse_if_sealed()  # a transfer does not wait for this worker, so it may have begun
        yield from self._core.client.large_values.around(monitor.check())
        self._is_checking = False

    def _on_notifications(self, notifications: list[str]) -> None:
        self._pass_on(notifications)
        wanted = (KEEPER_NOTIFICATION, *self._core.hooks.on_broadcast)
        if mine := [each for each in notifications if each == ANYTHING or each.startswith(wanted)]:
            self._engine.on_notifications(mine)

    def _should_retry(self, error: StoreError) -> bool:
        self._engine.store_health.note_failure(error)
        return not self._stopped.is_set()
