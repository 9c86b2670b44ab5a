"""One step of a worker's loop: store the outcomes that are ready and claim more jobs, in one exchange."""

from collections import deque
from collections.abc import Callable
from math import inf
from time import monotonic
from typing import Final, Protocol

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.client.jobs.control import STOP_NOTIFICATION
from duly.model.clock import NEVER, SECOND
from duly.model.errors import StoreError
from duly.model.rows import Row
from duly.model.writes import Change, Refusal
from duly.runtime.procedures import Procedure, together
from duly.runtime.threads import Wakeup
from duly.store.contract import (
    ANYTHING,
    BURST_NOTIFICATION,
    JOBS_NOTIFICATION,
    KEEPER_NOTIFICATION,
    UNANNOUNCED,
    Claim,
    Reply,
)
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.claiming.dispatch import dispatch_jobs
from duly.worker.claiming.lane_finder import LaneFinder
from duly.worker.claiming.lanes import LINES_NOTIFICATION, Lanes
from duly.worker.claiming.planner import ClaimPlanner
from duly.worker.claiming.prefetch import LONGEST_WAIT, Prefetch
from duly.worker.claiming.waiter import Waiter
from duly.worker.completion.reporter import JobReporter
from duly.worker.completion.stats import StatsBuffer
from duly.worker.keepers.inline.turns import InlineTurns
from duly.worker.keepers.slow_code import SlowCodeMonitor
from duly.worker.keepers.turns import KeeperRunner
from duly.worker.leases import WorkerInfo
from duly.worker.maintenance.maintenance import Maintenance
from duly.worker.maintenance.store_health import StoreHealth
from duly.worker.mode import EngineMode
from duly.worker.permits.handoff import PermitHandoff
from duly.worker.permits.starts import REPORT_GAP, StartReporter
from duly.worker.run import Run
from duly.worker.settings import Settings
from duly.worker.store_session import StoreSession

_PROGRESS_GAP: Final = 0.2
_REFRESH_GAP: Final = 0.02
_KEEPER_CHECK_GAP: Final = 0.05
_SECOND_LOOK_GAP: Final = 0.002
_TIME_FOR_QUICK_JOBS: Final = 0.0005


class RunQueue(Protocol):
    """Where claimed jobs wait for a slot. In a real worker this is `execution/slots.py`.

    When it has finished with a run, it appends that to `ClaimedJobs.finished`.
    """

    waiting: deque[Run]

    def offer(self, runs: list[Run]) -> None:
        """Take newly claimed runs, and start each when a slot is free."""

    def take_stale(self, claimed_before: int) -> list[Run]:
        """Remove and return the waiting runs that were claimed before this instant."""


