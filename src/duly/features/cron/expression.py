"""Cron expressions, with Debian's meaning. cronsim finds matching wall-clock times, and this maps them to instants."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Final

from duly.client import checks
from duly.model.errors import InvalidOption

_MACROS: Final = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_FIELDS: Final = {
    "minute": "0-59",
    "hour": "0-23",
    "day-of-month": "1-31, L or LW",
    "month": "1-12 or jan-dec",
    "day-of-week": "0-7, sun-sat, 5L or 1#2",
}
_MINUTE: Final = timedelta(minutes=1)
_YEARS_TO_LOOK: Final = 50  # the rarest day, such as a fifth Monday in February, comes within 40


class InvalidSchedule(InvalidOption):
    """A schedule is wrong, or can never fire."""


class Cron:
    """A cron expression: five fields or a macro such as "@daily", read on the clocks of a time zone.

    When the clocks change, a fixed time of day fires once: right after a skipped hour, and in the first pass of a
    repeated one. An expression whose minute or hour starts with `*` fires whenever the clock shows a match.
    """

    def __init__(self, expression: str, tz: str | tzinfo = "UTC") -> None:
        fields = _fields_of(expression)
        self.expression: Final = " ".join(fields)
        self._zone = _zone_of(tz)
        self.tz: Final = str(self._zone)
        self._follows_clock = fields[0].startswith("*") or fields[1].startswith("*")
        self.next(datetime.now(UTC))  # raises if the expression is wrong, or can never fire

    def __repr__(self) -> str:
        return f"duly.Cron({self.expression!r}, tz={self.tz!r})"

    def next(self, after: datetime) -> datetime:
        """Return the first firing strictly later than `after`, in UTC."""
        if not isinstance(after, datetime) or after.utcoffset() is None:
            checks.instant("after", after)
        after = after.astimezone(UTC)
        # In the first pass of a repeated hour, earlier wall-clock times are still to come again.
        offset = after.astimezone(self._zone).replace(fold=1).utcoffset() or timedelta()
        later: list[datetime] = []
        for wall in self._matches(after.replace(tzinfo=None) + offset):
            instants = self._instants(wall)
            later += [instant for instant in instants if instant > after]
            if instants and instants[0] > after:
                return min(later)
        raise InvalidSchedule(
            f"{self.expression!r} can never fire in {self.tz}: no date has that day-of-month, month and day-of-week, "
            "or the clocks skip that hour on each that does."
        )

    def _matches(self, start: datetime) -> Iterator[datetime]:
        """Yield the wall-clock times after `start` that match."""
        from cronsim import CronSim, CronSimError

        try:
            for wall in CronSim(self.expression, start):
                if wall.year > start.year + _YEARS_TO_LOOK:
                    return
                yield wall
        except (CronSimError, AssertionError, TypeError):  # cronsim raises the last two for a step after 1#2
            _check_each_field(self.expression)

    def _instants(self, wall: datetime) -> list[datetime]:
        """Return the instants at which a matching wall-clock time fires: none, one or two."""
        first, second = self._both_folds(wall)
        if first <= second:
            return [first, second] if self._follows_clock else [first]
        if self._follows_clock:
            return []
        while first > second:  # the clocks skip this minute
            first, second = self._both_folds(wall := wall + _MINUTE)
        return [first]

    def _both_folds(self, wall: datetime) -> list[datetime]:
        """Return a wall-clock time's two readings, which differ only in an hour that is repeated or skipped."""
        return [wall.replace(tzinfo=self._zone, fold=fold).astimezone(UTC) for fold in (0, 1)]


def _fields_of(expression: object) -> list[str]:
    if not isinstance(expression, str):
        raise InvalidSchedule(
            f'a cron expression is a string, such as "0 2 * * *"; got a {type(expression).__name__}. '
            "For a plain interval, use every=."
        )
    if (text := expression.strip().lower()).startswith("@") and text not in _MACROS:
        raise InvalidSchedule(f"{expression!r} is not a macro. Use one of {', '.join(_MACROS)}, or every=.")
    fields = _MACROS.get(text, expression).split()
    if len(fields) != len(_FIELDS):
        raise InvalidSchedule(
            f"{expression!r} has {len(fields)} fields, and needs five: {', '.join(_FIELDS)}. For seconds, use every=."
        )
    return fields


def _check_each_field(expression: str) -> None:
    """Raise for the first field that is wrong by itself. If none is, the fields only match nothing together."""
    from cronsim import CronSim, CronSimError

    for index, ((name, values), field) in enumerate(zip(_FIELDS.items(), expression.split(), strict=True)):
        try:
            CronSim(" ".join(field if each == index else "*" for each in range(5)), datetime.min)
        except (CronSimError, AssertionError, TypeError):
            raise InvalidSchedule(
                f"the {name} field of {expression!r} is wrong: {field!r}. It takes {values}, and *, lists, rising "
                "ranges and steps."
            ) from None


def _zone_of(tz: object) -> tzinfo:
    from zoneinfo import ZoneInfo

    name = tz.key if isinstance(tz, ZoneInfo) else tz
    if name is UTC or (isinstance(name, str) and name.strip().upper() == "UTC"):
        return UTC
    advice = 'Name one from the tz database, such as "Europe/Berlin"'
    if not isinstance(name, str):
        raise InvalidSchedule(f"tz must be a time zone that has a name; got a {type(tz).__name__}. {advice}.")
    try:
        return ZoneInfo(name.strip())
    except (KeyError, ValueError, OSError):
        raise InvalidSchedule(f"there is no time zone {name!r} here. {advice}, or install tzdata.") from None
