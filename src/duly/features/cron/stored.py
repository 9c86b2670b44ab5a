"""A schedule as the store has it: one record, and a message to a keeper for when it next needs a look."""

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
    rule: Rule
    next: int
    code_version: str = field(default="", name="release")  # the code that declares it; none if it was added at run time
    source: str = ""  # what its jobs' ids derive from, if not its name
    paused: bool = False
    dormant: bool = False  # no worker declares it, and only its pause is remembered
    last: int = 0  # the firing that made `job`
    job: str = ""
    owed: int = 0  # firings up to this instant wait their turn, and are never skipped
    alarm: int = 0  # when its earliest message is due
    passed_to: str = ""  # the kind of keeper that has been asked to fire it

    def remade(self, rule: Rule, now: int) -> "StoredSchedule":
        """With another rule. It keeps its pause and its last job, and unless the timing changes, its next firing."""
        same = rule.timing == self.rule.timing and not self.dormant
        next = self.next if same else rule.timing.following(now)
        return StoredSchedule(
            rule, next, paused=self.paused, last=self.last, job=self.job, owed=self.owed, alarm=self.alarm
        )


def with_rule(old: StoredSchedule | None, rule: Rule, now: int) -> StoredSchedule:
    return old.remade(rule, now) if old else StoredSchedule(rule, rule.timing.following(now))


decode_schedule: Final = json.Decoder(StoredSchedule).decode


def reminder(name: str, due: When = NOW, kind: str = KIND) -> Post:
    return Post(kind, f"{kind} for {name}", name.encode(), due)


def writes_to_save(
    name: str, record: Record | None, schedule: StoredSchedule | None, look_at: int = 0
) -> tuple[Write, ...]:
    """The change that replaces `record`, and sees to it that a keeper looks by `look_at`, or by the next firing."""
    key, stamp = SCHEDULE_KEY + name, record.stamp if record else ABSENT
    if schedule is None or (schedule.dormant and not schedule.paused):
        return (Delete(key, stamp),)
    look_at, posts = look_at or schedule.next, []
    if not schedule.paused and not 0 < schedule.alarm <= look_at:
        schedule.alarm = look_at
        posts.append(reminder(name, look_at))
    return (Put(key, json.encode(schedule), stamp, _PAUSE_OUTLIVES_ITS_SCHEDULE if schedule.dormant else NEVER), *posts)


def load(name: str) -> Procedure[tuple[Record | None, int]]:
    """Its record, and the store's time."""
    answer = yield Request(reads=[RecordsByKey([SCHEDULE_KEY + name])])
    return answer.reads[0][0] if answer.reads[0] else None, answer.now


def edit(name: str, editor: Callable[[StoredSchedule | None, int], StoredSchedule | None]) -> Procedure[bool]:
    """The editor takes the schedule and the time, and gives what is to stand. False if none did before or does now."""
    while True:
        record, now = yield from load(name)
        schedule = editor(decode_schedule(record.value) if record else None, now)
        if record is None and schedule is None:
            return False
        if (yield from write(writes_to_save(name, record, schedule))) is None:
            return True
