"""What a user asks of a schedule, checked and fit to store: when it fires, and which job it makes."""

from datetime import tzinfo
from functools import lru_cache
from typing import Any, Final, Literal, TypeAlias, TypedDict, get_args

from msgspec import Raw, Struct, json

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.enqueue.bulk import check_together
from duly.client.options import Options
from duly.client.tasks.call import Call
from duly.features.cron.expression import Cron, InvalidSchedule
from duly.model.clock import SECOND, to_datetime, to_instant

Missed: TypeAlias = Literal["latest", "skip", "all"]

_SHORTEST_INTERVAL: Final = 0.01
_JOB_FIELDS: Final = ("queue", "priority", "timeout", "due", "label", "tenant")
_parsed: Final = lru_cache(4096)(Cron)


class ScheduleOptions(TypedDict, total=False):
    every: Duration | None
    tz: str | tzinfo
    missed: Missed
    overlap: bool


class Timing(Struct, frozen=True, omit_defaults=True):
    """An expression in a time zone, or else an interval in microseconds."""

    cron: str = ""
    tz: str = "UTC"
    every: int = 0

    def following(self, instant: int, firing: int = 0) -> int:
        """The first firing after `instant`. An interval keeps in step with `firing`, or else starts at `instant`."""
        if self.every:
            return instant + self.every - (instant - (firing or instant)) % self.every
        return to_instant(_parsed(self.cron, self.tz).next(to_datetime(instant)))

    def latest(self, firing: int, now: int) -> int:
        """The last firing up to `now`, from one that is no later. It bisects, since years of them may lie between."""
        bound = now
        while (following := self.following(firing)) <= now:
            middle = (following + bound) // 2
            if (found := self.following(middle, firing)) <= now:
                firing = found
            else:
                firing, bound = following, middle
        return firing


class Rule(Struct, frozen=True, omit_defaults=True):
    """Of the job's options it has only what `.using` changed. The rest are the task's own, as they are at a firing."""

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
        """None if this app does not have the task, or only an older version of it."""
        definition = core.tasks.get(self.task)
        if definition is None or definition.version < self.version:
            return None
        extra = definition.options.extra | self.extra
        options = definition.options.changed(**self.options, version=self.version, meta=Raw(self.meta), extra=extra)
        return Call(self.task, options, self.body, definition, core)


def checked_rule(core: Core, when: object, call: object, given: ScheduleOptions, default_tz: str) -> Rule:
    """With `every`, the call may stand in the place of `when`."""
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
    if options.due > 0 or options.extra.get("deadline", 0) > 0:
        raise InvalidSchedule("a schedule makes many jobs, so one instant cannot serve them. Give a duration instead.")
    extra = {name: value for name, value in options.extra.items() if value != own.extra.get(name)}
    for name, value in extra.items():
        if json.decode(json.encode(value, enc_hook=repr)) != value:
            raise InvalidSchedule(f"the option {name} is not plain data, so a schedule cannot store it.")
    return extra
