"""This module turns an exchange into the Lua script's arguments.

Text and small numbers go in MessagePack. Redis's Lua reads neither its binary type nor 64-bit numbers from that, so the
writes are packed with `struct`.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from struct import Struct
from typing import Any, Final, TypeAlias

from msgspec import Raw, msgpack
from msgspec.structs import astuple

from duly.model.reads import (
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
    SearchLane,
    SearchState,
    SearchTag,
)
from duly.model.rows import FINISHED, ORDERED_BY_DUE, State
from duly.model.writes import ABSENT, Ack, Add, Check, Delete, Insert, Move, Post, Put, Remove
from duly.store.contract import Claim, Exchange
from duly.store.redis.layout import RANK_BIAS, SEPARATOR

JOB_WRITE: Final = Struct(">qIIIqQI??")  # expected stamp, write, change, shape, due, rank, size, has notes, has body
_RECORD_WRITE: Final = Struct(">cIqIqI")  # verb, write, expected stamp or cap, change, expires, size of value
_MESSAGE_WRITE: Final = Struct(">cIqI")  # verb, change, due, size of body or ids
_STAMPS: Final = Struct(">qq")
_NUMBER: Final = Struct(">q")
_NO_CAP: Final = 2**63 - 1
_MAX_LIMIT: Final = 10**8 - 1  # some versions of Redis hand larger round numbers to a command as 1e+8, which it refuses

_Shape: TypeAlias = tuple[State | None, str, State | None, str, str, str, str, str]
"""What many writes share, and so is sent once: the state and place before and after, and the job's four names."""

_encode: Final = msgpack.Encoder().encode


def encode_exchange(exchange: Exchange) -> tuple[tuple[bytes, ...], bool]:
    """Return the script's arguments, and whether the exchange inserts a job."""
    ids: list[str] = []
    keys: list[str] = []
    shapes: dict[_Shape, int] = {}
    job_writes = [_STAMPS.pack(exchange.stamp, exchange.stamp + 1)]
    job_data: list[bytes] = []
    record_writes: list[bytes] = []
    message_writes: list[bytes] = []
    pack_job, pack_record = JOB_WRITE.pack, _RECORD_WRITE.pack
    inserts = False
    shape: _Shape
    last_shape, number = None, 0
    body: bytes | None

    for index, change in enumerate(exchange.changes):
        position = -1
        for write in change if type(change) is tuple else (change,):
            position += 1
            if type(write) is Move:
                job = write.job
                shape = job.state, job.place, write.state, write.place, job.queue, job.task, job.label, job.tenant
                id, expect, due, rank, notes, body = job.id, job.stamp, write.due, write.rank, write.notes, write.body
            elif type(write) is Insert:
                shape = None, "", write.state, write.place, write.queue, write.task, write.label, write.tenant
                id, expect, due, rank, notes, body = write.id, ABSENT, write.due, write.rank, write.notes, write.body
                inserts = True
            elif type(write) is Remove:
                job = write.job
                shape = job.state, job.place, None, "", job.queue, job.task, job.label, job.tenant
                id, expect, due, rank, notes, body = job.id, job.stamp, 0, 0, b"", None
            else:
                if type(write) is Put:
                    keys.append(write.key)
                    head = pack_record(b"P", position, write.expect, index, write.expires, len(write.value))
                    record_writes += head, write.value
                elif type(write) is Post or type(write) is Ack:
                    message_writes += _message_write(write, index)
                else:
                    keys.append(write.key)  # type: ignore[union-attr]
                    record_writes += _record_write(write, index, position)  # type: ignore[arg-type]
                continue
            if shape != last_shape:
                last_shape, number = shape, shapes.setdefault(shape, len(shapes) + 1)
            ids.append(id)
            if notes:
                job_data.append(notes)
            size = 0
            if body is not None:
                size = len(body)
                job_data.append(body)
            rank += RANK_BIAS
            job_writes.append(pack_job(expect, position, index, number, due, rank, size, notes, body is not None))

    header = _encode(
        (
            exchange.sender,
            exchange.sequence,
            exchange.now,
            exchange.prune and _limit(exchange.prune),
            "\n".join(exchange.wake) if exchange.wake else None,
            ids or None,
            keys or None,
            list(map(_describe, shapes)),
            exchange.claim and _claim(exchange.claim),
            list(map(_read, exchange.reads)) if exchange.reads else None,
            exchange.budget,
            "\n".join(exchange.announce) if exchange.announce else None,
        )
    )
    # Without the array's first byte, Lua gets the fields as plain values and need not build a table.
    packed = header[1:], b"".join(job_writes), b"".join(record_writes), b"".join(message_writes)
    return (*packed, *job_data), inserts


@lru_cache(maxsize=1024)
def _describe(shape: _Shape) -> Raw:
    """Return what `write_jobs.lua` needs to know of a shape. The leading 0 is where it counts the shape's jobs."""
    before, old_place, after, place, queue, task, label, tenant = shape
    source, target = f"{before}:{old_place}", f"{after}:{place}"
    group, tags = f"{queue}{SEPARATOR}{task}", f"{label}{SEPARATOR}{tenant}"
    size_at = 9 + len(f"{source}\0{group}\0{tags}\0".encode())  # in the old row, counting from 1 as Lua does
    fields = (
        0,
        before is not None and f"{before}:{group}",
        after is not None and f"{after}:{group}",
        before is not None and source,
        after is not None and target,
        f"{target}\0{group}\0{tags}\0",
        tags != SEPARATOR and tags,
        size_at,
        size_at + (4 if before in ORDERED_BY_DUE else 12),
        after in ORDERED_BY_DUE,
        before is not None and (after is None or after in FINISHED),
        task,
    )
    return Raw(_encode(fields))


