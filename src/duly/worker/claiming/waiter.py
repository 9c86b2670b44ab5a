"""A worker's entry in the store's list of waiters, by which a new job wakes one worker and not all of them.

Workers with the same queues, tasks and keepers form a group. Each has a record whose key sorts it by its load, and the
store notifies only the first of each group (`store/contract.py`). Three rules make sure that no job is overlooked:

- A worker that knows of more jobs than it can take sorts itself last, and passes the notifications on.
- The first few waiters poll, in case the one that was notified is dead or frozen. If a poll finds a job that should
  have started already, the waiters ahead are evicted. A live one comes back by itself.
- Every worker claims at each heartbeat.
"""

import os
from collections.abc import Iterable, Sequence
from math import inf
from time import monotonic
from typing import Final

from duly.client.serialization.fingerprint import digest
from duly.model.clock import NEVER, SECOND, after
from duly.model.reads import RecordsByPrefix
from duly.model.writes import Change, Delete, Put
from duly.runtime.procedures import Procedure, Request, read
from duly.store.contract import (
    ANYTHING,
    BURST_NOTIFICATION,
    BURST_SIZE,
    JOBS_NOTIFICATION,
    KEEPER_NOTIFICATION,
    WAITER_KEY,
    Claim,
    Reply,
)
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.leases import runnable_versions
from duly.worker.run import Run

_FULL: Final = 9  # the highest load
_POLL_INTERVALS: Final = (0.25, 0.25, 0.5, 1.0)  # seconds, by position in the group
_BURST_LASTS: Final = 1.0  # seconds after all workers were woken, during which they are not woken again
# These are in microseconds.
_SLOW: Final = 5000  # a job that takes longer is worth sending the next one to another worker
_OVERLOOKED: Final = 50_000  # a job that has been due for longer has not woken anyone


