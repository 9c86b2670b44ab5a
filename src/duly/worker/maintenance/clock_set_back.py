"""Notices that the store's clock has been set back, and shortens the waits that this would have stretched.

A time of day, such as `at=` or a cron firing, follows the clock. A duration, such as a back-off, a lease or a keeper's
timer, is stored as the instant when it ends, and so would last longer by the size of the set-back. A worker moves those
that end soon after the set-back. The others are longer than it, so they are late by less than their own length.
"""

from time import monotonic
from typing import Final, NamedTuple

from msgspec import Struct, json

from duly.client.core import Core
from duly.client.extend.events import log
from duly.client.jobs.queries import places, records
from duly.model.clock import SECOND, SMALLEST_SET_BACK, after
from duly.model.ids import created_at
from duly.model.notes import decode_notes, own_rank
from duly.model.reads import JobsInLane, Messages, RecordsByKey
from duly.model.rows import AddressedMessage, Row, split_rank
from duly.model.writes import ABSENT, Ack, Change, Move, Post, Put
from duly.runtime.procedures import Procedure, Request, read, write
from duly.worker.leases import LEASE_KEY

CLOCK_KEY: Final = "clock:"
_BETWEEN_READINGS: Final = 30.0
_READING_LASTS: Final = 30 * 24 * 3600
_LONGEST_BACKLOG: Final = 60 * SECOND
_PAGE: Final = 500


class _Reading(Struct):
    """The stored time that the clock last showed, for a worker that starts later; and the last set-back's start."""

    now: int = 0
    last_step_from: int = 0


class _SetBack(NamedTuple):
    """A jump of the store's clock, back from `before` to `now`."""

    before: int
    now: int

    @property
    def size(self) -> int:
        return self.before - self.now

    def covers(self, instant: int) -> bool:
        """Return whether to move a wait. The range is as long as the set-back, so no wait is moved twice."""
        start = self.before - min(self.size // 2, _LONGEST_BACKLOG)
        return start < instant <= start + self.size

    def moved(self, instant: int) -> int:
        return max(instant - self.size, 1)


class SetBackMonitor:
    """Compares the store's clock with the monotonic one at each heartbeat. Any number of workers may do so at once."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._last: tuple[int, float] | None = None
        self._next_reading = 0.0

    def check(self) -> Procedure[None]:
        last = self._last
        earliest, now = yield from self._read_clock(last)
        if earliest <= now + SMALLEST_SET_BACK and monotonic() < self._next_reading:
            return
        found = yield from read(RecordsByKey([CLOCK_KEY]))
        # Read the clock after the record. If this worker has stalled, a newer reading would look like a set-back.
        earliest, now = yield from self._read_clock(last)
        reading = json.decode(found[0].value, type=_Reading) if found else _Reading()
        set_back = _SetBack(max(earliest, reading.now), now)
        is_known = (
            reading.now <= now + SMALLEST_SET_BACK and abs(set_back.before - reading.last_step_from) < set_back.size / 2
        )
        if set_back.size > SMALLEST_SET_BACK and not is_known:
            log.warning(
                "the store's clock has been set back by %d s; moving the waits with it", set_back.size // SECOND
            )
            yield from self._move_leases(set_back)
            yield from _move_jobs(set_back)
            yield from self._move_messages(set_back)
            reading.last_step_from = set_back.before
        reading.now, self._next_reading = now, monotonic() + _BETWEEN_READINGS
        yield from write(Put(CLOCK_KEY, json.encode(reading), expires=after(_READING_LASTS)))

    def _read_clock(self, last: tuple[int, float] | None) -> Procedure[tuple[int, int]]:
        """Return the earliest time that the store's clock should show, given the `last` check, and what it shows."""
        earliest = last[0] + round((monotonic() - last[1]) * SECOND) if last else 0
        now = (yield Request()).now
        self._last = now, monotonic()
        return earliest, now

    def _move_leases(self, set_back: _SetBack) -> Procedure[None]:
        """Move leases, but leave each a whole lease's time, as it may have been renewed since the set-back."""
        shortest = set_back.now + round((self._core.lease or 0) * SECOND)
        leases = [
            lease for lease in (yield from records(LEASE_KEY)) if self._core.lease and set_back.covers(lease.expires)
        ]
        yield Request(
            [Put(each.key, each.value, each.stamp, max(set_back.moved(each.expires), shortest)) for each in leases]
        )

    def _move_messages(self, set_back: _SetBack) -> Procedure[None]:
        """Copy delayed messages to the new time, as a keeper may need them at both. Move those that must come once."""
        cursor = None
        while messages := (yield from read(Messages(_PAGE, cursor))):
            cursor, copies = messages[-1].cursor, list[Change]()
            for message in messages:
                if not set_back.covers(message.due):
                    continue
                copy = Post(message.kind, message.key, message.body, set_back.moved(message.due))
                if any(is_unrepeatable(message) for is_unrepeatable in self._core.hooks.unrepeatable):
                    yield from _replace(message, copy)
                else:
                    copies.append(copy)
            yield Request(copies)


def _replace(message: AddressedMessage, copy: Post) -> Procedure[None]:
    """Move a message. This changes its keeper's stamp, which refuses any turn or worker that has read the old one."""
    while True:
        reads = RecordsByKey([message.key]), Messages(1, (message.key, message.due, message.id - 1))
        found, still_there = (yield Request(reads=reads)).reads
        if [each.id for each in still_there] != [message.id]:
            return
        value, stamp = (found[0].value, found[0].stamp) if found else (b"", ABSENT)
        if not (yield from write((Put(message.key, value, stamp), Ack(message.kind, message.key, [message.id]), copy))):
            return


def _move_jobs(set_back: _SetBack) -> Procedure[None]:
    for place in (yield from places("scheduled")):
        cursor = (set_back.now, "")
        while jobs := (yield from read(JobsInLane("scheduled", place, _PAGE, cursor))):
            cursor = jobs[-1].cursor
            delayed = [job for job in jobs if set_back.covers(job.due) and _was_delayed_before(job, set_back)]
            yield Request(
                [Move(job, job.state, job.place, job.rank, set_back.moved(job.due), job.notes) for job in delayed]
            )
            if cursor[0] > set_back.before + set_back.size:
                break


def _was_delayed_before(job: Row, set_back: _SetBack) -> bool:
    """Return whether a job is waiting out a duration that began before the set-back."""
    notes = decode_notes(job.notes)
    # The rank has the due time by the sender's clock, and `due` by the store's. They match only for a time of day.
    is_time_of_day = not notes.started and split_rank(own_rank(job, notes))[1] == job.due
    return not is_time_of_day and max(created_at(job.id), notes.started) > set_back.now
