"""Reads a group's state, counts and dead members."""

from datetime import datetime
from sys import maxsize
from typing import Final

from msgspec import Struct

from duly.client.tasks.current_group import GroupState
from duly.features.groups.stored import HEADER, OPEN, TALLY, Header, Tally, dead_prefix, decode_header, decode_tally
from duly.model.clock import to_datetime
from duly.model.errors import DulyError
from duly.model.ids import created_at, is_id
from duly.model.reads import JobsById, Messages, RecordsByKey, RecordsByPrefix
from duly.model.rows import Row
from duly.model.wording import counted
from duly.runtime.procedures import Procedure, Request, read, together

# A read of messages cannot stop at the end of one keeper's, so it starts small.
_FIRST_READ: Final = 2
_GROWTH: Final = 32
_LARGEST_READ: Final = 500
_MOST_READS: Final = 200


class GroupNotFound(DulyError, LookupError):
    """No group has this id: it was never stored, or has outlived `keep`."""


class GroupInfo(Struct, frozen=True):
    """A snapshot of a group.

    `total` counts its members, each of which is `pending`, `done`, `dead` or `cancelled`. `then` and `on_dead` are the
    names of its callbacks' tasks, and `then_job` and `on_dead_job` are the ids of their jobs, once those are enqueued.
    """

    id: str
    state: GroupState
    total: int
    pending: int
    done: int
    dead: int
    cancelled: int
    then: str | None
    then_job: str | None
    on_dead: str | None
    on_dead_job: str | None
    created_at: datetime
    finished_at: datetime | None

    @property
    def summary(self) -> str:
        """The counts as text, such as "12 members, 9 pending, 3 done"."""
        counts = {"pending": self.pending, "done": self.done, "dead": self.dead, "cancelled": self.cancelled}
        return ", ".join([counted(self.total, "member"), *(f"{n:,} {name}" for name, n in counts.items() if n)])


def info_of(id: str, header: Header, tally: Tally, is_open: bool) -> GroupInfo:
    state: GroupState = "open" if is_open else "running"
    if tally.finished:
        state = "cancelled" if tally.is_cancelled else "done"
    elif tally.is_cancelled:
        state = "cancelling"
    return GroupInfo(
        id=id,
        state=state,
        total=tally.total,
        pending=tally.pending,
        done=tally.done,
        dead=tally.dead,
        cancelled=tally.cancelled,
        then=header.then,
        then_job=tally.then_job,
        on_dead=header.on_dead,
        on_dead_job=tally.on_dead_job,
        created_at=to_datetime(created_at(id)),
        finished_at=to_datetime(tally.finished) if tally.finished else None,
    )


def find_group(id: str) -> Procedure[GroupInfo | None]:
    """Return a group's snapshot, or None if there is no such group.

    The messages that its keeper has yet to take are counted too, so the counts are right while no worker is up.
    """
    found = yield from count_group(id, maxsize)
    return found[0] if found else None


def count_group(id: str, most_bytes: int) -> Procedure[tuple[GroupInfo, bool] | None]:
    """Return a group's snapshot after counting about `most_bytes` of messages, and whether those were all."""
    if not is_id(id):
        return None
    key, stored = TALLY + id, None
    tally, after, limit, is_exact = Tally(), (key, 0, 0), _FIRST_READ, False
    for _ in range(_MOST_READS):
        reads = RecordsByKey([HEADER + id, OPEN + id, key]), Messages(limit, after)
        found, messages = (yield Request(reads=reads)).reads
        values = {record.key: record.value for record in found}
        if HEADER + id not in values:
            return None
        if values.get(key, b"") != stored:
            is_first, stored = after == (key, 0, 0), values.get(key, b"")
            tally, after = decode_tally(stored), (key, 0, 0)
            if not is_first:  # the keeper has taken messages that were counted here, so start over
                continue
        own = [message for message in messages if message.key == key]
        tally.take(own)
        size = sum(len(message.body) for message in own)
        is_exact, most_bytes = len(own) < limit, most_bytes - size
        if is_exact or most_bytes <= 0:
            break
        tally.ids, after = b"", own[-1].cursor
        limit = min(limit * _GROWTH, _LARGEST_READ, 1 + most_bytes * limit // (size + 1))
    return info_of(id, decode_header(values[HEADER + id]), tally, OPEN + id in values), is_exact


def require_group(id: str) -> Procedure[GroupInfo]:
    if (info := (yield from find_group(id))) is None:
        raise GroupNotFound(f"there is no group {id}: its transaction has not committed, or it has outlived `keep`.")
    return info


def find_if_finished(id: str) -> Procedure[GroupInfo | None]:
    """Return a group's snapshot if it has finished. Until then this reads no messages, so it is cheap to repeat."""
    values = {record.key: record.value for record in (yield from read(RecordsByKey([HEADER + id, TALLY + id])))}
    is_running = HEADER + id in values and not decode_tally(values.get(TALLY + id, b"")).finished
    return None if is_running else (yield from require_group(id))


def list_groups(limit: int, after: str) -> Procedure[list[GroupInfo]]:
    groups = yield from together(map(find_group, (yield from group_ids(limit, after))))
    return [group for group in groups if group]


def group_ids(limit: int, after: str) -> Procedure[list[str]]:
    """Return the ids of up to `limit` groups that are older than the group `after`, newest first."""
    return _ids_under(HEADER, limit, after)


def group_ids_starting(start: str, limit: int) -> Procedure[list[str]]:
    """Return the ids of up to `limit` groups that begin with these characters."""
    return [start + rest for rest in (yield from _ids_under(HEADER + start, limit, ""))]


def dead_members(group: str, limit: int, after: str) -> Procedure[tuple[list[Row], str | None]]:
    """Return up to `limit` of a group's dead jobs, newest first, and the `after` of the next page if there is one.

    A merge target stands for its members.
    """
    ids = yield from _ids_under(dead_prefix(group), limit + 1, after)
    rows = (yield from read(JobsById(ids[:limit]))) if ids else []
    dead = sorted([row for row in rows if row.state == "dead"], key=lambda row: row.id, reverse=True)
    return dead, ids[limit - 1] if ids[limit:] else None


def _ids_under(prefix: str, limit: int, after: str) -> Procedure[list[str]]:
    records = yield from read(RecordsByPrefix(prefix, limit, after and prefix + after, reverse=True))
    return [record.key.removeprefix(prefix) for record in records]
