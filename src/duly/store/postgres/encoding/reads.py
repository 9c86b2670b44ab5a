"""This module packs an exchange's reads as JSON for `routines/6_reads.sql`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from duly.model.reads import (
    LANE_START,
    ClaimedKeepers,
    Counts,
    JobsById,
    JobsInLane,
    LineSizes,
    Messages,
    Places,
    Read,
    RecordsByKey,
    RecordsByPrefix,
    Scan,
    Search,
)
from duly.store.ranges import UNSTORABLE, name_range, search_range, storable_part


def pack_reads(reads: Sequence[Read]) -> str:
    """Return the reads grouped by kind, so that one query answers each kind. `part` is the index of a read."""
    asked: defaultdict[str, list[Any]] = defaultdict(list)
    for part, read in enumerate(reads):
        match read:
            case JobsInLane(state, place, most, after, bodies, notes) if _storable([place]):
                pos, id = after or LANE_START
                lane = {"state": state, "place": place, "pos": pos, "id": storable_part(id)}
                asked["in_lane"].append({"part": part, "most": most, "bodies": bodies, "notes": notes, **lane})
            case JobsById(ids, bodies, watch, notes):
                ids = _storable(ids)
                asked["by_id"].append({"part": part, "ids": ids, "bodies": bodies, "notes": notes})
                if watch:
                    asked["watch"] += ids
            case Places(state, prefix) if _storable([prefix]):
                asked["places"].append({"part": part, "state": state, **name_range(read)})
            case RecordsByKey(keys, values):
                asked["by_key"].append({"part": part, "keys": _storable(keys), "values": values})
            case RecordsByPrefix(prefix) if _storable([prefix]):
                asked["by_prefix_back" if read.reverse else "by_prefix"].append({"part": part, **name_range(read)})
            case Counts(queues, last):
                queues = queues and _storable(queues)
                asked["counts"].append({"part": part, "queues": queues, "after": last or ("", "", "")})
            case _ if isinstance(read, Search):
                asked["search"].append({"part": part, **search_range(read)})
            case Scan(search, most_bytes):
                asked["scan"].append({"part": part, "most_bytes": most_bytes, **search_range(search)})
            case LineSizes(lines, most):
                asked["sizes"].append({"part": part, "most": most, "lines": lines})
            case ClaimedKeepers(worker_id):
                asked["claimed"].append({"part": part, "holder": worker_id})
            case Messages(most, past):
                key, due, number = past or ("", 0, 0)
                asked["messages"].append({"part": part, "most": most, "key": key, "due": due, "id": number})
    return msgspec.json.encode(asked).decode()


def _storable(names: list[str]) -> list[str]:
    """Drop the names that PostgreSQL cannot hold as text. Nothing that is stored has such a name."""
    if UNSTORABLE.search("".join(names)):
        return [name for name in names if not UNSTORABLE.search(name)]
    return names
