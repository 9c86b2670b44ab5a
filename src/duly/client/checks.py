"""Checks of the options that users give. Each returns the clean value, or raises an error that names the fix."""

import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, Final, TypeAlias, TypeVar

from duly.model.clock import to_instant
from duly.model.errors import InvalidOption

T = TypeVar("T")
Duration: TypeAlias = float | timedelta

LONGEST_NAME: Final = 255
_LONGEST_DURATION: Final = timedelta(days=365 * 50).total_seconds()
_LATEST_INSTANT: Final = datetime(2110, 1, 1, tzinfo=UTC)  # a rank has no room for a later one
_UNPRINTABLE: Final = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def kind_of(value: object) -> str:
    """Name a value's type for an error message, as in "an int", without showing the value."""
    if value is None:
        return "None"
    kind = "string" if type(value) is str else type(value).__name__
    return kind if kind == "bytes" else f"{'an' if kind[0] in 'aeioAEIO' else 'a'} {kind}"


def _shown(value: object) -> str:
    """Show a short number or a timedelta as it is, and anything else only by its type."""
    is_short = isinstance(value, float | timedelta) or (isinstance(value, int) and value.bit_length() <= 64)
    return repr(value) if is_short else kind_of(value)


def duration(option: str, value: object, *, zero: bool = True) -> float:
    """Return a number of seconds, given that or a timedelta. `zero` says whether 0 is allowed."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or seconds != seconds:
        raise InvalidOption(f"{option} must be a number of seconds or a timedelta; got {_shown(value)}.")
    if seconds < 0 or (seconds == 0 and not zero) or seconds > _LONGEST_DURATION:
        raise InvalidOption(f"{option} must be {'from' if zero else 'above'} 0, up to 50 years; got {_shown(value)}.")
    return float(seconds)


def duration_or_none(option: str, value: object, *, zero: bool = True) -> float | None:
    return None if value is None else duration(option, value, zero=zero)


def instant(option: str, value: object) -> int:
    """Return the microseconds since 1970, given a datetime with a time zone."""
    if not isinstance(value, datetime):
        raise InvalidOption(f"{option} must be a datetime with a time zone; got {_shown(value)}.")
    if value.utcoffset() is None:
        raise InvalidOption(
            f"{option} is a naive datetime, which names no one instant. Give it a time zone, as in "
            "datetime.now(UTC) or value.replace(tzinfo=ZoneInfo(...))."
        )
    if value >= _LATEST_INSTANT:
        raise InvalidOption(f"{option} must be before the year {_LATEST_INSTANT.year}.")
    return to_instant(value)


def integer(option: str, value: object, least: int, most: int = 2**31) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        too_large = isinstance(value, int) and value > most
        span = f"from {least} to {most}" if most != 2**31 or too_large else f"of {least} or more"
        raise InvalidOption(f"{option} must be a whole number {span}; got {_shown(value)}.")
    return int(value)


def fraction(option: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InvalidOption(f"{option} must be a number from 0 to 1; got {_shown(value)}.")
    return float(value)


def name(option: str, value: object) -> str:
    """Return the name of a queue, a task, a tenant or the like, as a plain `str`."""
    if not isinstance(value, str):
        raise InvalidOption(f"{option} must be a string; got {_shown(value)}.")
    if not value or _UNPRINTABLE.search(value) or len(value.encode()) > LONGEST_NAME:
        raise InvalidOption(f"{option} must be 1 to {LONGEST_NAME} bytes of text, with no control characters.")
    return "".join([value, ""])  # a plain str, even from an enum


def choice(option: str, value: Any, choices: Collection[T]) -> T:
    for each in choices:
        if value == each:
            return each
    shown = repr(value) if isinstance(value, str) else _shown(value)
    raise InvalidOption(f"{option} must be one of {', '.join(map(repr, choices))}; got {shown}.")


def unknown_option(option: str, where: str, known: Iterable[str]) -> InvalidOption:
    """Return the error for an option that `where` does not take, with the nearest one that it does."""
    from difflib import get_close_matches

    names = sorted(known)
    close = get_close_matches(option, names, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"It takes: {', '.join(names)}."
    return InvalidOption(f"{where} has no option {option!r}. {hint}")
