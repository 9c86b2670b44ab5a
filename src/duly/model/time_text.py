"""This module reads the times that people type into the command line and the dashboard."""

import re
from datetime import UTC, datetime, timedelta
from typing import Final

from duly.model.errors import InvalidOption
from duly.model.wording import UNITS

_SECONDS: Final = dict(UNITS, m=60)


def parse_time(option: str, text: str, now: datetime) -> datetime:
    """Return the time that is written in ISO 8601, in UTC unless it has an offset, or as a span before `now`."""
    text = text.strip()
    if (ago := re.fullmatch(r"([0-9]{1,5}) ?([a-z]+)(?: ago)?", text)) and ago[2] in _SECONDS:
        return now - timedelta(seconds=int(ago[1]) * _SECONDS[ago[2]])
    try:
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))
    except ValueError:
        raise InvalidOption(
            f"{option} must be a time, such as 2030-01-31 09:00 (in UTC) or 2030-01-31T09:00+01:00, "
            "or how long ago, such as 30m, 2h or 7d."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def exact_time(moment: datetime) -> str:
    """Return a time to the millisecond and with its zone, in a form that `parse_time` reads."""
    return f"{moment.astimezone(UTC).replace(tzinfo=None).isoformat(' ', 'milliseconds')} UTC"
