"""Tells the store about a supervisor's child: that it is alive, that it is stuck, or that it has ended."""

import threading
from contextlib import suppress
from typing import Final

from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.model.errors import StoreError
from duly.model.reads import JobsInLane
from duly.runtime.procedures import read, write
from duly.worker.completion.outcomes import plan_recovery
from duly.worker.leases import lease_renewal
from duly.worker.maintenance.recovery import recover_ended_worker, release_keepers
from duly.worker.maintenance.stuck_workers import stuck_after, stuck_record
from duly.worker.supervisor.child_process import ChildProcess
from duly.worker.supervisor.held_gil import find_kill_reason

_MOST_JOBS_TO_CHECK: Final = 2  # it only matters whether there are several


def renew_child_lease(core: Core, child: ChildProcess) -> None:
    """Renew a child's lease, since its own heartbeat stops while C code holds its GIL.

    If the child has been silent for too long, also mark it as stuck, or kill it for a job's timeout.
    """
    if not child.has_loaded or child.is_frozen:
        return
    limit = stuck_after(core.lease)
    with suppress(StoreError):  # the child reports outages
        # This only reads, and comes first: on SQLite, the child may have stalled while it has the write lock.
        if child.silence > limit and _kill_if_overdue(core, child, child.silence - limit):
            return
        if core.lease:
            core.client.run(write(lease_renewal(child.info, core.lease)))
        if child.silence > limit:
            core.client.run(write(stuck_record(child.info.id, "a handler lets no other code run", core.lease)))
        elif child.status.stalled_for > limit:
            core.client.run(write(stuck_record(child.info.id, "the thread that claims jobs is blocked", core.lease)))


def _kill_if_overdue(core: Core, child: ChildProcess, stalled_for: float) -> bool:
    """Kill the child if a job holds its GIL past its timeout, since nothing inside can stop it. Return whether so."""
    if not (overdue := [attempt for attempt in child.timed_attempts() if attempt.timeout < stalled_for]):
        return False
    claimed = core.client.run(read(JobsInLane("running", child.info.id, _MOST_JOBS_TO_CHECK)))
    if (kill_reason := find_kill_reason(child.info.pid, overdue, claimed)) is None or child.has_unread_message:
        return False
    job = (kill_reason.timed_out or overdue)[0].job.decode(errors="replace")
    log.error("C code holds worker %s past the timeout of job %s; killing it", child.info.id, job)
    child.kill(kill_reason)
    return True


def recover_jobs_of(core: Core, child: ChildProcess, stopping: threading.Event) -> None:
    """Take back an ended child's jobs and keepers. With leases off nobody else will, so this waits out an outage."""
    plan = child.kill_reason.plan if child.kill_reason else plan_recovery
    while child.has_loaded:
        try:
            if "finished" not in child.notices:
                core.client.run(release_keepers(child.info.id))
            return core.client.run(recover_ended_worker(core, child.info.id, plan))
        except StoreError:
            if core.lease or stopping.wait(1):
                return None
        except Exception as error:
            return log.error("taking back the jobs of worker %s raised %s", child.info.id, locate(error))
    return None
