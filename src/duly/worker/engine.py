"""The cycle of a worker: settle what has ended and claim what there is room for, in one exchange."""

from collections import deque
from collections.abc import Callable
from math import inf
from time import monotonic
from typing import Final, Protocol

from duly.client.core import Core
from duly.client.steering import PAUSE_KEY, STOP_WORD
from duly.model.clock import NEVER, SECOND
from duly.model.errors import StoreError
from duly.model.rows import Row
from duly.store.batch import JOBS_WORD, KEEPER_WORD
from duly.store.contract import ANYTHING, Claim, Lane
from duly.store.procedures import Procedure
from duly.store.threads import Bell
from duly.worker.contact import Contact
from duly.worker.desk import Desk
from duly.worker.holder import Holder
from duly.worker.intake import take_in
from duly.worker.keepers import Turns
from duly.worker.lane_finder import LaneFinder
from duly.worker.lanes import LINES_WORD, Lanes
from duly.worker.leases import WorkerInfo
from duly.worker.ledger import Ledger
from duly.worker.prefetch import LONGEST_WAIT, Prefetch
from duly.worker.relay import Relay
from duly.worker.reports import Reports
from duly.worker.rounds import Rounds
from duly.worker.run import Run
from duly.worker.settings import Settings

_PROGRESS_GAP: Final = 0.2
_SURVEY_GAP: Final = 0.02
_WORTH_HALVING: Final = 256
_TIME_FOR_QUICK_JOBS: Final = 0.0005


class Starter(Protocol):
    waiting: deque[Run]

    def offer(self, runs: list[Run]) -> None: ...

    def take_back(self, claimed_before: int) -> list[Run]: ...


