"""Keeps a worker's lease alive while a user's code occupies the thread that sends its heartbeats."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from duly.client.core import Core
from duly.client.extend.events import log
from duly.client.extend.keepers import Turn, busy_key
from duly.model.clock import after
from duly.model.errors import StoreError
from duly.model.writes import Change, Put
from duly.runtime.procedures import Request
from duly.runtime.threads import start_thread
from duly.worker.leases import WorkerInfo, heartbeat_interval, lease_renewal

_BUSY_EXPIRES: Final = after(5)


class SlowCodeMonitor:
    """Runs a user's code on the worker's thread, and checks on it from another thread twice in each heartbeat.

    Workflow code nearly always takes microseconds, which is less than handing it to another thread would cost. When the
    monitor finds code running, it renews the lease. When it finds the same turn twice, it also marks that keeper as
    busy, so that other workers do not start the same slow code when the claim lapses.
    """

    def __init__(self, core: Core, worker: WorkerInfo) -> None:
        self._core = core
        self._worker = worker
        self._lock = threading.Lock()
        self._turn: Turn | None = None
        self._is_watching = False

    def run(self, turn: Turn, code: Callable[[], None]) -> None:
        """Call `code` on the calling thread, which is the worker's."""
        with self._lock:
            self._turn = turn
            if not self._is_watching:
                self._is_watching = True
                start_thread("slow-code", self._watch)
        try:
            code()
        finally:
            self._turn = None

    def _watch(self) -> None:
        lease, last, reported = self._core.lease, None, None
        while True:
            time.sleep(heartbeat_interval(lease) / 2)
            with self._lock:
                if (turn := self._turn) is None:
                    self._is_watching = False
                    return
            changes: list[Change] = [lease_renewal(self._worker, lease)]
            if turn is last:
                changes.append(Put(busy_key(turn.key), turn.state, expires=_BUSY_EXPIRES))
                if turn is not reported:
                    log.warning("the code of %s is blocking its worker. Move slow work into a task.", turn.kind)
                    reported = turn
            last = turn
            with suppress(StoreError):  # the worker reports outages
                self._core.client.batcher.call(Request(changes))
