"""This module formats numbers, times and data for people. Templates use its functions as filters."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Final

from msgspec import json

from duly.client.serialization.codec import to_json
from duly.model.rows import State
from duly.model.wording import UNITS, counted, relative

_LONGEST_DATA: Final = 50_000


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 or value == int(value) else f"{value:.2g}"


def percentage(share: float) -> str:
    """Formats a share from 0 to 1. Only none gives "0%", and only all gives "100%"."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99%" if 0.99 < share < 1 else f"{number(round(100 * share, 1))}%"


def compact(value: float) -> str:
    """Formats a number in three digits, as in "12.3k"."""
    for suffix, size in (("M", 1e6), ("k", 1e3)):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return number(value)


def duration(length: float | timedelta | None) -> str:
    """Formats a length of time in its two largest units, as in "2 h 5 min"."""
    if length is None:
        return "\N{EN DASH}"
    seconds = max(0.0, length.total_seconds() if isinstance(length, timedelta) else length)
    if seconds < 0.9995:
        return f"{number(round(seconds * 1000, 1))} ms" if seconds else "0 s"
    if seconds < 10:
        return f"{seconds:.2g} s"
    rest = round(seconds)
    parts: list[str] = []
    for unit, size in UNITS:
        amount, rest = divmod(rest, size)
        if amount or parts:
            parts.append(f"{amount} {unit}" if amount else "")
    return " ".join(parts[:2]).strip()


def instant(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def data(value: object) -> str:
    """Formats a value as indented JSON, truncated if it is very long."""
    text = json.format(to_json(value), indent=2).decode()
    if len(text) > _LONGEST_DATA:
        return f"{text[:_LONGEST_DATA]}\n\N{HORIZONTAL ELLIPSIS} and {len(text) - _LONGEST_DATA:,} more characters"
    return text


def backlog(counts: Mapping[State, int], oldest_ready: timedelta | None) -> str:
    """Describes the waiting jobs among these counts, as in "3 ready, oldest 5 s; 12 held"."""
    ready = f"{counts['ready']:,} ready{'' if oldest_ready is None else f', oldest {duration(oldest_ready)}'}"
    parts = [text for jobs, text in ((counts["ready"], ready), (counts["held"], f"{counts['held']:,} held")) if jobs]
    return "; ".join(parts) or "no backlog"


FILTERS: Final = {
    each.__name__: each for each in (number, percentage, compact, counted, duration, relative, instant, data, backlog)
}