class Engine:
    """Builds the parts of a worker, and drives them with `step`.

    The engine has no thread. Whichever thread calls `step` is *the worker's thread*, which claims jobs and
    stores their outcomes. The engine's owner must set `slots` first.
    """

    slots: RunQueue

    def __init__(
        self,
        core: Core,
        settings: Settings,
        info: WorkerInfo,
        should_retry: Callable[[StoreError], bool],
        mode: EngineMode,
    ) -> None:
        self._core = core
        self._settings = settings
        self._mode = mode
        lease = core.lease if mode.expiring_lease else None

        self.wakeup = Wakeup()
        self.session = StoreSession(core.client, self.wakeup, should_retry, self._trim_notifications, mode.own_thread)
        self.stats = StatsBuffer(core)
        self.reporter = JobReporter(core.events, not mode.event_thread, self.stats)
        self.claimed_jobs = ClaimedJobs(info.id, core, self.session, self.wakeup, self.reporter, self.stats)
        self.store_health = StoreHealth(lease, core.client.store.description)
        self.lanes = Lanes()
        self.finder = LaneFinder(core, self.lanes, settings.queues, settings.alone)
        self.waiter = Waiter(self.claimed_jobs, settings.queues, mode.listed_waiter and not settings.alone)
        self.maintenance = Maintenance(self.claimed_jobs, info, lease, self.finder, self.waiter, self.store_health)
        self._prefetch = Prefetch() if mode.prefetch and not settings.alone else None
        permit_notes = core.ports.permit_notes if mode.permit_handoff and self._prefetch else None
        self._handoff = PermitHandoff(self.claimed_jobs, permit_notes)
        self._starts = StartReporter(core.ports)
        self._planner = ClaimPlanner(self.claimed_jobs, settings.concurrency, self.lanes, self._prefetch, self._handoff)
        code_runner = SlowCodeMonitor(core, info).run if mode.slow_code_monitor else None
        self._keepers = KeeperRunner(core, self.reporter, code_runner, self._commit_turn)
        self._inline = InlineTurns(core, self._keepers, self._handoff.note_turn, mode.read_ahead)

        self.next_due = NEVER
        """By the store's clock, when a scheduled job or a keeper is next due."""
        self._notifications: set[str] = set()
        self._wants_refresh = False
        self._posted_quietly = False  # the last exchange left a keeper a message, and notified nobody
        self._had_room = False  # at the last step, for at least one more job
        self._fruitful_claims = 0  # how many claims have found a job or a keeper
        # These are by `monotonic`.
        self._due_at = 0.0  # when to claim even with no notification
        self._progress_at = 0.0  # when progress may next be stored
        self._refresh_at = 0.0  # when the queues may next be reread

    def step(self) -> bool:
        """Make one exchange, which stores the outcomes that are ready and claims more. Return False if idle."""
        now = self._core.client.clock()
        if self._notifications:
            self._handle_notifications()
        if self._starts.watched:
            self.session.start(self._starts.report())
        self._queue_outcomes(now)
        self._queue_progress_and_refresh()
        claim = None if self.claimed_jobs.is_stopping else self._plan_claim(now)
        self._had_room = claim is not None and claim.limit > 0
        expects_jobs = self._had_room and self._planner.may_find_jobs
        is_prompted = claim is not None and (expects_jobs or monotonic() >= self._due_at)
        is_worth_claiming = self.waiter.update(claim, expects_jobs, now) or is_prompted
        if not (is_worth_claiming or self.session.has_work):
            return False
        if not is_worth_claiming and self._mode.reads_without_claims and self.session.only_reads:
            claim = None  # a keeper's turn makes several reads in a row, and a claim would turn each into a write
        due_at = inf
        if claim and self._mode.timers and monotonic() < self._due_at and self._is_idle:
            # Only news of a job has woken this worker, and the job need not wait for a look at every kind of keeper.
            claim.kinds, claim.keepers, due_at = (), 0, self._due_at
        self._exchange(claim, is_prompted)
        self._due_at = min(self._due_at, due_at)
        return True

    @property
    def _is_idle(self) -> bool:
        return not (self.claimed_jobs.runs or self.session.has_work)

    def wait(self, until: float = inf) -> None:
        """Sleep until there is reason for a step or a heartbeat, and at most until `until`, by `monotonic`."""
        moments = [until, self.maintenance.due_at, self.session.next_retry()]
        if not self.claimed_jobs.is_stopping:
            moments += self._due_at, self.waiter.due_at
        if self.slots.waiting or self._handoff.standby_count or self.reporter.is_behind:
            moments.append(monotonic() + LONGEST_WAIT / SECOND / 2)
        if self._starts.watched:
            moments.append(monotonic() + REPORT_GAP)
        if self.claimed_jobs.progressed:
            moments.append(self._progress_at)
        if self._wants_refresh:
            moments.append(self._refresh_at)
        self.wakeup.wait(min(moments) - monotonic())

    def is_drained(self) -> bool:
        """Step until there is a job to run (False), or a fresh look at every queue and keeper finds nothing (True)."""
        jobs, session = self.claimed_jobs, self.session
        claims_before_look, looked_at = None, 0.0
        while not jobs.runs or jobs.finished or not (self._mode.own_thread or session.is_clear):
            if self.step():
                continue
            if claims_before_look == self._fruitful_claims:
                return session.is_clear and self._had_room and looked_at > jobs.postponed_until
            claims_before_look, looked_at = self._fruitful_claims, monotonic()
            self._look_everywhere()
            self._refresh_at = 0.0
            self.finder.demand_listing()
        return False

    def on_notifications(self, notifications: list[str]) -> None:
        """Keep notifications for the next step, and wake the worker's thread. The listener's thread calls this."""
        if notifications != [UNANNOUNCED] or not self.waiter.position:  # every waiter gets that one
            self._notifications.update(notifications)
            self.wakeup.set()

    # Before the exchange: queue its requests in the session.

    def _handle_notifications(self) -> None:
        stopped = []
        for notification in [self._notifications.pop() for _ in range(len(self._notifications))]:
            if notification.startswith(JOBS_NOTIFICATION):
                if self.finder.may_serve(queue := notification.removeprefix(JOBS_NOTIFICATION)):
                    self._planner.may_find_jobs = True
                    self._wants_refresh |= self.finder.note_new_job(queue)
                    self.waiter.note_notification(notification)
            elif notification.startswith(KEEPER_NOTIFICATION):
                if notification.removeprefix(KEEPER_NOTIFICATION) in self._core.hooks.keepers:
                    self._due_at = 0.0
                    self.waiter.note_notification(notification)
            elif notification.startswith(STOP_NOTIFICATION):
                stopped.append(notification.removeprefix(STOP_NOTIFICATION))
            elif notification == BURST_NOTIFICATION:
                self.waiter.note_notification(notification)
            elif notification in (LINES_NOTIFICATION, ANYTHING, UNANNOUNCED):
                self._look_everywhere()
                self.waiter.note_notification(notification)
                for missed in self._core.hooks.on_broadcast.values() if notification == ANYTHING else ():
                    self.session.start(missed(""))
            elif step := self._core.hooks.on_broadcast.get(notification.partition(" ")[0]):
                self.session.start(step(notification.partition(" ")[2]))
        if stopped:
            self.session.start(self.claimed_jobs.reread(stopped))
            if check := self._check_claimed([run for run in self.claimed_jobs.runs.values() if not run.started]):
                self.session.start(check)  # their workflow or group may have just been cancelled

    def _look_everywhere(self) -> None:
        """Make the next step claim jobs and keepers, and reread the queues."""
        self._planner.may_find_jobs = self._wants_refresh = True
        self._due_at = 0.0

    def _queue_outcomes(self, now: int) -> None:
        """Queue the outcomes of finished runs, and hand back the jobs that have waited too long for a slot."""
        jobs = self.claimed_jobs
        if finished := jobs.take_finished():
            for runs in self._handoff.group_finished(finished, now):
                self.session.start(self._inline.store_outcomes(jobs, runs))  # this calls `jobs.store_outcomes`
            self.waiter.note_finished(finished)
            if self._prefetch:
                self._prefetch.note_finished(finished, now)
        if self.slots.waiting or self._handoff.standby_count:
            before = NEVER if jobs.is_stopping else now - LONGEST_WAIT
            if stale := self._handoff.take_stale(before) + self.slots.take_stale(before):
                self.session.start(jobs.store_outcomes(stale))

    def _queue_progress_and_refresh(self) -> None:
        if self.claimed_jobs.progressed and (not self._mode.paced_progress or monotonic() >= self._progress_at):
            self._progress_at = monotonic() + _PROGRESS_GAP
            self.claimed_jobs.store_progress()
        if self._wants_refresh and monotonic() >= self._refresh_at and self.maintenance.refresh():
            self._wants_refresh, self._refresh_at = False, monotonic() + _REFRESH_GAP

    def _plan_claim(self, now: int) -> Claim:
        lanes, limit = self._planner.plan(now)
        kinds = () if self._settings.alone else list(self._core.hooks.keepers)
        return Claim(self.claimed_jobs.worker_id, lanes, limit, kinds, self._keepers.next_claim_size() if kinds else 0)

    def _commit_turn(self, turn: Turn, change: Change) -> Procedure[Refusal | None]:
        return self._inline.commit(turn, change)

    # The exchange, and what follows from its reply.

    def _exchange(self, claim: Claim | None, is_prompted: bool) -> None:
        """Send the queued requests with `claim`. Start what it claims, and resume the procedures that asked."""
        self._posted_quietly = False
        reply, answered = self.session.exchange(claim, self._dispatch, after_turns=self._handoff.is_claiming)
        if reply.jobs and reply.next_due > reply.now and self._prefetch and not (answered or reply.keepers):
            # Nothing else is urgent, and the handlers cannot start while this thread has the GIL.
            self.wakeup.wait(_TIME_FOR_QUICK_JOBS)
        self.store_health.note_answer(reply.now)
        if claim:
            self._note_reply(claim, reply, is_prompted)
        for inbox in reply.keepers:
            self.session.start(self._keepers.run(inbox, reply.now, len(reply.keepers)))
        watches = self._inline.watches
        self.session.deliver(answered)
        if self._mode.periodic_stats and self.stats.is_due(at_once=self.claimed_jobs.is_stopping):
            self.session.start(self.stats.write())
        skipped_keepers = claim and claim.kinds and not claim.keepers
        if skipped_keepers and reply.next_due <= reply.now:
            self._due_at = 0.0
        elif (skipped_keepers or self._posted_quietly) and self._core.client.store.works_in_parallel:
            # If one worker ends a keeper's turn while another posts to it, neither claim sees the other's write.
            self._due_at = min(self._due_at, monotonic() + _SECOND_LOOK_GAP)
        keeper_awaits_jobs = skipped_keepers or self._inline.watches > watches
        if reply.jobs and keeper_awaits_jobs and self._prefetch and not self.session.has_work:
            self._wait_for_quick_jobs()
        self._planner.note_untried_lanes()

    def _trim_notifications(self, notifications: set[str], claim: Claim) -> None:
        """Wake nobody for the jobs and messages that the same exchange's claim will find."""
        covered = self.waiter.take_covered(notifications, claim)
        self._posted_quietly = any(each.startswith(KEEPER_NOTIFICATION) for each in covered)

    def _dispatch(self, jobs: list[Row]) -> None:
        now = self._core.client.clock()
        dispatch_jobs(self.claimed_jobs, self._handoff, jobs, self._settings.alone, now, self._offer)

    def _offer(self, runs: list[Run]) -> None:
        """Pass runs to the slots, after any read that a feature needs before they start."""
        self._starts.watch(runs)
        if check := self._check_claimed(runs):
            self.session.start(self._offer_after(check, runs))
        else:
            self.slots.offer(runs)

    def _check_claimed(self, runs: list[Run]) -> Procedure[object] | None:
        """Return the reads that features need before these runs start, if they need any."""
        if claimed := [run.notes for run in runs if run.notes.features]:
            checks = [check for hook in self._core.hooks.on_claim if (check := hook(claimed))]
            return together(checks) if checks else None
        return None

    def _offer_after(self, check: Procedure[object], runs: list[Run]) -> Procedure[None]:
        yield from check
        self.slots.offer(runs)

    def _note_reply(self, claim: Claim, reply: Reply, was_prompted: bool) -> None:
        """Work out from a claim's reply when, and from where, to claim next."""
        self._fruitful_claims += bool(reply.jobs or reply.keepers)
        self._planner.note_reply(claim, reply)
        self.finder.note_claimed(len(reply.jobs))
        if reply.promoted:
            for queue in reply.promoted:
                self._wants_refresh |= self.finder.note_new_job(queue)
            self.session.start(self.waiter.announce(reply.promoted, claim))
        self.waiter.note_reply(claim, reply, was_prompted)
        self.next_due = reply.next_due
        has_more = reply.next_due <= reply.now
        # While jobs are left over, `next_due` cannot also say when a keeper is due. So look again soon in any case.
        pause = _KEEPER_CHECK_GAP if has_more and reply.jobs else (reply.next_due - reply.now) / SECOND
        if has_more or (self._mode.timers and not self.waiter.position):
            self._due_at = monotonic() + pause
        elif monotonic() >= self._due_at:  # the first waiter keeps the time, so that a due job wakes only one
            self._due_at = inf

    def _wait_for_quick_jobs(self) -> None:
        """Wait a moment for jobs that a keeper has just released, so that its next turn gets their outcomes too."""
        jobs, until = self.claimed_jobs, monotonic() + _TIME_FOR_QUICK_JOBS
        while len(jobs.finished) < len(jobs.runs) and self.wakeup.wait(until - monotonic()) and monotonic() < until:
            pass
