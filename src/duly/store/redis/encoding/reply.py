"""This module turns the Lua script's answer into a `Reply`."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from struct import Struct
from typing import Any, Final, cast

from duly.model.reads import (
    ClaimedKeepers,
    Counts,
    JobsById,
    JobsInLane,
    LineSizes,
    Messages,
    Places,
    Read,
    Scan,
    ScannedJobs,
    Search,
)
from duly.model.rows import ORDERED_BY_DUE, AddressedMessage, Count, Inbox, Message, Record, Row, SearchHit, State
from duly.model.writes import Refusal
from duly.store.contract import Exchange, Reply
from duly.store.redis.layout import RANK_BIAS, RECORD_NUMBERS, ROW_NUMBERS, SEPARATOR

_HIT: Final = Struct(">??IqQ")  # fits, is last, size of notes, due, rank; then come id " " lane "\0"


def decode_reply(exchange: Exchange, answer: Any) -> Reply:
    """Decode the script's answer. If there is nothing else to report, the answer is just the time."""
    if type(answer) is int:
        return Reply(answer)
    now, next_due, pruned, refusals, claimed, inboxes, answers, promoted = answer
    reply = Reply(now, next_due=next_due, pruned=pruned)
    # A change may have several refusals. One that is past the budget comes without what it found, and wins.
    for change, position, *found in sorted(refusals, key=lambda refusal: (len(refusal), refusal[1])):
        if change not in reply.refusals:
            reply.refusals[change] = _refusal(position, *found) if found else Refusal(busy=True)
    if claimed:
        ids, rows, bodies, *left_out = claimed
        reply.jobs = _rows(ids.decode().split(), rows, bodies)
        if left_out:
            reply.jobs_left_out = left_out[0].decode().split()
    if promoted:
        reply.promoted = [queue.decode() for queue in promoted]
    if inboxes:
        reply.keepers = [_inbox(*inbox) for inbox in inboxes]
    if answers:
        each, reply.cut = answers
        reply.reads = [*map(_read, exchange.reads, each), *([] for _ in exchange.reads[len(each) :])]
    return reply


def _rows(ids: Iterable[str], rows: Iterable[bytes | None], bodies: Iterable[bytes | None]) -> list[Row]:
    jobs = []
    unpack_numbers, notes_at = ROW_NUMBERS.unpack_from, ROW_NUMBERS.size
    head = b"\0" * 9  # no row starts like this
    head_size = 0
    for id, row, body in zip(ids, rows, bodies, strict=False):
        if row is None:
            continue
        # Neighbours mostly have the same stamp and names, which are then read once.
        if not row.startswith(head):
            stamp = int.from_bytes(row[:8])
            head_size = row.index(0, row.index(0, row.index(0, 8) + 1) + 1) + 1
            head = row[:head_size]
            state, place, queue, task, label, tenant = _names(head[8:])
        due, rank = unpack_numbers(row, head_size)
        notes = row[head_size + notes_at :]
        jobs.append(Row(id, queue, task, state, place, rank - RANK_BIAS, due, stamp, label, tenant, notes, body))
    return jobs


@lru_cache(maxsize=1024)
def _names(names: bytes) -> tuple[State, str, str, str, str, str]:
    lane, group, tags, _ = names.decode().split("\0")
    state, _, place = lane.partition(":")
    queue, _, task = group.partition(SEPARATOR)
    label, _, tenant = tags.partition(SEPARATOR)
    return cast(State, state), place, queue, task, label, tenant


def _record(key: str, record: bytes) -> Record:
    stamp, expires, count = RECORD_NUMBERS.unpack_from(record)
    return Record(key, stamp, expires, count, record[RECORD_NUMBERS.size :])


def _refusal(position: int, name: bytes, row: bytes | None, record: bytes | None) -> Refusal:
    if row is not None:
        return Refusal(position, job=_rows([name.decode()], [row], [None])[0])
    return Refusal(position, record=None if record is None else _record(name.decode(), record))


def _inbox(kind: bytes, key: bytes, record: bytes, scored: Sequence[Any], bodies: Sequence[bytes]) -> Inbox:
    """Decode a claimed keeper. `scored` has each message's id and due time; those past the budget have no body."""
    messages = [Message(int.from_bytes(scored[2 * i]), scored[2 * i + 1], body) for i, body in enumerate(bodies)]
    return Inbox(kind.decode(), _record(key.decode(), record), messages)


def _read(read: Read, found: Any) -> list[Any]:
    match read:
        case JobsInLane() | JobsById():
            ids, rows, bodies = found
            return _rows(ids.decode().split(), rows, bodies or repeat(None))
        case Places():
            return [lane.decode().partition(":")[2] for lane in found]
        case Counts():
            return [_count(field.decode(), int(jobs)) for field, jobs in zip(*found, strict=True)]
        case _ if isinstance(read, Search):
            return _hits(found)
        case Scan(search):
            return [_scanned_jobs(search.state in ORDERED_BY_DUE, *found)]
        case LineSizes():
            return list(found)
        case ClaimedKeepers():
            return [(kind.decode(), key.decode()) for kind, key in found]
        case Messages():
            return [_addressed_message(*message) for message in found]
        case _:
            return [_record(key.decode(), record) for key, record in found]


def _hits(packed: bytes) -> list[SearchHit]:
    hits, start = [], 0
    while start < len(packed):
        fits, last, size, due, rank = _HIT.unpack_from(packed, start)
        end = packed.index(0, start + _HIT.size)
        id, _, lane = packed[start + _HIT.size : end].decode().partition(" ")
        state, _, place = lane.partition(":")
        position = due if state in ORDERED_BY_DUE else rank - RANK_BIAS
        hits.append(SearchHit(cast(State, state), place, position, id, size, fits, last))
        start = end + 1
    return hits


def _scanned_jobs(by_due: bool, ids: bytes, rows: list[bytes], bodies: list[bytes], last: bytes) -> ScannedJobs:
    jobs = _rows(listed := ids.decode().split(), rows, repeat(None))
    blobs = [b""] * (2 * len(jobs))
    blobs[::2], blobs[1::2] = [job.notes for job in jobs], bodies
    return ScannedJobs(
        listed,
        places=[job.place for job in jobs],
        positions=[job.due if by_due else job.rank for job in jobs],
        labels=[job.label for job in jobs],
        sizes=list(map(len, blobs)),
        data=b"".join(blobs),
        last=next(iter(_hits(last)), None),
    )


def _addressed_message(kind: bytes, key: bytes, id: bytes, due: int, body: bytes) -> AddressedMessage:
    return AddressedMessage(kind.decode(), key.decode(), int.from_bytes(id), due, body)


def _count(field: str, jobs: int) -> Count:
    queue, task, state = field.split(SEPARATOR)
    return Count(queue, task, cast(State, state), jobs)
