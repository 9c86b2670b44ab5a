"""Reads schedules for users and for health checks."""

from datetime import datetime, timedelta

from msgspec import Struct, json

from duly.client.jobs.queries import check_page, records
from duly.features.cron.declarations import Declarations
from duly.features.cron.rule import Missed, Rule
from duly.features.cron.stored import SCHEDULE_KEY, StoredSchedule, decode_schedule, load, with_rule
from duly.model.clock import to_datetime
from duly.runtime.procedures import Procedure


class Schedule(Struct, frozen=True):
    """A schedule at one moment. It has `cron` and `tz`, or else `every`.

    It is `declared` in code, or else was added at run time. `last_run` is the firing that made the job `last_job`.
    `next_run` is None while it is paused, and lies in the past while no worker that can fire it is up.
    """

    name: str
    task: str
    cron: str | None
    tz: str | None
    every: timedelta | None
    missed: Missed
    overlap: bool
    declared: bool
    paused: bool
    last_run: datetime | None
    last_job: str | None
    next_run: datetime | None


def list_schedules(
    declarations: Declarations, now: int, after: str = "", limit: int | None = None
) -> Procedure[list[Schedule]]:
    """Return a page of the stored schedules, and of those that this app declares but no worker has stored yet."""
    after, limit = check_page(after, limit)
    code_version = declarations.code_version()
    found: dict[str, StoredSchedule] = {}
    while page := (yield from records(SCHEDULE_KEY, max(found, default=after), limit)):
        found |= {record.key.removeprefix(SCHEDULE_KEY): decode_schedule(record.value) for record in page}
        if limit is None or sum(not stored.dormant for stored in found.values()) >= limit:
            break
    for name, rule in declarations.rules.items():
        if name > after and (name not in found or found[name].dormant):
            found[name] = _as_declared(found.get(name), rule, code_version, now)
    return [_snapshot(name, found[name]) for name in sorted(found) if not found[name].dormant][:limit]


def find_schedule(declarations: Declarations, name: str) -> Procedure[Schedule | None]:
    """Return one of the schedules that `list_schedules` would."""
    record, now = yield from load(name)
    stored = decode_schedule(record.value) if record else None
    if stored and not stored.dormant:
        return _snapshot(name, stored)
    rule = declarations.rules.get(name)
    return _snapshot(name, _as_declared(stored, rule, declarations.code_version(), now)) if rule else None


def _as_declared(stored: StoredSchedule | None, rule: Rule, code_version: str, now: int) -> StoredSchedule:
    """Return a declared schedule as a worker would store it."""
    schedule = with_rule(stored, rule, now)
    schedule.code_version = code_version
    return schedule


class _NextFiring(Struct, gc=False):
    """The few fields of a `StoredSchedule` that `overdue` needs, which are quicker to decode than the whole."""

    next: int
    paused: bool = False
    dormant: bool = False


def overdue(before: int, most: int | None = None) -> Procedure[tuple[dict[str, datetime], bool]]:
    """Find the schedules that should have fired before this instant, among the first `most` by name.

    Return when each was due, and whether every schedule was checked.
    """
    stored = yield from records(SCHEDULE_KEY, limit=most and most + 1)
    decode = json.Decoder(_NextFiring).decode
    late = {
        record.key.removeprefix(SCHEDULE_KEY): to_datetime(firing.next)
        for record in stored
        if (firing := decode(record.value)).next < before and not (firing.paused or firing.dormant)
    }
    return late, most is None or len(stored) <= most


def _snapshot(name: str, stored: StoredSchedule) -> Schedule:
    rule, timing = stored.rule, stored.rule.timing
    return Schedule(
        name=name,
        task=rule.task,
        cron=timing.cron or None,
        tz=timing.tz if timing.cron else None,
        every=timedelta(microseconds=timing.every) if timing.every else None,
        missed=rule.missed,
        overlap=rule.overlap,
        declared=bool(stored.code_version),
        paused=stored.paused,
        last_run=to_datetime(stored.last) if stored.last else None,
        last_job=stored.job or None,
        next_run=None if stored.paused else to_datetime(stored.next),
    )
