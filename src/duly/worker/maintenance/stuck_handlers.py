"""Keeps the jobs of handlers that ignored their timeouts and outlived their worker, where there is no supervisor."""

import atexit
import os
import time
from contextlib import suppress

from duly.client.core import Core
from duly.model.errors import StoreError
from duly.runtime.procedures import write
from duly.runtime.threads import start_thread
from duly.worker.leases import WorkerInfo, heartbeat_interval, lease_renewal
from duly.worker.maintenance.recovery import recover_ended_worker
from duly.worker.run import Run


def hold_until_ended(core: Core, worker: WorkerInfo, runs: list[Run]) -> None:
    """Renew the lease on another thread until the handlers or the process end, so that no retry overlaps them."""

    def recover() -> None:
        if os.getpid() == worker.pid:  # a fork inherits exit handlers
            with suppress(StoreError):
                core.client.run(recover_ended_worker(core, worker.id))

    def hold() -> None:
        while not all(run.ended for run in runs):
            with suppress(StoreError):
                core.client.run(write(lease_renewal(worker, core.lease)))
            time.sleep(heartbeat_interval(core.lease))
        recover()
        atexit.unregister(recover)

    if not core.lease:  # no lease expires, so nothing else would recover the jobs
        atexit.register(recover)
    start_thread("stragglers", hold)
