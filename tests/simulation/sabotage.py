"""Ways to break one of duly's guards, to show that the simulation would notice."""

from unittest.mock import patch

from duly.client.extend.keepers import Turn
from duly.features.cron import firing
from duly.features.limits.permits import Permits
from duly.features.unique import enqueueing, moves
from duly.features.unique.keys import take_key
from duly.model.writes import ANY
from duly.worker import claimed_jobs
from duly.worker.claiming import waiter
from duly.worker.maintenance import maintenance
from duly.worker.permits import local_permit


def fencing():
    """A worker goes on writing to a job that has gone to another."""
    return patch.object(claimed_jobs.ClaimedJobs, "_is_mine", lambda self, run, job: job.state == "running")


def recovery():
    """Nobody takes back the jobs of a worker that is lost."""

    def nobody(me):
        return []
        yield

    return patch.object(maintenance, "lost_workers", nobody)


def keepers_claim():
    """A keeper's turn commits although its claim has lapsed."""
    change = Turn.change

    def unguarded(turn):
        turn._stamp = ANY
        return change(turn)

    return patch.object(Turn, "change", unguarded)


def permits():
    """A limit gives out one permit too many."""
    free = Permits.free.fget
    return patch.object(Permits, "free", property(lambda self: free(self) + 1))


def handoff():
    """A job gives its permit back as it ends, although it has passed that on."""
    return patch.object(local_permit.LocalPermit, "prepare_transfer", lambda self, run: None)


def taking_a_key():
    """A unique job takes its key without looking whether another has it."""
    return patch.object(enqueueing, "take_key", lambda mark, id, expect: take_key(mark, id, ANY))


def freeing_a_key():
    """A unique job keeps its key after it has ended."""
    return patch.object(moves, "_free", lambda moving, mark: None)


def firings():
    """A schedule that has fallen behind forgets all but its first firing."""
    fire = firing.FiringTurn._fire

    def forgetful(self):
        writes = fire(self)
        self._schedule.next = self._rule.timing.following(max(self._schedule.last, self._turn.now))
        return writes

    return patch.object(firing.FiringTurn, "_fire", forgetful)


def polling():
    """Nobody looks whether the waiter that was notified has taken the job."""
    return patch.object(waiter, "_POLL_INTERVALS", (60,))


def passing_on():
    """A worker with no room keeps to itself that there are more jobs."""
    return patch.object(waiter.Waiter, "_take_unclaimed", lambda self: [])


_GUARDS = fencing, recovery, keepers_claim, permits, handoff, taking_a_key, freeing_a_key, firings, polling, passing_on
SABOTAGES = {each.__name__: each for each in _GUARDS}
