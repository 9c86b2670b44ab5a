"""This module formats counts and spans of time for the command line and the dashboard."""

from datetime import UTC, datetime
from typing import Final

UNITS: Final = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 job" and "2,000 jobs"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    """Return a duration in the largest unit of which it has at least two, as in "90 s" and "3 min"."""
    unit, size = next((each for each in UNITS if seconds >= 2 * each[1]), UNITS[-1])
    return f"{max(seconds, 0) // size:,.0f} {unit}"


def relative(moment: datetime, now: datetime | None = None) -> str:
    """Return a time relative to now, as in "in 3 min" and "2 h ago"."""
    ahead = (moment - (now or datetime.now(UTC))).total_seconds()
    return "just now" if abs(ahead) < 1 else f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"
