"""Decides how many jobs a worker's next claim asks for, and from which lanes."""

from typing import Final

from duly.client.jobs.control import PAUSE_KEY
from duly.store.contract import Claim, Lane, Reply
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.claiming.lanes import Lanes, ready_lane
from duly.worker.claiming.prefetch import Prefetch
from duly.worker.claiming.standby import StandbyJobs

_WORTH_HALVING: Final = 256


class ClaimPlanner:
    """Sizes each claim to the free slots plus the prefetch, and tracks whether a claim could find anything.

    A queue is *crowded* while the worker refuses its jobs because too many are computing (`contention/admission.py`).
    """

    def __init__(
        self, claimed_jobs: ClaimedJobs, concurrency: int, lanes: Lanes, prefetch: Prefetch | None, standby: StandbyJobs
    ) -> None:
        self.may_find_jobs = True
        """False once a claim has emptied the lanes, until there is news of another job."""
        self._jobs = claimed_jobs
        self._concurrency = concurrency
        self._lanes = lanes
        self._prefetch = prefetch
        self._standby = standby
        self._has_crowded_queues = False
        self._is_claiming_crowded = False
        self._lanes_seen = 0  # by the last claim that left out crowded queues

    def plan(self, now: int) -> tuple[list[Lane], int]:
        """Return the lanes of the next claim, and its limit."""
        throttle = self._jobs.core.ports.throttle
        share = throttle(self._lanes.queues) if throttle else 1.0
        room = max(1, round(self._concurrency * share)) - self._slots_needed()
        # With many parents waiting, prefetched jobs would start before the jobs that those wait for.
        may_prefetch = share >= 1 and len(self._jobs.awaiting_results) < self._concurrency
        ahead = self._prefetch.size(now) if self._prefetch and may_prefetch else 0
        standby_lanes = []
        if wanted := self._standby.lane_to_claim(self._lanes.queues, ahead, now):
            standby_lanes, room = [wanted[0]], min(room + ahead, 2 * wanted[1])
        elif ahead:  # a large prefetch comes in halves, so that the store works on one while handlers run the other
            room = min(room + ahead, max(self._concurrency + ahead // 2, _WORTH_HALVING))
        limit = 0 if room < 0 or self._jobs.reporter.is_behind else room
        lanes = self._lanes.upcoming(limit) + standby_lanes
        if self._jobs.admission.crowded or self._has_crowded_queues:
            return self._avoid_crowding(lanes, limit)
        return lanes, limit

    def note_reply(self, claim: Claim, reply: Reply) -> None:
        self._lanes.note_claim(claim, reply)
        self.may_find_jobs = reply.next_due <= reply.now or not claim.limit or self._is_claiming_crowded
        if self._is_claiming_crowded and claim.limit and not reply.jobs:
            self._jobs.admission.note_emptied()

    def note_untried_lanes(self) -> None:
        """Ask for another claim if there are lanes that the last one did not name."""
        lanes = self._lanes
        self.may_find_jobs |= len(lanes) > self._lanes_seen if self._has_crowded_queues else lanes.has_untried

    def _slots_needed(self) -> int:
        """Count the runs that have a slot or wait for one."""
        jobs = self._jobs
        needed = len(jobs.runs) - self._standby.standby_count - len(jobs.awaiting_results)
        if jobs.overdue:  # these have given up their slots, but are in `runs` until their outcomes are planned
            needed -= sum(not run.cause for run in jobs.overdue)
        if jobs.lost:  # these are not in `runs`, but their handlers still have slots
            needed += sum(not run.overdue for run in jobs.lost)
        return needed

    def _avoid_crowding(self, lanes: list[Lane], limit: int) -> tuple[list[Lane], int]:
        """Claim from the crowded queues as many jobs as could start, if any could. Otherwise claim from the others."""
        admission = self._jobs.admission
        crowded = {PAUSE_KEY + queue: queue for queue in admission.crowded}
        spare = admission.room() if crowded else 0
        self._has_crowded_queues, self._is_claiming_crowded = bool(crowded), bool(spare)
        self.may_find_jobs |= bool(spare) or not crowded
        if spare:
            return [ready_lane(queue) for queue in crowded.values()], min(limit, spare)
        others = [lane for lane in lanes if lane.unless not in crowded]
        self._lanes_seen = len(lanes)
        return others, limit if others else 0