class Waiter:
    """Keeps one worker's record up to date, and says when the worker must poll. Only the worker's thread may use it.

    Unless it `is_listed`, it does nothing, and the worker is expected to hear every notification.
    """

    def __init__(self, claimed_jobs: ClaimedJobs, queues: Sequence[str] | None, is_listed: bool) -> None:
        self._jobs = claimed_jobs
        self._core = core = claimed_jobs.core
        self._queues = sorted(queues or ())
        # Of equal loads, the newest worker sorts first, so that the records of a killed fleet delay nobody.
        self.name = f"{NEVER - core.client.clock():014x}{os.urandom(3).hex()}" if is_listed else ""
        self.position = 0
        """How many waiters of the group are ahead of this one, as far as it knows."""
        self._has_peers = True
        self._group = self._key = ""
        self._must_renew = self._is_writing = self._is_reading = False
        self._last_job_was_slow = False
        self._unclaimed: set[str] = set()  # notifications of jobs that may still be in their queues
        self._passed_on: set[str] = set()
        self._is_behind = False  # it knows of jobs that it has no room for
        self._overflowing_claim = 0  # how many jobs the last claim took, if it left others
        self._found_overlooked = False
        # These are by `monotonic`.
        self._poll_at = self._turns_slow_at = inf
        self._burst_until = 0.0

    @property
    def due_at(self) -> float:
        """By `monotonic`, when `update` must next be called."""
        return min(self._poll_at, self._turns_slow_at)

    def note_heartbeat(self) -> None:
        """Have the record renewed, in the group of the tasks and keepers that the worker knows by now."""
        if self.name:
            code = sorted(runnable_versions(self._core.tasks).items()), sorted(self._core.hooks.keepers)
            self._group = f"{WAITER_KEY}{digest(self._queues, code)[:12]}:"
            self._must_renew, self._poll_at = True, 0.0
            self._passed_on.clear()

    def note_notification(self, notification: str) -> None:
        """Note a notification that concerns this worker. Getting one means that it was first."""
        self.position = 0
        if notification.startswith(JOBS_NOTIFICATION):
            self._unclaimed.add(notification)
        elif notification == BURST_NOTIFICATION:
            self._burst_until = monotonic() + _BURST_LASTS
        elif notification == ANYTHING:  # a worker may have joined
            self._has_peers = True

    def note_finished(self, finished: list[Run]) -> None:
        self._last_job_was_slow = finished[-1].ended - finished[-1].started > _SLOW

    def update(self, claim: Claim | None, is_expecting_jobs: bool, now: int) -> bool:
        """Queue the requests that go with the next exchange. Return whether that must claim, as a poll.

        `claim` is what the worker could claim, or None once it is stopping.
        """
        if not self._group:
            return False
        key = ""
        if claim:
            if self._unclaimed and (self._overflowing_claim or not claim.limit or self._jobs.admission.crowded):
                self._is_behind = True
            key = f"{self._group}{self._load(claim.limit - is_expecting_jobs, is_expecting_jobs, now)}:{self.name}"
        else:
            self._poll_at = self._turns_slow_at = inf
        if not self._is_writing:
            notifications = self._take_unclaimed() if self._is_behind else []
            if notifications or key != self._key or (key and self._must_renew):
                self._jobs.session.start(self._write(key, notifications))
        if monotonic() < self._poll_at:
            return False
        self._poll_at = inf
        if not self._is_reading:
            self._jobs.session.start(self._read_group())
        return True

    def take_covered(self, notifications: set[str], claim: Claim) -> list[str]:
        """Remove and return those of an exchange's notifications that its own claim makes needless."""
        if not self._key:
            return []
        lanes = claim.lanes if claim.limit and not self._is_behind else ()
        looked_for = {JOBS_NOTIFICATION + lane.place for lane in lanes if lane.state == "ready"}
        covered = [
            each
            for each in notifications
            if each in looked_for or (each.startswith(KEEPER_NOTIFICATION) and each.partition(" ")[2] in claim.kinds)
        ]
        notifications.difference_update(covered)
        for notification in covered:
            self.note_notification(notification)
        return covered

    def announce(self, promoted: list[str], claim: Claim) -> Procedure[None]:
        """Notify other workers of jobs that have come due in these queues, unless `claim` has looked there."""
        notifications = {JOBS_NOTIFICATION + queue for queue in promoted}
        self.take_covered(notifications, claim)
        if notifications:
            yield Request(wake=[*notifications])

    def note_reply(self, claim: Claim, reply: Reply, was_prompted: bool) -> None:
        """Note what a claim found. `was_prompted` says that a notification or a timer had called for it."""
        taken = len(reply.jobs)
        if taken or reply.keepers or reply.promoted:
            self.position = 0
        self._found_overlooked = not was_prompted and any(due < reply.now - _OVERLOOKED for due in _dues(reply))
        if not self._key:
            return
        if claim.limit:
            self._overflowing_claim = taken if taken == claim.limit and reply.next_due <= reply.now else 0
            if self._overflowing_claim:
                self._unclaimed.update({JOBS_NOTIFICATION + queue for queue in {job.queue for job in reply.jobs}})
            elif not self._jobs.admission.crowded:
                self._is_behind = False
                self._unclaimed.clear()
                self._passed_on.clear()
        self._plan_poll(claim.limit > 0)

    def _load(self, room: int, is_expecting_jobs: bool, now: int) -> int:
        """Return 0 while jobs are quick, and otherwise a digit that grows with the logarithm of their number.

        A job that is about to be claimed counts already, since it may leave the worker no chance to say so.
        """
        runs, self._turns_slow_at = self._jobs.runs, inf
        if self._is_behind:
            return _FULL
        if not self._last_job_was_slow:
            if not runs:
                return 0
            if (left := next(iter(runs.values())).claimed_at + _SLOW - now) > 0:
                self._turns_slow_at = monotonic() + left / SECOND
                return 0
        return min((len(runs) + is_expecting_jobs).bit_length(), _FULL - 1) if room > 0 else _FULL

    def _take_unclaimed(self) -> list[str]:
        """Return the notifications to pass on. Each goes once, or it would circle for ever among full workers."""
        notifications = [*self._unclaimed - self._passed_on]
        self._passed_on.update(notifications)
        self._unclaimed.clear()
        if notifications and self._overflowing_claim >= BURST_SIZE and monotonic() >= self._burst_until:
            self._burst_until = monotonic() + _BURST_LASTS
            notifications.append(BURST_NOTIFICATION)
        return notifications

    def _plan_poll(self, has_room: bool = True) -> None:
        is_near_front = self._has_peers and has_room and self.position < len(_POLL_INTERVALS)
        self._poll_at = monotonic() + _POLL_INTERVALS[self.position] if is_near_front else inf

    def _write(self, key: str, notifications: list[str]) -> Procedure[None]:
        """Move the record to `key`, or delete it if that is empty, and send notifications to the new first waiter."""
        self._is_writing, self._must_renew = True, False
        old, self._key = self._key, key
        changes: list[Change] = [Delete(old)] if old and old != key else []
        if not old:
            yield Request(wake=[ANYTHING])  # tells the waiter that has been first that it has a peer
        if key:
            changes.append(Put(key, b"", expires=after(self._core.lease) if self._core.lease else NEVER))
        yield Request(changes, wake=notifications if key else [ANYTHING])
        self._is_writing = False
        if _is_full(old) and not _is_full(key) and self._core.client.store.works_in_parallel:
            self._poll_at = 0.0  # a job may have committed after the claim looked, and before this write was seen

    def _read_group(self) -> Procedure[None]:
        """Find this worker's position. Evict those ahead if the same exchange claimed what they had overlooked."""
        self._is_reading = True
        keys = [record.key for record in (yield from read(RecordsByPrefix(self._group, len(_POLL_INTERVALS))))]
        self._is_reading = False
        if self._is_writing or not self._key:
            return
        ahead = [key for key in keys if key < self._key and not key.endswith(self.name)]
        self.position, self._has_peers = len(ahead), any(not key.endswith(self.name) for key in keys)
        if len(ahead) < len(_POLL_INTERVALS) and not any(key.endswith(self.name) for key in keys):
            self._must_renew = True  # it has been evicted
        suspects = [key for key in ahead if not _is_full(key)] if self._found_overlooked else []
        self.position -= len(suspects)
        if self._poll_at > monotonic():
            self._plan_poll(not _is_full(self._key))
        for key in suspects:
            yield Request(wake=[ANYTHING])  # it is first by now; if it is alive, this makes it claim and poll
            yield Request([Delete(key)])


def _is_full(key: str) -> bool:
    return f":{_FULL}:" in key


def _dues(reply: Reply) -> Iterable[int]:
    """Return when the first of the claimed jobs, and the first message of each claimed keeper, fell due."""
    return [job.due for job in reply.jobs[:1]] + [each.due for inbox in reply.keepers for each in inbox.messages[:1]]
