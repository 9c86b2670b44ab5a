"""A schedule's rule: when it fires and which job it makes, checked and ready to store."""

from datetime import tzinfo
from functools import lru_cache
from typing import Any, Final, Literal, TypeAlias, TypedDict, get_args

from msgspec import Raw, Struct, json

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.enqueue.dependent_checks import check_together
from duly.client.options import Options
from duly.client.tasks.call import Call
from duly.features.cron.expression import Cron, InvalidSchedule
from duly.model.clock import SECOND, to_datetime, to_instant

Missed: TypeAlias = Literal["latest", "skip", "all"]

_SHORTEST_INTERVAL: Final = 0.01
_JOB_FIELDS: Final = ("queue", "priority", "timeout", "retry", "due", "label", "tenant")
_parsed: Final = lru_cache(4096)(Cron)


class ScheduleOptions(TypedDict, total=False):
    """The options of `app.cron` and `app.schedules.add`."""

    every: Duration | None
    tz: str | tzinfo
    missed: Missed
    overlap: bool


class Timing(Struct, frozen=True, omit_defaults=True):
    """When a schedule fires: a cron expression in a time zone, or else an interval in microseconds."""

    cron: str = ""
    tz: str = "UTC"
    every: int = 0

    def following(self, instant: int, firing: int = 0) -> int:
        """Return the first firing after `instant`. An interval keeps in step with `firing`, or starts at `instant`."""
        if self.every:
            return instant + self.every - (instant - (firing or instant)) % self.every
        return to_instant(_parsed(self.cron, self.tz).next(to_datetime(instant)))

    def latest(self, firing: int, now: int) -> int:
        """Return the last firing up to `now`, given one that is no later. Years may lie between, so this bisects."""
        bound = now
        while (following := self.following(firing)) <= now:
            middle = (following + bound) // 2
            if (found := self.following(middle, firing)) <= now:
                firing = found
            else:
                firing, bound = following, middle
        return firing


class Rule(Struct, frozen=True, omit_defaults=True):
    """All that a user has said about one schedule.

    Of the job's options it has only those that `.using` changed. The rest are the task's own at the time of a firing.
    """

    timing: Timing
    task: str
    version: int
    body: bytes
    missed: Missed = "latest"
    overlap: bool = False
    options: dict[str, Any] = {}
    meta: bytes = b"null"
    extra: dict[str, Any] = {}

    def call(self, core: Core) -> Call[Any] | None:
        """Return the call to enqueue, or None if this app lacks the task or has only an older version of it."""
        definition = core.tasks.get(self.task)
        if definition is None or definition.version < self.version:
            return None
        extra = definition.options.extra | self.extra
        options = definition.options.changed(**self.options, version=self.version, meta=Raw(self.meta), extra=extra)
        return Call(self.task, options, self.body, definition, core)


def checked_rule(core: Core, when: object, call: object, given: ScheduleOptions, default_tz: str) -> Rule:
    """Check a user's arguments, and return their rule. With `every`, the call may stand in the place of `when`."""
    for option in given.keys() - ScheduleOptions.__optional_keys__:
        raise checks.unknown_option(option, "a schedule", ScheduleOptions.__optional_keys__)
    if call is None and not isinstance(when, str | Cron):
        when, call = None, when
    timing = _timing(when, given, default_tz)
    if not isinstance(call, Call) or call.definition is None:
        raise InvalidSchedule(f"a schedule needs a call made with task.bind(...); got a {type(call).__name__}.")
    if call.core is not core:
        raise InvalidSchedule(f"{call.task} belongs to another app. Schedule it through that one.")
    if call.transaction is not None:
        raise InvalidSchedule("a schedule outlives any transaction. Leave out within().")
    check_together(core, call)
    own, options = call.definition.options, call.options
    return Rule(
        timing,
        call.task,
        options.version,
        call.body,
        checks.choice("missed", given.get("missed", "latest"), get_args(Missed)),
        checks.choice("overlap", given.get("overlap", False), (False, True)),
        {field: value for field in _JOB_FIELDS if (value := getattr(options, field)) != getattr(own, field)},
        bytes(options.meta),
        _extra(options, own),
    )


def _timing(when: object, given: ScheduleOptions, default_tz: str) -> Timing:
    every = given.get("every")
    if (when is None) == (every is None):
        raise InvalidSchedule("a schedule needs either a cron expression or every=, and not both.")
    if "tz" in given and (when is None or isinstance(when, Cron)):
        raise InvalidSchedule("tz goes only with an expression that is a string. A Cron has its own, and every= none.")
    if when is not None:
        cron = when if isinstance(when, Cron) else Cron(when, given.get("tz", default_tz))  # type: ignore[arg-type]
        return Timing(cron.expression, cron.tz)
    if (seconds := checks.duration("every", every, zero=False)) < _SHORTEST_INTERVAL:
        raise InvalidSchedule(f"every must be {_SHORTEST_INTERVAL} seconds or more; got {seconds}.")
    return Timing(every=round(seconds * SECOND))


def _extra(options: Options, own: Options) -> dict[str, Any]:
    """Return the features' options that the call has changed from its task's. They must be plain data."""
    if options.due > 0 or options.extra.get("deadline", 0) > 0:
        raise InvalidSchedule("a schedule makes many jobs, so one instant cannot serve them. Give a duration instead.")
    extra = {name: value for name, value in options.extra.items() if value != own.extra.get(name)}
    for name, value in extra.items():
        if json.decode(json.encode(value, enc_hook=repr)) != value:
            raise InvalidSchedule(f"the option {name} is not plain data, so a schedule cannot store it.")
    return extra
