"""This module unpacks the rows that the SQL function `exchange` returns.

Every row has a job's columns, and then `part`, `change` and `write`. A row that is not a job puts its values in the
job's columns of the right types.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import repeat
from operator import attrgetter
from typing import Any, Final, get_args

from msgspec import Struct

from duly.model.clock import NEVER
from duly.model.reads import (
    ClaimedKeepers,
    Counts,
    LineSizes,
    Messages,
    Places,
    RecordsByKey,
    RecordsByPrefix,
    Scan,
    ScannedJobs,
    Search,
)
from duly.model.rows import AddressedMessage, Count, Inbox, Message, Record, Row, SearchHit
from duly.model.writes import Refusal
from duly.store.contract import Exchange, Reply

# The values of `part`, which says what a row is. From 0 up, the row answers the read with that index.
_CLAIMED: Final = -1
_SUMMARY: Final = -2
_KEEPER: Final = -3
_MESSAGE: Final = -4
_ENDED: Final = -5
_BUSY: Final = -6
_REFUSED_BY_JOB: Final = -7
_REFUSED_BY_RECORD: Final = -8
_LANES: Final = -9
_CLAIMED_BEFORE: Final = -10
_CUT: Final = -11
_LEFT_OUT: Final = -12

_BYTES_OF_FIGURES: Final = 24  # for each claimed job
_in_order: Final = attrgetter("rank", "id")


class Unpacked(Struct, gc=False):
    """A reply, and what else the connection needs to know.

    `ended` has the ids of watched jobs that ended. `last_ranks` has, by the index of a lane, the rank of the last job
    claimed from it. `search_time` is how many microseconds it took to find the heads of the lanes.
    """

    reply: Reply
    ended: list[str] = []
    last_ranks: dict[int, int] = {}
    search_time: int = 0


def unpack(rows: Iterable[tuple[Any, ...]], exchange: Exchange) -> Unpacked:
    reply = Reply(0, reads=[[] for _ in exchange.reads])
    answer, jobs_remain = Unpacked(reply), False
    claimed: dict[int, list[Row]] = defaultdict(list)  # by the index of their lane
    inboxes: dict[str, Inbox] = {}
    for row in rows:
        id, queue, _, _, _, rank, due, stamp, _, _, _, body, part, change, write = row
        if part == _CLAIMED:
            claimed[change] += _claimed_jobs(row, exchange)
        elif part == _SUMMARY:
            reply.now, reply.pruned = stamp, rank or 0
            reply.next_due = NEVER if due is None else min(due, NEVER)
            if queue:
                reply.promoted = queue.split("\t")
        elif part >= 0:
            reply.reads[part].append(_ITEMS.get(type(exchange.reads[part]), _job)(row))
        elif part == _MESSAGE:
            inboxes[id].messages.append(Message(rank, due, body))
        elif part == _KEEPER:
            inboxes[id] = Inbox(queue, _record(row), [])
        elif part == _LANES:
            jobs_remain, answer.search_time = rank > 0, due
        elif part == _CLAIMED_BEFORE:
            reply.jobs.append(_job(row))
        elif part == _LEFT_OUT:
            reply.jobs_left_out.append(id)
        elif part == _CUT:
            reply.cut = rank
        elif part == _ENDED:
            answer.ended.append(id)
        elif part == _BUSY:
            reply.refusals[change] = Refusal(busy=True)
        elif id is None:
            reply.refusals[change] = Refusal(write)
        elif part == _REFUSED_BY_JOB:
            reply.refusals[change] = Refusal(write, job=_job(row))
        elif part == _REFUSED_BY_RECORD:
            reply.refusals[change] = Refusal(write, record=_record(row))
    for lane, jobs in sorted(claimed.items()):
        jobs.sort(key=_in_order)
        reply.jobs += jobs
        answer.last_ranks[lane] = jobs[-1].rank
    reply.keepers += inboxes.values()
    if jobs_remain:
        reply.next_due = min(reply.next_due, reply.now)
    return answer


def _claimed_jobs(row: tuple[Any, ...], exchange: Exchange) -> Iterable[Row]:
    """Unpack a group of claimed jobs.

    `figures` has their ranks, then their due times, and then pairs of sizes. `blob` has their notes, and then bodies.
    """
    assert exchange.claim is not None
    ids, queue, task, _, _, _, _, _, labels, tenants, figures, blob, *_ = row
    count, end = len(figures) // _BYTES_OF_FIGURES, 0
    numbers = struct.unpack(f">{2 * count}q{2 * count}i", figures)
    ranks, dues, sizes = numbers[:count], numbers[count : 2 * count], numbers[2 * count :]
    notes = [blob[end : (end := end + size)] if size else b"" for size in sizes[::2]]
    bodies = [blob[end : (end := end + size)] for size in sizes[1::2]]
    names = map(repeat, (queue, task, "running", exchange.claim.worker_id))
    tags = labels.split("\t"), tenants.split("\t")
    return map(Row, ids.split("\t"), *names, ranks, dues, repeat(exchange.stamp + 1), *tags, notes, bodies)


def _record(row: tuple[Any, ...]) -> Record:
    return Record(key=row[0], count=row[5], expires=row[6], stamp=row[7], value=row[10])


def _job(row: tuple[Any, ...]) -> Row:
    return Row(*row[:12])


def _hit(row: tuple[Any, ...]) -> SearchHit:
    return SearchHit(row[3], row[4], position=row[5], id=row[0], size=row[6], fits=row[13] == 1, last=row[14] == 1)


def _scanned_jobs(row: tuple[Any, ...]) -> ScannedJobs:
    """Unpack a scan. `figures` has each job's position, and then its two sizes."""
    ids, last_id, last_place, last_state, places, last_position, _, _, labels, _, figures, data, *_ = row
    last = SearchHit(last_state, last_place, last_position, last_id, 0) if last_id else None
    if not ids:
        return ScannedJobs([], [], [], [], [], b"", last)
    sizes = list(struct.unpack(">" + "qii" * (len(figures) // 16), figures))
    positions = sizes[::3]
    del sizes[::3]
    return ScannedJobs(ids.split("\t"), places.split("\t"), positions, labels.split("\t"), sizes, data, last)


# What a row is for each kind of read, if it is not a job.
_ITEMS: Final[dict[type, Callable[[tuple[Any, ...]], object]]] = {
    RecordsByKey: _record,
    RecordsByPrefix: _record,
    Places: lambda row: row[0],
    Counts: lambda row: Count(queue=row[1], task=row[2], state=row[3], jobs=row[5]),
    **dict.fromkeys(get_args(Search), _hit),
    Scan: _scanned_jobs,
    LineSizes: lambda row: row[5],
    ClaimedKeepers: lambda row: (row[1], row[0]),
    Messages: lambda row: AddressedMessage(kind=row[1], key=row[0], id=row[5], due=row[6], body=row[11]),
}
