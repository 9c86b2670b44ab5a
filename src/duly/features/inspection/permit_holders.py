"""This module finds jobs that hold a gate's permits. No index lists them, so it searches the likely lanes."""

from collections.abc import Callable
from typing import Final

from duly.features.gates.long_running import gates_held
from duly.model.notes import decode_notes
from duly.model.reads import JobsById, Search, SearchFilter, SearchLane, SearchState
from duly.model.rows import Row
from duly.runtime.procedures import Procedure, Request, read

_MOST_HOLDERS: Final = 5
_MOST_PAUSED_QUEUES: Final = 10
_CANDIDATES: Final = 500
_MOST_READ: Final = 2000  # jobs, shared among the searches
_SMALL_NOTES: Final = 16 * 1024


def permit_holders(
    job: Row, like: SearchFilter, is_gate: Callable[[str], bool], paused_queues: list[str]
) -> Procedure[list[str]]:
    """Returns the ids of a few jobs that are `like` a held job and have a permit of its gate, running ones first."""
    paused = [queue for queue in paused_queues if queue != job.queue][:_MOST_PAUSED_QUEUES]
    each = 2 * _CANDIDATES // (len(paused) + 1)
    searches: list[Search] = [
        SearchState("running", like, _CANDIDATES, 4 * _CANDIDATES),
        SearchLane("ready", job.queue, like, _CANDIDATES, 4 * _CANDIDATES),
        *(SearchLane("ready", queue, like, each, 2 * each, reverse=end) for queue in paused for end in (False, True)),
        SearchState("ready", like, _CANDIDATES, _CANDIDATES),
        SearchState("scheduled", like, _CANDIDATES, 4 * _CANDIDATES),
        SearchState("held", like, _CANDIDATES, _CANDIDATES, (job.place, 2**63 - 1, "")),
    ]
    found = (yield Request(reads=searches)).reads
    noted = [[hit.id for hit in hits if hit.fits and 0 < hit.size < _SMALL_NOTES] for hits in found]
    ids = list(dict.fromkeys(id for ids in noted for id in ids[: _MOST_READ // len(noted)]))
    rows = yield from read(JobsById(ids))
    holders = {row.id for row in rows if any(map(is_gate, gates_held(decode_notes(row.notes))))}
    return [id for id in ids if id in holders][:_MOST_HOLDERS]
