"""The cycle of a worker: settle what has ended and claim what there is room for, in one exchange."""

from collections import deque
from collections.abc import Callable
from math import inf
from time import monotonic
from typing import Final, Protocol

from duly.client.core import Core
from duly.client.jobs.control import PAUSE_KEY, STOP_NOTIFICATION
from duly.model.clock import NEVER, SECOND
from duly.model.errors import StoreError
from duly.model.rows import Row
from duly.runtime.procedures import Procedure
from duly.runtime.threads import Wakeup
from duly.store.contract import ANYTHING, JOBS_NOTIFICATION, KEEPER_NOTIFICATION, Claim, Lane
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.claiming.dispatch import dispatch_jobs
from duly.worker.claiming.lane_finder import LaneFinder
from duly.worker.claiming.lanes import LINES_NOTIFICATION, Lanes
from duly.worker.claiming.prefetch import LONGEST_WAIT, Prefetch
from duly.worker.completion.reporter import JobReporter
from duly.worker.completion.stats import StatsBuffer
from duly.worker.keepers.turns import KeeperRunner
from duly.worker.leases import WorkerInfo
from duly.worker.maintenance.maintenance import Maintenance
from duly.worker.maintenance.store_health import StoreHealth
from duly.worker.mode import EngineMode
from duly.worker.permits.handoff import PermitHandoff
from duly.worker.run import Run
from duly.worker.settings import Settings
from duly.worker.store_session import StoreSession

_PROGRESS_GAP: Final = 0.2
_REFRESH_GAP: Final = 0.02
_WORTH_HALVING: Final = 256
_TIME_FOR_QUICK_JOBS: Final = 0.0005


class RunQueue(Protocol):
    waiting: deque[Run]

    def offer(self, runs: list[Run]) -> None: ...

    def take_stale(self, claimed_before: int) -> list[Run]: ...


