"""This module turns reads into ranges of an index, as parameters for the statements of SQLite and PostgreSQL."""

import re
from typing import Any, Final

from msgspec.structs import asdict

from duly.model.reads import LANE_END, LANE_START, Places, RecordsByPrefix, Search, SearchState, SearchTag

UNSTORABLE: Final = re.compile("[\0\ud800-\udfff]")
"""A character that SQL cannot hold as text. Nothing that is stored has one in its name."""

_LAST_CHARACTER: Final = "\U0010ffff"
_PAST_EVERY_NAME: Final = _LAST_CHARACTER * 376  # a name has at most 1,500 bytes
_JUST_AFTER: Final = "\x01"  # names hold no control characters


def name_range(read: Places | RecordsByPrefix) -> dict[str, Any]:
    """Return the names that a read covers: at most `most`, from `start` up to, but not including, `stop`."""
    start, stop = read.prefix, _PAST_EVERY_NAME
    if stem := read.prefix.rstrip(_LAST_CHARACTER):
        stop = stem[:-1] + ("\ue000" if stem[-1] == "\ud7ff" else chr(ord(stem[-1]) + 1))
    if isinstance(read, RecordsByPrefix) and read.reverse:
        stop = min(storable_part(read.after) or stop, stop)
    elif read.after is not None:
        start = max(start, storable_part(read.after) + _JUST_AFTER)
    return {"start": start, "stop": stop, "most": read.limit}


def search_range(read: Search) -> dict[str, Any]:
    """Return a search's filter and limits, which index to `walk`, and the point in it past which to start."""
    if isinstance(read, SearchTag):
        walk, start = str(read.tag), (read.value, 0, read.after)
    elif isinstance(read, SearchState):
        walk, start = "state", read.after or ("", *LANE_START)
    elif read.reverse:
        walk, start = "lane_back", (read.place, *(read.after or LANE_END))
    else:
        walk, start = "lane", (read.place, *(read.after or LANE_START))
    point = dict(zip(("place", "position", "id"), start, strict=True))
    return {
        "walk": walk,
        "state": read.state,
        "most": read.limit,
        "budget": read.budget,
        **asdict(read.filter),
        **point,
    }


def storable_part(cursor: str) -> str:
    return UNSTORABLE.split(cursor, maxsplit=1)[0]