def _record_write(write: Add | Delete | Check, change: int, position: int) -> tuple[bytes, ...]:
    if isinstance(write, Add):
        cap = _NO_CAP if write.cap is None else write.cap
        verb, guard, expires, value = b"A", cap, write.expires, _NUMBER.pack(write.amount)
    else:
        verb, guard, expires, value = b"D" if isinstance(write, Delete) else b"C", write.expect, 0, b""
    return _RECORD_WRITE.pack(verb, position, guard, change, expires, len(value)), value


def _message_write(write: Post | Ack, change: int) -> tuple[bytes, ...]:
    if isinstance(write, Post):
        verb, due, data = b"P", write.due, write.body
    else:
        verb, due, data = b"A", 0, b"".join(map(_NUMBER.pack, write.messages))
    return _MESSAGE_WRITE.pack(verb, change, due, len(data)), data, f"{write.kind}\0{write.key}\0".encode()


def _claim(claim: Claim) -> tuple[Any, ...]:
    lanes = [f"{lane.state}:{lane.place}" for lane in claim.lanes]
    unless = [lane.unless for lane in claim.lanes]
    kinds = list(dict.fromkeys(claim.kinds))
    return claim.worker_id, _limit(claim.limit), lanes, unless, kinds, _limit(claim.keepers), claim.keeper_timeout


def _read(read: Read) -> tuple[Any, ...]:
    """Return the name of the function in `reads.lua` that answers a read, and its arguments."""
    match read:
        case JobsInLane():
            cursor = _member(read.state, read.after)
            return "jobs_in_lane", f"{read.state}:{read.place}", _limit(read.limit), read.bodies, read.notes, *cursor
        case JobsById():
            return "jobs_by_id", _possible_ids(read.ids), read.bodies, read.notes, read.watch
        case Places():
            return "places", *_range(f"{read.state}:", read.prefix, read.after, read.limit)
        case RecordsByKey():
            return "records_by_key", list(dict.fromkeys(read.keys)), read.values
        case RecordsByPrefix(prefix, limit, after, reverse=True):
            is_inside = after and after[: len(prefix)] <= prefix
            return "records_by_prefix_back", bool(is_inside) and after, prefix, _limit(limit)
        case RecordsByPrefix():
            return "records_by_prefix", *_range("", read.prefix, read.after, read.limit)
        case Counts():
            return "counts", *_count_ranges(read)
        case SearchLane() | SearchState() | SearchTag():
            return "search", *_search(read), *_walk(read)
        case Scan(search, most_bytes):
            return "scan", _limit(most_bytes), *_search(search), *_walk(search)
        case LineSizes():
            return "line_sizes", read.lines, _limit(read.most)
        case ClaimedKeepers():
            return "claimed_keepers", read.worker_id
        case Messages():
            key, due, id = read.after or ("", 0, 0)
            return "messages", _limit(read.limit), key, float(due), float(id)


def _count_ranges(read: Counts) -> tuple[list[str], list[str]]:
    """Return the prefix of each range of keys for `counts.lua`, and where to start in it."""
    after = SEPARATOR.join(read.after) if read.after else None
    if read.queues is None:
        return [""], [f"({after}" if after else "[ "]  # the totals sort before every name
    prefixes = [queue + SEPARATOR for queue in sorted(set(read.queues))]
    return prefixes, [_range("", prefix, after, 0)[0] for prefix in prefixes]


def _member(state: State, cursor: tuple[int, str] | None) -> tuple[Any, ...]:
    """Return a cursor in a lane as Lua needs it: its order as two 32-bit halves, and the id."""
    if cursor is None:
        return ()
    order, id = cursor
    return *divmod(max(order, 0) if state in ORDERED_BY_DUE else order + RANK_BIAS, 2**32), id


def _search(read: Search) -> tuple[str, int, int]:
    """Return a search's limits, and its filter as a Lua pattern for the names at the head of a row."""
    names = [re.sub(r"[][^$()%.*+?-]", r"%\g<0>", name) for name in astuple(read.filter)]
    queue, task, label, tenant = (name or f"[^%z{SEPARATOR}]*" for name in names)
    pattern = f"^{read.state or ''}%Z*%z{queue}{SEPARATOR}{task}%z{label}{SEPARATOR}{tenant}%z"
    return pattern, _limit(read.limit), _limit(read.budget)


def _walk(read: Search) -> tuple[Any, ...]:
    """Return the name of the walk in `searches.lua` that goes through a search's index, and its arguments."""
    match read:
        case SearchLane(state, place):
            return "lane", f"{state}:{place}", read.reverse, *_member(state, read.after)
        case SearchState(state, after=past):
            lane = f"{state}:{past[0] if past else ''}"
            return "state", f"{state}:", lane, *_member(state, past[1:] if past else None)
        case SearchTag("task", task):
            return "task", task
        case SearchTag(tag, value):
            return "tag", *_range(f"{tag}:{value}{SEPARATOR}", "", read.after, 0)[:2]


def _possible_ids(ids: Iterable[str]) -> list[str]:
    """Drop text that cannot be a job's id. The reply separates ids with spaces, so it could be misread."""
    return [id for id in dict.fromkeys(ids) if id.isascii() and id.isalnum()]


def _range(section: str, prefix: str, after: str | None, limit: int) -> tuple[str, str, int]:
    start = f"[{section}{prefix}" if after is None or after < prefix else f"({section}{after}"
    return start, section + prefix, _limit(limit)


def _limit(limit: int) -> int:
    return max(0, min(limit, _MAX_LIMIT))
