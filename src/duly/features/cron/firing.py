"""Turns the firings that are due into jobs. A job commits together with its schedule's step to the next firing."""

from collections.abc import Iterator
from typing import Any, Final

from duly.client.core import Core
from duly.client.enqueue.pipeline import build_job, plan_job
from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.extend.keepers import Turn
from duly.client.extend.plan import MovePlan
from duly.client.jobs.control import find_job
from duly.client.tasks.call import Call
from duly.features.cron.stored import KIND, StoredSchedule, reminder
from duly.features.unique.enqueueing import call_for_stale_key
from duly.model.clock import SECOND, to_datetime
from duly.model.ids import derived_id
from duly.model.notes import decode_notes
from duly.model.rows import FINISHED, Row
from duly.model.writes import Insert, Post, Write
from duly.runtime.procedures import Procedure

_MISSED_AFTER: Final = 15 * SECOND
_POLL_INTERVAL: Final = SECOND
_JOBS_PER_TURN: Final = 100
_BYTES_PER_TURN: Final = 2**20


class FiringTurn:
    """One turn's work on a schedule that is due. It edits `schedule`, and leaves the jobs in `writes`."""

    def __init__(self, core: Core, turn: Turn, name: str, schedule: StoredSchedule, call: Call[Any]) -> None:
        self._core = core
        self._turn = turn
        self._name = name
        self._schedule = schedule
        self._call = call
        self._rule = schedule.rule
        self._runs_in_sequence = self._rule.missed == "all" and not self._rule.overlap
        self._charge = core.ports.charge_tenant if call.options.tenant else None
        self._taken: set[tuple[type, str]] = set()
        self.writes: list[Write] = []

    def run(self) -> Procedure[int]:
        """Fire or skip what is due, and return when the keeper should next run."""
        schedule, rule, now = self._schedule, self._rule, self._turn.now
        last = None if rule.overlap else (yield from self._find_last_job())
        busy = last is not None and last.state not in FINISHED
        latest = rule.timing.latest(schedule.next, now)
        is_missed = now - latest > _MISSED_AFTER
        if rule.missed == "all":
            if is_missed or latest > schedule.next:
                schedule.owed = latest
        elif latest > schedule.next:
            self._skip("missed", resume_at=latest)
        if rule.missed == "skip" and is_missed:
            self._skip("missed")
        elif not busy:
            if self._charge and (until := (yield from self._charge(self._turn, build_job(self._core, self._call)))):
                return until
            busy = (yield from self._fire_due()) and not rule.overlap
        elif not (self._runs_in_sequence and schedule.next <= schedule.owed):
            self._skip("overlap")
        if busy and schedule.next <= now:
            # A firing waits for the last job, which sends a message as it ends. A merge target may not.
            following = rule.timing.following(now, latest)
            must_poll = last and not self.writes and KIND not in decode_notes(last.notes).features
            return min(following, now + _POLL_INTERVAL) if must_poll else following
        return schedule.next

    def _find_last_job(self) -> Procedure[Row | None]:
        """Return the job of the last firing, or the job that has taken over its work."""
        schedule = self._schedule
        last = (yield from find_job(schedule.job)) if schedule.job else None
        while last and (merge_target := decode_notes(last.notes).merged_into):
            schedule.job = last.id  # not the merge target's: a batch is removed if it is split
            last = yield from find_job(merge_target)
        return last

    def _fire_due(self) -> Procedure[bool]:
        """Plan the jobs that are due, and return whether there were any.

        A write that was refused in an earlier try of this turn marks its job or key as taken.
        """
        turn = self._turn
        for target, refused in {_target(write): (write, refusal) for write, refusal in turn.refused}.items():
            if call := (yield from call_for_stale_key(self._call, *refused)):
                self._call = call
            else:
                self._taken.add(target)
        if self._call.options.extra:  # its hooks may call a user's code, such as a `by` function
            turn.outlasts_claim = True  # the schedule's record has a guard of its own
            yield from turn.run_in_thread(self._call.task, self._fire_some())
        else:
            list(self._fire_some())
        return bool(self.writes)

    def _fire_some(self) -> Iterator[None]:
        """Plan as many firings as one commit can take, yielding after each."""
        schedule = self._schedule
        most = min(_JOBS_PER_TURN, _BYTES_PER_TURN // (len(self._rule.body) + 1) + 1)
        for _ in range(most if self._rule.overlap and not (self._turn.refused or self._charge) else 1):
            writes = self._fire()
            self.writes += writes
            yield
            # Jobs of one schedule would name the same records, and one change may name each only once.
            if schedule.next > self._turn.now or not all(isinstance(write, Insert | Post) for write in writes):
                break

    def _fire(self) -> tuple[Write, ...]:
        """Return the writes of the next firing, or none if it is skipped, and step the schedule past it."""
        schedule, instant = self._schedule, self._schedule.next
        job = build_job(self._core, self._call)
        job.id = derived_id(instant, schedule.source or self._name)
        try:
            planned = plan_job(self._core, self._call, job)
        except BaseException as error:
            log.error("schedule %s skips a firing, because a hook raised %s", self._name, locate(error))
            return self._skip("error")
        if planned.vetoed:
            return self._skip("vetoed")
        planned.notes.scheduled_for = instant
        if self._runs_in_sequence:
            planned.notes.features[KIND] = self._name
        change = planned.change()
        if self._taken.intersection(map(_target, change)):
            return self._skip("duplicate")
        self._turn.emit("job.enqueued", id=job.id, task=job.task, queue=job.queue)
        self._report("schedule.fired", id=job.id)
        schedule.last, schedule.job, schedule.next = instant, job.id, self._rule.timing.following(instant)
        return change

    def _skip(self, reason: str, resume_at: int = 0) -> tuple[()]:
        self._report("schedule.skipped", reason=reason)
        self._schedule.next = resume_at or self._rule.timing.following(self._schedule.next)
        return ()

    def _report(self, event: str, **data: Any) -> None:
        firing = to_datetime(self._schedule.next)
        self._turn.emit(event, schedule=self._name, task=self._rule.task, scheduled_for=firing, **data)


def _target(write: Write) -> tuple[type, str]:
    """Return what a write names, so that it can be matched with a refused one."""
    return type(write), write.id if isinstance(write, Insert) else getattr(write, "key", "")


def wake_on_end(plan: MovePlan) -> None:
    """Wake a schedule's keeper when its job ends, since the next firing may be waiting for that."""
    if plan.ends:
        plan.writes.append(reminder(plan.notes.features[KIND]))
