"""Stores and restores time zones. JSON holds a time's offset in whole minutes, and a hint holds the rest."""

from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from typing import Any, Final, TypeVar

from msgspec import ValidationError

from duly.client.checks import kind_of
from duly.client.serialization.errors import Unstorable
from duly.client.serialization.hints import NO_HINT, Hint

T = TypeVar("T", datetime, time)

_MINUTE: Final = timedelta(minutes=1)


def zone_hint(moment: datetime | time) -> Hint:
    """Return the hint for a time's zone. Raises `Unstorable` if the zone's offset varies and it has no IANA key."""
    zone, fold = moment.tzinfo, moment.fold
    if zone is None or zone is UTC:
        return Hint(fold=fold) if fold else NO_HINT
    if key := _key_of(zone):
        return Hint(zone=key, fold=fold)
    offset = moment.utcoffset()
    if offset is None or (zone.utcoffset(None) is None and not _is_local(zone)):
        raise Unstorable(f"has {kind_of(zone)} as its zone, which has no IANA key. Use zoneinfo.ZoneInfo(key)")
    name = zone.tzname(None) if isinstance(zone, timezone) and str(zone) != str(timezone(offset)) else ""
    if name or offset % _MINUTE:
        return Hint(offset=offset.total_seconds(), offset_name=name or "", fold=fold)
    return Hint(fold=fold) if fold else NO_HINT


def in_zone(moment: T, hint: Hint) -> T:
    """Put a time that was read from JSON into the zone that its hint names."""
    if hint.offset is not None:
        offset = timedelta(seconds=hint.offset)
        fixed = timezone(offset, hint.offset_name) if hint.offset_name else timezone(offset)
        return moment.replace(tzinfo=fixed, fold=hint.fold)
    if not hint.zone:
        return moment.replace(fold=hint.fold)
    from zoneinfo import ZoneInfo  # it takes milliseconds to load

    try:
        zone = ZoneInfo(hint.zone)
    except (KeyError, ValueError, OSError):
        raise ValidationError("Its time zone is not known on this machine. Install or upgrade tzdata") from None
    local = moment.replace(tzinfo=zone, fold=hint.fold)
    if isinstance(moment, datetime):
        offsets: Any = moment.utcoffset(), local.utcoffset()
        if offsets[0] is not None and abs(offsets[0] - offsets[1]) >= _MINUTE:
            return moment.astimezone(zone)  # this machine has other rules for the zone, and the instant counts
    return local


def _key_of(zone: tzinfo) -> str | None:
    if key := getattr(zone, "key", None):
        return str(key)
    if zone.utcoffset(None) is not None:
        return None
    named = getattr(zone, "zone", None) or getattr(zone, "_filename", "")  # pytz's, and dateutil's
    key = str(named).rpartition("zoneinfo/")[2]
    return None if key.startswith("/") else key


def _is_local(zone: tzinfo) -> bool:
    """Whether this is dateutil's local zone, which boto3 returns. Only its offset means the same on another machine."""
    return type(zone).__name__ == "tzlocal" or getattr(zone, "_filename", "") == "/etc/localtime"