class Engine:
    """One thread at a time calls `step`. With `by_hand`, that is a test's, and nothing is prefetched or put off."""

    slots: Starter

    def __init__(
        self, core: Core, settings: Settings, info: WorkerInfo, persist: Callable[[StoreError], bool], by_hand: bool
    ) -> None:
        lease = None if by_hand else core.lease
        self.bell = Bell()
        self.desk = Desk(core.link, self.bell, persist, by_hand)
        self.ledger = Ledger(core)
        self.reports = Reports(core.events, by_hand, self.ledger)
        self.holder = Holder(info.id, core, self.desk, self.bell, self.reports, self.ledger)
        self.contact = Contact(lease, core.link.store.description)
        self.lanes = Lanes()
        self.finder = LaneFinder(core, self.lanes, settings.queues, settings.alone)
        self.rounds = Rounds(self.holder, info, lease, self.finder, self.contact)
        self.next_due = NEVER
        """By the store's clock, when a scheduled job or a keeper is next due."""
        self.may_find_jobs = True
        self._core = core
        self._settings = settings
        self._by_hand = by_hand
        self._prefetch = None if by_hand or settings.alone else Prefetch()
        self._relay = Relay(core.hooks.tickets if self._prefetch else None)
        self._turns = Turns(core, self.reports, self._relay, by_hand, info)
        self._words: set[str] = set()
        self._finds = 0  # claims that found something
        self._had_room = self._is_avoiding = self._claims_crowded = False
        self._lanes_seen = 0  # by the last claim that avoided crowded queues
        self._wants_survey = False
        self._due_at = self._looked_at = self._progress_at = self._survey_at = 0.0

    def hear(self, words: list[str]) -> None:
        """For the listener's thread."""
        self._words.update(words)
        self.bell.ring()

    def step(self) -> bool:
        """Make an exchange, if there is a reason to. False if there was none."""
        holder, desk, now = self.holder, self.desk, self._core.link.clock()
        if self._words:
            self._heed_words()
        if finished := holder.collect():
            for runs in self._relay.note(finished, now):
                desk.start(self._turns.express.settle(holder, runs))
            if self._prefetch:
                self._prefetch.note(finished, now)
        if self.slots.waiting or self._relay.followers:
            before = NEVER if holder.is_stopping else now - LONGEST_WAIT
            if stale := self._relay.take_back(before) + self.slots.take_back(before):
                desk.start(holder.settle(stale))
        if holder.progressed and (self._by_hand or monotonic() >= self._progress_at):
            self._progress_at = monotonic() + _PROGRESS_GAP
            holder.store_progress()
        if self._wants_survey and monotonic() >= self._survey_at and self.rounds.survey():
            self._wants_survey, self._survey_at = False, monotonic() + _SURVEY_GAP
        claim = None if holder.is_stopping else self._claim(now)
        self._had_room = claim is not None and claim.limit > 0
        is_due = monotonic() >= self._due_at
        may_find = claim and (is_due or (claim.limit and self.may_find_jobs))
        if not (may_find or desk.has_work):
            return False
        if is_due or self._by_hand or not desk.only_reads:
            self._exchange(claim)
        elif claim and may_find and not desk.has_work:
            self._claim_jobs_alone(claim)
        else:  # a keeper's turn reads several times over, and a claim would make a write of each
            self._exchange(claim if may_find else None)
        return True

    def is_drained(self) -> bool:
        """Step until a job is in hand (False), or a fresh look at every queue and keeper has found nothing."""
        looked = None
        while not self.holder.runs or self.holder.finished or (self._by_hand and not self.desk.is_clear):
            if self.step():
                continue
            if looked == self._finds:
                return self.desk.is_clear and self._had_room and self._looked_at > self.holder.postponed_until
            looked, self._wants_survey, self._survey_at, self.may_find_jobs = self._finds, True, 0.0, True
            self._due_at, self._looked_at = 0.0, monotonic()
            self.finder.demand_listing()
        return False

    def next_step(self) -> float:
        """When, by `monotonic`, `step` will have something to do even if the bell stays silent."""
        moments = [self.desk.next_retry()]
        if not self.holder.is_stopping:
            moments.append(self._due_at)
        if self.slots.waiting or self._relay.followers or self.reports.is_behind:
            moments.append(monotonic() + LONGEST_WAIT / SECOND / 2)
        if self.holder.progressed:
            moments.append(self._progress_at)
        if self._wants_survey:
            moments.append(self._survey_at)
        return min(moments)

    def _claim(self, now: int) -> Claim:
        holder = self.holder
        slots = self._settings.concurrency
        share = self._core.hooks.throttle(self.lanes.queues) if self._core.hooks.throttle else 1.0
        room = max(1, round(slots * share)) - len(holder.runs) + self._relay.followers + len(holder.slotless)
        if holder.overdue:
            room += sum(not run.cause for run in holder.overdue)
        if holder.lost:
            room -= sum(not run.overdue for run in holder.lost)
        # With many parents waiting, what is claimed ahead would start before the jobs that they wait for.
        ahead = self._prefetch.size(now) if self._prefetch and share >= 1 and len(holder.slotless) < slots else 0
        if line := self._relay.wanted(self.lanes.queues, ahead, now):
            room = min(room + ahead, 2 * line[1])
        elif ahead:  # a large window comes in halves, so that the store works on one while handlers run the other
            room = min(room + ahead, max(slots + ahead // 2, _WORTH_HALVING))
        limit = 0 if room < 0 or self.reports.is_behind else room
        lanes = [*self.lanes.upcoming(limit), line[0]] if line else self.lanes.upcoming(limit)
        if holder.admission.crowded or self._is_avoiding:
            lanes, limit = self._avoid_crowding(lanes, limit)
        kinds = () if self._settings.alone else list(self._core.hooks.keepers)
        return Claim(holder.id, lanes, limit, kinds, self._turns.room if kinds else 0)

    def _avoid_crowding(self, lanes: list[Lane], limit: int) -> tuple[list[Lane], int]:
        """Claim from the crowded queues as many jobs as could start, if any could. Otherwise claim from the others."""
        admission = self.holder.admission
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
        reply, answered = self.desk.exchange(claim, self._take, after_turns=self._relay.is_claiming)
        self.contact.answered(reply.now)
        self._finds += bool(reply.jobs or reply.keepers)
        if claim:
            self.lanes.note_claim(claim, reply)
            self.finder.note_claimed(len(reply.jobs))
            if reply.promoted:
                self._wants_survey |= any([*map(self.finder.hear, reply.promoted)])
                self.desk.start(self.finder.announce(reply.promoted))
            self.next_due = reply.next_due
            more = reply.next_due <= reply.now
            self.may_find_jobs = more or not claim.limit or self._claims_crowded
            if self._claims_crowded and claim.limit and not reply.jobs:
                self.holder.admission.note_emptied()
            # With jobs left over, the store cannot also say when a keeper is due; so look again soon in any case.
            pause = 0.05 if more and reply.jobs else (reply.next_due - reply.now) / SECOND
            self._due_at = inf if self._by_hand and not more else monotonic() + pause  # a test's clock stands still
        for inbox in reply.keepers:
            self.desk.start(self._turns.take(inbox, reply.now, len(reply.keepers)))
        watches = self._turns.express.watches
        self.desk.deliver(answered)
        if not self._by_hand and self.ledger.is_due(at_once=self.holder.is_stopping):
            self.desk.start(self.ledger.write())
        left_keepers = claim and claim.kinds and not claim.keepers
        if left_keepers and reply.next_due <= reply.now:
            self._due_at = 0.0
        is_awaited = left_keepers or self._turns.express.watches > watches
        if reply.jobs and is_awaited and self._prefetch and not self.desk.has_work:
            self._wait_for_quick_jobs()
        self.may_find_jobs |= len(self.lanes) > self._lanes_seen if self._is_avoiding else self.lanes.has_untried

    def _take(self, jobs: list[Row]) -> None:
        take_in(self.holder, self._relay, jobs, self._settings.alone, self._core.link.clock(), self._offer)

    def _offer(self, runs: list[Run]) -> None:
        screen = self._core.hooks.screen
        if screen and (screening := screen([run.notes for run in runs if run.notes.features])):
            self.desk.start(self._offer_after(screening, runs))
        else:
            self.slots.offer(runs)

    def _offer_after(self, screening: Procedure[None], runs: list[Run]) -> Procedure[None]:
        yield from screening
        self.slots.offer(runs)

    def _claim_jobs_alone(self, claim: Claim) -> None:
        """A job that wakes an idle worker need not wait for a look at every kind of keeper."""
        next_due, due_at = self.next_due, self._due_at
        self._exchange(Claim(claim.holder, claim.lanes, claim.limit))
        self.next_due, self._due_at = min(next_due, self.next_due), min(due_at, self._due_at)

    def _wait_for_quick_jobs(self) -> None:
        """A keeper has just let these jobs go. If they end at once, its next turn can hear of them too."""
        holder, until = self.holder, monotonic() + _TIME_FOR_QUICK_JOBS
        while len(holder.finished) < len(holder.runs) and self.bell.wait(until - monotonic()) and monotonic() < until:
            pass

    def _heed_words(self) -> None:
        stopped = []
        for word in [self._words.pop() for _ in range(len(self._words))]:
            if word.startswith(JOBS_WORD):
                self.may_find_jobs = True
                self._wants_survey |= self.finder.hear(word.removeprefix(JOBS_WORD))
            elif word.startswith(KEEPER_WORD):
                if word.removeprefix(KEEPER_WORD) in self._core.hooks.keepers:
                    self._due_at = 0.0
            elif word.startswith(STOP_WORD):
                stopped.append(word.removeprefix(STOP_WORD))
            elif word in (LINES_WORD, ANYTHING):
                self.may_find_jobs = self._wants_survey = True
                self._due_at = 0.0
        if stopped:
            self.desk.start(self.holder.check(stopped))
            unstarted = [run.notes for run in self.holder.runs.values() if run.notes.features and not run.started]
            if (screen := self._core.hooks.screen) and (screening := screen(unstarted)):
                self.desk.start(screening)  # they may be steps of a workflow that has just been cancelled