class Engine:
    """One thread at a time calls `step`."""

    slots: RunQueue

    def __init__(
        self,
        core: Core,
        settings: Settings,
        info: WorkerInfo,
        should_retry: Callable[[StoreError], bool],
        mode: EngineMode,
    ) -> None:
        lease = core.lease if mode.expiring_lease else None
        self.wakeup = Wakeup()
        self.session = StoreSession(core.client, self.wakeup, should_retry, mode.own_thread)
        self.stats = StatsBuffer(core)
        self.reporter = JobReporter(core.events, not mode.event_thread, self.stats)
        self.claimed_jobs = ClaimedJobs(info.id, core, self.session, self.wakeup, self.reporter, self.stats)
        self.store_health = StoreHealth(lease, core.client.store.description)
        self.lanes = Lanes()
        self.finder = LaneFinder(core, self.lanes, settings.queues, settings.alone)
        self.maintenance = Maintenance(self.claimed_jobs, info, lease, self.finder, self.store_health)
        self.next_due = NEVER
        """By the store's clock, when a scheduled job or a keeper is next due."""
        self.may_find_jobs = True
        self._core = core
        self._settings = settings
        self._mode = mode
        self._prefetch = Prefetch() if mode.prefetch and not settings.alone else None
        self._handoff = PermitHandoff(core.ports.permit_notes if mode.permit_handoff and self._prefetch else None)
        self._turns = KeeperRunner(core, self.reporter, self._handoff, mode, info)
        self._notifications: set[str] = set()
        self._finds = 0  # claims that found something
        self._had_room = self._is_avoiding = self._claims_crowded = False
        self._lanes_seen = 0  # by the last claim that avoided crowded queues
        self._wants_refresh = False
        self._due_at = self._looked_at = self._progress_at = self._refresh_at = 0.0

    def on_notifications(self, notifications: list[str]) -> None:
        """For the listener's thread."""
        self._notifications.update(notifications)
        self.wakeup.set()

    def step(self) -> bool:
        """Make an exchange, if there is a reason to. False if there was none."""
        claimed_jobs, session, now = self.claimed_jobs, self.session, self._core.client.clock()
        if self._notifications:
            self._handle_notifications()
        if finished := claimed_jobs.take_finished():
            for runs in self._handoff.group_finished(finished, now):
                session.start(self._turns.inline.store_outcomes(claimed_jobs, runs))
            if self._prefetch:
                self._prefetch.note_finished(finished, now)
        if self.slots.waiting or self._handoff.standby_count:
            before = NEVER if claimed_jobs.is_stopping else now - LONGEST_WAIT
            if stale := self._handoff.take_stale(before) + self.slots.take_stale(before):
                session.start(claimed_jobs.store_outcomes(stale))
        if claimed_jobs.progressed and (not self._mode.paced_progress or monotonic() >= self._progress_at):
            self._progress_at = monotonic() + _PROGRESS_GAP
            claimed_jobs.store_progress()
        if self._wants_refresh and monotonic() >= self._refresh_at and self.maintenance.refresh():
            self._wants_refresh, self._refresh_at = False, monotonic() + _REFRESH_GAP
        claim = None if claimed_jobs.is_stopping else self._claim(now)
        self._had_room = claim is not None and claim.limit > 0
        is_due = monotonic() >= self._due_at
        may_find = claim and (is_due or (claim.limit and self.may_find_jobs))
        if not (may_find or session.has_work):
            return False
        if is_due or not self._mode.partial_claims or not session.only_reads:
            self._exchange(claim)
        elif claim and may_find and not session.has_work:
            self._claim_jobs_alone(claim)
        else:  # a keeper's turn reads several times over, and a claim would make a write of each
            self._exchange(claim if may_find else None)
        return True

    def is_drained(self) -> bool:
        """Step until a job is in hand (False), or a fresh look at every queue and keeper has found nothing."""
        looked = None
        while (
            not self.claimed_jobs.runs
            or self.claimed_jobs.finished
            or not (self._mode.own_thread or self.session.is_clear)
        ):
            if self.step():
                continue
            if looked == self._finds:
                return self.session.is_clear and self._had_room and self._looked_at > self.claimed_jobs.postponed_until
            looked, self._wants_refresh, self._refresh_at, self.may_find_jobs = self._finds, True, 0.0, True
            self._due_at, self._looked_at = 0.0, monotonic()
            self.finder.demand_listing()
        return False

    def next_step(self) -> float:
        """When, by `monotonic`, `step` will have something to do even if the bell stays silent."""
        moments = [self.session.next_retry()]
        if not self.claimed_jobs.is_stopping:
            moments.append(self._due_at)
        if self.slots.waiting or self._handoff.standby_count or self.reporter.is_behind:
            moments.append(monotonic() + LONGEST_WAIT / SECOND / 2)
        if self.claimed_jobs.progressed:
            moments.append(self._progress_at)
        if self._wants_refresh:
            moments.append(self._refresh_at)
        return min(moments)

    def _claim(self, now: int) -> Claim:
        claimed_jobs = self.claimed_jobs
        slots = self._settings.concurrency
        share = self._core.ports.throttle(self.lanes.queues) if self._core.ports.throttle else 1.0
        room = (
            max(1, round(slots * share))
            - len(claimed_jobs.runs)
            + self._handoff.standby_count
            + len(claimed_jobs.awaiting_results)
        )
        if claimed_jobs.overdue:
            room += sum(not run.cause for run in claimed_jobs.overdue)
        if claimed_jobs.lost:
            room -= sum(not run.overdue for run in claimed_jobs.lost)
        # With many parents waiting, what is claimed ahead would start before the jobs that they wait for.
        ahead = (
            self._prefetch.size(now)
            if self._prefetch and share >= 1 and len(claimed_jobs.awaiting_results) < slots
            else 0
        )
        if line := self._handoff.lane_to_claim(self.lanes.queues, ahead, now):
            room = min(room + ahead, 2 * line[1])
        elif ahead:  # a large window comes in halves, so that the store works on one while handlers run the other
            room = min(room + ahead, max(slots + ahead // 2, _WORTH_HALVING))
        limit = 0 if room < 0 or self.reporter.is_behind else room
        lanes = [*self.lanes.upcoming(limit), line[0]] if line else self.lanes.upcoming(limit)
        if claimed_jobs.admission.crowded or self._is_avoiding:
            lanes, limit = self._avoid_crowding(lanes, limit)
        kinds = () if self._settings.alone else list(self._core.hooks.keepers)
        return Claim(claimed_jobs.worker_id, lanes, limit, kinds, self._turns.room if kinds else 0)

    def _avoid_crowding(self, lanes: list[Lane], limit: int) -> tuple[list[Lane], int]:
        """Claim from the crowded queues as many jobs as could start, if any could. Otherwise claim from the others."""
        admission = self.claimed_jobs.admission
        crowded = {PAUSE_KEY + queue: queue for queue in admission.crowded}
        spare = admission.room() if crowded else 0
        self._is_avoiding, self._claims_crowded = bool(crowded), bool(spare)
        self.may_find_jobs |= bool(spare) or not crowded
        if spare:
            return [Lane("ready", queue, key) for key, queue in crowded.items()], min(limit, spare)
        others = [lane for lane in lanes if lane.unless not in crowded]
        self._lanes_seen = len(lanes)
        return others, limit if others else 0

    def _exchange(self, claim: Claim | None) -> None:
        reply, answered = self.session.exchange(claim, self._take, after_turns=self._handoff.is_claiming)
        self.store_health.note_answer(reply.now)
        self._finds += bool(reply.jobs or reply.keepers)
        if claim:
            self.lanes.note_claim(claim, reply)
            self.finder.note_claimed(len(reply.jobs))
            if reply.promoted:
                self._wants_refresh |= any([*map(self.finder.note_new_job, reply.promoted)])
                self.session.start(self.finder.announce(reply.promoted))
            self.next_due = reply.next_due
            more = reply.next_due <= reply.now
            self.may_find_jobs = more or not claim.limit or self._claims_crowded
            if self._claims_crowded and claim.limit and not reply.jobs:
                self.claimed_jobs.admission.note_emptied()
            # With jobs left over, the store cannot also say when a keeper is due; so look again soon in any case.
            pause = 0.05 if more and reply.jobs else (reply.next_due - reply.now) / SECOND
            self._due_at = monotonic() + pause if more or self._mode.timers else inf
        for inbox in reply.keepers:
            self.session.start(self._turns.take(inbox, reply.now, len(reply.keepers)))
        watches = self._turns.inline.watches
        self.session.deliver(answered)
        if self._mode.periodic_stats and self.stats.is_due(at_once=self.claimed_jobs.is_stopping):
            self.session.start(self.stats.write())
        left_keepers = claim and claim.kinds and not claim.keepers
        if left_keepers and reply.next_due <= reply.now:
            self._due_at = 0.0
        is_awaited = left_keepers or self._turns.inline.watches > watches
        if reply.jobs and is_awaited and self._prefetch and not self.session.has_work:
            self._wait_for_quick_jobs()
        self.may_find_jobs |= len(self.lanes) > self._lanes_seen if self._is_avoiding else self.lanes.has_untried

    def _take(self, jobs: list[Row]) -> None:
        dispatch_jobs(
            self.claimed_jobs, self._handoff, jobs, self._settings.alone, self._core.client.clock(), self._offer
        )

    def _offer(self, runs: list[Run]) -> None:
        screen = self._core.ports.check_claimed
        if screen and (screening := screen([run.notes for run in runs if run.notes.features])):
            self.session.start(self._offer_after(screening, runs))
        else:
            self.slots.offer(runs)

    def _offer_after(self, screening: Procedure[None], runs: list[Run]) -> Procedure[None]:
        yield from screening
        self.slots.offer(runs)

    def _claim_jobs_alone(self, claim: Claim) -> None:
        """A job that wakes an idle worker need not wait for a look at every kind of keeper."""
        next_due, due_at = self.next_due, self._due_at
        self._exchange(Claim(claim.worker_id, claim.lanes, claim.limit))
        self.next_due, self._due_at = min(next_due, self.next_due), min(due_at, self._due_at)

    def _wait_for_quick_jobs(self) -> None:
        """A keeper has just let these jobs go. If they end at once, its next turn can hear of them too."""
        claimed_jobs, until = self.claimed_jobs, monotonic() + _TIME_FOR_QUICK_JOBS
        while (
            len(claimed_jobs.finished) < len(claimed_jobs.runs)
            and self.wakeup.wait(until - monotonic())
            and monotonic() < until
        ):
            pass

    def _handle_notifications(self) -> None:
        stopped = []
        for notification in [self._notifications.pop() for _ in range(len(self._notifications))]:
            if notification.startswith(JOBS_NOTIFICATION):
                self.may_find_jobs = True
                self._wants_refresh |= self.finder.note_new_job(notification.removeprefix(JOBS_NOTIFICATION))
            elif notification.startswith(KEEPER_NOTIFICATION):
                if notification.removeprefix(KEEPER_NOTIFICATION) in self._core.hooks.keepers:
                    self._due_at = 0.0
            elif notification.startswith(STOP_NOTIFICATION):
                stopped.append(notification.removeprefix(STOP_NOTIFICATION))
            elif notification in (LINES_NOTIFICATION, ANYTHING):
                self.may_find_jobs = self._wants_refresh = True
                self._due_at = 0.0
        if stopped:
            self.session.start(self.claimed_jobs.reread(stopped))
            unstarted = [run.notes for run in self.claimed_jobs.runs.values() if run.notes.features and not run.started]
            if (screen := self._core.ports.check_claimed) and (screening := screen(unstarted)):
                self.session.start(screening)  # they may be steps of a workflow that has just been cancelled
