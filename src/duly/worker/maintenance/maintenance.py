"""What a worker does between jobs: renew its lease, look for new lanes, recover lost jobs and prune."""

from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Final

from msgspec.structs import replace

from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.extend.hooks import MaintenanceStep
from duly.model.clock import NEVER, SECOND
from duly.model.reads import JobsById
from duly.runtime.procedures import Procedure, Request, read
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.claiming.lane_finder import LaneFinder
from duly.worker.launch.logs import keep_enabled
from duly.worker.leases import WorkerInfo, heartbeat_interval, lease_renewal
from duly.worker.maintenance.capabilities import CapabilityPublisher
from duly.worker.maintenance.clock_set_back import SetBackMonitor
from duly.worker.maintenance.recovery import OrphanedJobs, lost_workers, recover_worker
from duly.worker.maintenance.store_health import StoreHealth

_PRUNED_AT_ONCE: Final = 2000


class Maintenance:
    """Each duty runs by itself, so a slow one delays no other, and none is begun again before it is over."""

    def __init__(
        self,
        claimed_jobs: ClaimedJobs,
        info: WorkerInfo,
        lease: float | None,
        finder: LaneFinder,
        store_health: StoreHealth,
    ) -> None:
        self._claimed_jobs = claimed_jobs
        self._info = info
        self._lease = lease
        self._finder = finder
        self._store_health = store_health
        self._other_steps: Sequence[MaintenanceStep] = list(
            filter(None, [hook() for hook in claimed_jobs.core.hooks.on_worker])
        )
        if not claimed_jobs.core.client.test_clock:  # which stands still, and so would seem to go back
            self._other_steps = [*self._other_steps, SetBackMonitor(claimed_jobs.core).check]
        self._orphans = OrphanedJobs(claimed_jobs)
        self._capabilities = CapabilityPublisher(claimed_jobs.core, info.id)
        self._under_way: set[object] = set()
        self.due_at = 0.0
        """By `monotonic`, when the next heartbeat is due."""

    @property
    def running(self) -> int:
        """At the last survey: jobs that this worker could run, and that some worker holds under a lease."""
        return self._finder.running if self._lease else 0

    def begin_if_due(self) -> bool:
        """Begin a heartbeat if it is time for one, and return whether it was."""
        if (now := monotonic()) < self.due_at:
            return False
        self.due_at = now + heartbeat_interval(self._lease)
        self.begin()
        return True

    def begin(self) -> None:
        claimed_jobs = self._claimed_jobs
        keep_enabled()
        self._start_step(self._capabilities.publish)
        self._start_step(self._renew)
        if claimed_jobs.runs:
            self._start_step(self._check_runs)
        if claimed_jobs.is_stopping:
            return
        self.refresh()
        self._start_step(self._prune)
        self._start_step(self._orphans.hand_back)
        if self._store_health.may_recover:
            self._start_step(self._recover)
        for step in self._other_steps:
            self._start_step(step)

    def refresh(self) -> bool:
        """False if one is under way, which may have looked too early to see what has just happened."""
        has_begun = self._start_step(self._finder.refresh)
        self._start_step(self._finder.list_lanes)
        return has_begun

    def _start_step(self, step: Callable[[], Procedure[None]], name: str = "") -> bool:
        key = name or step

        def guarded() -> Procedure[None]:
            try:
                yield from self._claimed_jobs.core.client.large_values.around(step())
            except Exception as error:
                log.error("one of the worker's rounds raised %s", locate(error))
            self._under_way.discard(key)

        if key in self._under_way:
            return False
        self._under_way.add(key)
        self._claimed_jobs.session.start(guarded())
        return True

    def _renew(self) -> Procedure[None]:
        claimed_jobs, clock = self._claimed_jobs, self._claimed_jobs.core.client.clock
        sent = clock()
        lasts_until = sent + round(self._lease * SECOND) if self._lease else NEVER
        claimed_jobs.leased_until = min(
            claimed_jobs.leased_until, lasts_until
        )  # for jobs that come with the very first renewal
        claimed_jobs.lapsed_at = min(claimed_jobs.lapsed_at, sent)  # the clock may have been set back
        now = (yield Request([lease_renewal(self._info, self._lease)])).now
        # The store read its clock between these two readings, so a slow exchange never looks like a wrong clock.
        ahead = max(sent - now, 0) + min(clock() - now, 0)
        self._info = replace(self._info, clock_ahead=round(ahead / SECOND, 1))
        if clock() > claimed_jobs.leased_until:
            claimed_jobs.lapsed_at = clock()
        claimed_jobs.leased_until = lasts_until

    def _check_runs(self) -> Procedure[None]:
        """Notes may be large, so only jobs that have a new stamp, or a start to record, are read whole."""
        claimed_jobs = self._claimed_jobs
        before = claimed_jobs.core.client.clock() - SECOND // 10
        if runs := [run for run in claimed_jobs.runs.values() if run.claimed_at < before]:
            rows = yield from read(JobsById([run.id for run in runs], notes=False))
            stamps = {row.id: row.stamp for row in rows}
            yield from claimed_jobs.reread(
                [run.id for run in runs if stamps.get(run.id) != run.row.stamp or (run.started and not run.notes.begun)]
            )

    def _recover(self) -> Procedure[None]:
        """Each lost worker is a duty of its own: one that froze inside a transaction may keep its job locked."""
        core, reporter = self._claimed_jobs.core, self._claimed_jobs.reporter
        for lost in (yield from lost_workers(self._info.id)):
            self._start_step(
                partial(recover_worker, core, reporter, lost, lambda: self._store_health.may_recover), name=lost
            )

    def _prune(self) -> Procedure[None]:
        while (yield Request(prune=_PRUNED_AT_ONCE)).pruned >= _PRUNED_AT_ONCE and not self._claimed_jobs.is_stopping:
            pass
