"""This module answers searches, with the statements in `searches.sql`."""

from typing import Final

from msgspec.json import Decoder
from msgspec.structs import asdict

from duly.model.reads import LANE_END, LANE_START, Search, SearchLane, SearchState
from duly.model.rows import SearchHit
from duly.store.sqlite.exchange.sql import Sql

_decode: Final = Decoder(list[SearchHit]).decode


def search(sql: Sql, read: Search) -> list[SearchHit]:
    """Return the jobs that match. If the search used up its budget, the job at which it stopped comes last."""
    given = {"state": read.state or "", "limit": read.limit, "budget": read.budget, **asdict(read.filter)}
    if isinstance(read, SearchLane):
        walk = "lane_back" if read.reverse else "lane"
        position, id = read.after or (LANE_END if read.reverse else LANE_START)
        given |= {"place": read.place, "position": position, "id": id}
    elif isinstance(read, SearchState):
        walk = "state"
        given |= zip(("place", "position", "id"), read.after or ("", *LANE_START), strict=True)
    else:
        walk = read.tag
        given |= {"value": read.value, "id": read.after}
    hits = _decode(sql.row(f"spots_of_{walk}", given)[0])
    if read.budget and (len(hits) < read.limit or len(hits) == read.budget):
        for last in _decode(sql.row(f"last_spot_of_{walk}", given)[0]):
            if not hits or hits[-1].id != last.id:
                last.fits = False
                hits.append(last)
            hits[-1].last = True
    return hits
