"""The work of each heartbeat: renew the lease, reread the queues, recover lost workers' jobs, and prune."""

import os
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Final

from msgspec.structs import replace

from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.model.clock import NEVER, SECOND
from duly.model.reads import JobsById
from duly.runtime.procedures import Procedure, Request, read
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.claiming.lane_finder import LaneFinder
from duly.worker.claiming.waiter import Waiter
from duly.worker.launch.logs import keep_enabled
from duly.worker.leases import WorkerInfo, heartbeat_interval, lease_renewal
from duly.worker.maintenance.capabilities import CapabilityPublisher
from duly.worker.maintenance.clock_set_back import SetBackMonitor
from duly.worker.maintenance.recovery import OrphanedJobs, lost_workers, recover_worker
from duly.worker.maintenance.store_health import StoreHealth

_PRUNED_AT_ONCE: Final = 2000
_JITTER: Final = 0.2
_TOO_NEW_TO_CHECK: Final = SECOND // 10


class Maintenance:
    """Starts the maintenance steps of one worker, on the worker's thread. Features add steps with `hooks.on_worker`.

    Each step is a procedure of its own, so a slow one delays no other. None starts again before it has finished.
    """

    def __init__(
        self,
        claimed_jobs: ClaimedJobs,
        info: WorkerInfo,
        lease: float | None,
        finder: LaneFinder,
        waiter: Waiter,
        store_health: StoreHealth,
    ) -> None:
        self._jobs = claimed_jobs
        self._info = info
        self._lease = lease
        self._finder = finder
        self._waiter = waiter
        self._store_health = store_health
        self._core = core = claimed_jobs.core
        self._other_steps = [step for hook in core.hooks.on_worker if (step := hook())]
        if not core.client.test_clock:  # a test's clock stands still, and so would seem to go back
            self._other_steps.append(SetBackMonitor(core).check)
        self._orphans = OrphanedJobs(claimed_jobs)
        self._capabilities = CapabilityPublisher(core, info.id)
        self._under_way: set[object] = set()
        self.due_at = 0.0
        """By `monotonic`, when the next heartbeat is due."""

    @property
    def running(self) -> int:
        """How many jobs that this worker could run were running at the last refresh, and might yet be recovered."""
        return self._finder.running if self._lease else 0

    def begin_if_due(self) -> bool:
        """Begin a heartbeat if it is time for one, and return whether it was."""
        if (now := monotonic()) < self.due_at:
            return False
        # Workers that started together drift apart, so that between them they look at the store all the time.
        self.due_at = now + heartbeat_interval(self._lease) * (1 - _JITTER * os.urandom(1)[0] / 256)
        self.begin()
        return True

    def begin(self) -> None:
        """Start a heartbeat's steps. A stopping worker only keeps its lease and its own jobs up to date."""
        keep_enabled()
        self._start_step(self._capabilities.publish)
        self._start_step(self._renew_lease)
        if self._jobs.runs:
            self._start_step(self._check_runs)
        if self._jobs.is_stopping:
            return
        self._waiter.note_heartbeat()
        self.refresh()
        self._start_step(self._prune)
        self._start_step(self._orphans.hand_back)
        if self._store_health.may_recover:
            self._start_step(self._recover)
        for step in self._other_steps:
            self._start_step(step)

    def refresh(self) -> bool:
        """Start rereading the queues. Return False if that is already under way, and so may miss the latest news."""
        has_begun = self._start_step(self._finder.refresh)
        self._start_step(self._finder.list_lanes)
        return has_begun

    def _start_step(self, step: Callable[[], Procedure[None]], name: str = "") -> bool:
        """Start a step and return True, unless it is still under way."""
        key = name or step

        def guarded() -> Procedure[None]:
            try:
                yield from self._core.client.large_values.around(step())
            except Exception as error:
                log.error("one of the worker's maintenance steps raised %s", locate(error))
            self._under_way.discard(key)

        if key in self._under_way:
            return False
        self._under_way.add(key)
        self._jobs.session.start(guarded())
        return True

    def _renew_lease(self) -> Procedure[None]:
        jobs, clock = self._jobs, self._core.client.clock
        sent = clock()
        lasts_until = sent + round(self._lease * SECOND) if self._lease else NEVER
        jobs.leased_until = min(jobs.leased_until, lasts_until)  # for the jobs that come with the very first renewal
        jobs.lapsed_at = min(jobs.lapsed_at, sent)  # the clock may have been set back
        now = (yield Request([lease_renewal(self._info, self._lease)])).now
        # The store read its clock between these two readings, so a slow exchange never looks like a wrong clock.
        ahead = max(sent - now, 0) + min(clock() - now, 0)
        self._info = replace(self._info, clock_ahead=round(ahead / SECOND, 1))
        if clock() > jobs.leased_until:
            jobs.lapsed_at = clock()
        jobs.leased_until = lasts_until

    def _check_runs(self) -> Procedure[None]:
        """Notice cancels whose notifications were lost, and record the starts of long jobs.

        Notes may be large, so only the jobs that have a new stamp, or a start to record, are read whole.
        """
        before = self._core.client.clock() - _TOO_NEW_TO_CHECK
        if runs := [run for run in self._jobs.runs.values() if run.claimed_at < before]:
            rows = yield from read(JobsById([run.id for run in runs], notes=False))
            stamps = {row.id: row.stamp for row in rows}
            yield from self._jobs.reread(
                [run.id for run in runs if stamps.get(run.id) != run.row.stamp or (run.started and not run.notes.begun)]
            )

    def _recover(self) -> Procedure[None]:
        """Recover the jobs of each worker that has no lease.

        Each has a step of its own, because one that froze inside a transaction may keep its job locked.
        """
        reporter, health = self._jobs.reporter, self._store_health
        for worker_id in (yield from lost_workers(self._info.id)):
            step = partial(recover_worker, self._core, reporter, worker_id, lambda: health.may_recover)
            self._start_step(step, name=worker_id)

    def _prune(self) -> Procedure[None]:
        """Delete expired jobs and records."""
        while (yield Request(prune=_PRUNED_AT_ONCE)).pruned >= _PRUNED_AT_ONCE and not self._jobs.is_stopping:
            pass
