"""A schedule in the store: one record, and a delayed message that wakes its keeper."""

from collections.abc import Callable
from typing import Final

from msgspec import Struct, field, json

from duly.features.cron.rule import Rule
from duly.model.clock import NEVER, NOW, When, after
from duly.model.reads import RecordsByKey
from duly.model.rows import Record
from duly.model.writes import ABSENT, Delete, Post, Put, Write
from duly.runtime.procedures import Procedure, Request, write

KIND: Final = "cron"
SCHEDULE_KEY: Final = "schedule:"
_PAUSE_OUTLIVES_ITS_SCHEDULE: Final = after(30 * 24 * 3600)


class StoredSchedule(Struct, omit_defaults=True):
    """The record of one schedule."""

    rule: Rule
    next: int  # its next firing
    code_version: str = field(default="", name="release")  # of the code that declares it; "" if added at run time
    source: str = ""  # what its jobs' ids derive from, if not its name
    paused: bool = False
    dormant: bool = False  # no worker declares it, and only its pause is remembered
    last: int = 0  # the firing that made `job`
    job: str = ""
    owed: int = 0  # firings up to this instant run one after another, and are never skipped
    alarm: int = 0  # when its earliest message is due
    passed_to: str = ""  # the kind of keeper that has been asked to fire it


def with_rule(old: StoredSchedule | None, rule: Rule, now: int) -> StoredSchedule:
    """Return a schedule with this rule. It keeps `old`'s pause and last job and, if timed alike, its next firing."""
    if old is None:
        return StoredSchedule(rule, rule.timing.following(now))
    next = old.next if rule.timing == old.rule.timing and not old.dormant else rule.timing.following(now)
    return StoredSchedule(rule, next, paused=old.paused, last=old.last, job=old.job, owed=old.owed, alarm=old.alarm)


decode_schedule: Final = json.Decoder(StoredSchedule).decode


def reminder(name: str, due: When = NOW, kind: str = KIND) -> Post:
    """Return the message that wakes a schedule's keeper."""
    return Post(kind, f"{kind} for {name}", name.encode(), due)


def writes_to_save(
    name: str, record: Record | None, schedule: StoredSchedule | None, wake_at: int = 0
) -> tuple[Write, ...]:
    """Return the change that replaces `record`, and wakes the keeper by `wake_at` or by the next firing."""
    key, stamp = SCHEDULE_KEY + name, record.stamp if record else ABSENT
    if schedule is None or (schedule.dormant and not schedule.paused):
        return (Delete(key, stamp),)
    wake_at, posts = wake_at or schedule.next, []
    if not schedule.paused and not 0 < schedule.alarm <= wake_at:
        schedule.alarm = wake_at
        posts.append(reminder(name, wake_at))
    return (Put(key, json.encode(schedule), stamp, _PAUSE_OUTLIVES_ITS_SCHEDULE if schedule.dormant else NEVER), *posts)


def load(name: str) -> Procedure[tuple[Record | None, int]]:
    """Return a schedule's record, and the store's time."""
    answer = yield Request(reads=[RecordsByKey([SCHEDULE_KEY + name])])
    return answer.reads[0][0] if answer.reads[0] else None, answer.now


def edit(name: str, editor: Callable[[StoredSchedule | None, int], StoredSchedule | None]) -> Procedure[bool]:
    """Change a schedule, trying again if another process changes it first. False if it neither existed nor exists.

    `editor` takes the schedule and the time, and returns the schedule to store, or None to delete it.
    """
    while True:
        record, now = yield from load(name)
        schedule = editor(decode_schedule(record.value) if record else None, now)
        if record is None and schedule is None:
            return False
        if (yield from write(writes_to_save(name, record, schedule))) is None:
            return True
