"""Minds the jobs whose handlers have ignored their timeouts and outlived a worker that has no supervisor."""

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
    """Keep the lease, so that no retry overlaps them, until they end or the process does."""

    def let_go() -> None:
        if os.getpid() == worker.pid:
            with suppress(StoreError):
                core.client.run(recover_ended_worker(core, worker.id))

    def hold() -> None:
        while not all(run.ended for run in runs):
            with suppress(StoreError):
                core.client.run(write(lease_renewal(worker, core.lease)))
            time.sleep(heartbeat_interval(core.lease))
        let_go()
        atexit.unregister(let_go)

    if not core.lease:  # nothing else would ever free them
        atexit.register(let_go)
    start_thread("stragglers", hold)
