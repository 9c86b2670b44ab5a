"""This module packs an exchange's reads as JSON for `routines/6_reads.sql`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Final

import msgspec

from duly.model.reads import (
    LANE_END,
    LANE_START,
    Counts,
    JobsById,
    JobsInLane,
    LineSizes,
    Messages,
    Places,
    Read,
    RecordsByKey,
    RecordsByPrefix,
    Search,
    SearchLane,
    SearchState,
    SearchTag,
)

_LAST_CHARACTER: Final = "\U0010ffff"
_PAST_EVERY_NAME: Final = _LAST_CHARACTER * 376  # a name has at most 1,500 bytes
_UNSTORABLE: Final = re.compile("[\0\ud800-\udfff]")


def pack_reads(reads: Sequence[Read]) -> str:
    """Return the reads grouped by kind, so that one query answers each kind. `part` is the index of a read."""
    asked: defaultdict[str, list[Any]] = defaultdict(list)
    for part, read in enumerate(reads):
        match read:
            case JobsInLane(state, place, most, after, bodies, notes) if _storable([place]):
                pos, id = after or LANE_START
                lane = {"state": state, "place": place, "pos": pos, "id": _cursor(id), "bodies": bodies, "notes": notes}
                asked["in_lane"].append({"part": part, "most": most, **lane})
            case JobsById(ids, bodies, watch, notes):
                ids = _storable(ids)
                asked["by_id"].append({"part": part, "ids": ids, "bodies": bodies, "notes": notes})
                if watch:
                    asked["watch"] += ids
            case Places(state, prefix, most, place) if _storable([prefix]):
                asked["places"].append({"part": part, "most": most, "state": state, **_span(prefix, place)})
            case RecordsByKey(keys, values):
                asked["by_key"].append({"part": part, "keys": _storable(keys), "values": values})
            case RecordsByPrefix(prefix, most, key, reverse=True) if _storable([prefix]):
                span = _span(prefix, None)
                span["stop"] = min(_cursor(key) or span["stop"], span["stop"])
                asked["by_prefix_back"].append({"part": part, "most": most, **span})
            case RecordsByPrefix(prefix, most, key) if _storable([prefix]):
                asked["by_prefix"].append({"part": part, "most": most, **_span(prefix, key)})
            case Counts(queues, last):
                queues = queues and _storable(queues)
                asked["counts"].append({"part": part, "queues": queues, "after": last or ("", "", "")})
            case SearchLane() | SearchState() | SearchTag():
                asked["search"].append({"part": part, **_search(read)})
            case LineSizes(lines, most):
                asked["sizes"].append({"part": part, "most": most, "lines": lines})
            case Messages(most, past):
                key, due, number = past or ("", 0, 0)
                asked["messages"].append({"part": part, "most": most, "key": key, "due": due, "id": number})
    return msgspec.json.encode(asked).decode()


def _search(read: Search) -> dict[str, Any]:
    common = {"state": read.state, "most": read.limit, "budget": read.budget, **msgspec.structs.asdict(read.filter)}
    if isinstance(read, SearchTag):
        return {**common, "walk": read.tag, "place": read.value, "id": read.after}
    if isinstance(read, SearchState):
        walk, start = "state", read.after or ("", *LANE_START)
    elif read.reverse:
        walk, start = "lane back", (read.place, *(read.after or LANE_END))
    else:
        walk, start = "lane", (read.place, *(read.after or LANE_START))
    return {**common, "walk": walk, **dict(zip(("place", "pos", "id"), start, strict=True))}


def _storable(names: list[str]) -> list[str]:
    """Drop the names that PostgreSQL cannot hold as text. Nothing that is stored has such a name."""
    if _UNSTORABLE.search("".join(names)):
        return [name for name in names if not _UNSTORABLE.search(name)]
    return names


def _cursor(after: str) -> str:
    return _UNSTORABLE.split(after, maxsplit=1)[0]


def _span(prefix: str, after: str | None) -> dict[str, str]:
    """Return the range of names with this prefix, past `after`: from `start` up to, but not including, `stop`."""
    start = prefix if after is None else max(prefix, _cursor(after) + "\x01")
    if stem := prefix.rstrip(_LAST_CHARACTER):
        return {"start": start, "stop": stem[:-1] + ("\ue000" if stem[-1] == "\ud7ff" else chr(ord(stem[-1]) + 1))}
    return {"start": start, "stop": _PAST_EVERY_NAME}
