"""The lines of an export file, and the items that they stand for."""

from collections.abc import Iterable
from datetime import datetime
from typing import Final, Literal, TypeAlias

from msgspec import Struct

from duly.features.transfer.outcome import Item
from duly.model.clock import NEVER
from duly.model.writes import ARRIVAL, Add, Insert, Post, Put

FORMAT: Final = 1


class Binary(Struct, gc=False):
    base64: bytes


Blob: TypeAlias = str | Binary


class _Entry(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    pass


class Header(_Entry, tag="duly export"):
    format: int
    at: datetime
    source: str
    jobs: int  # about as many follow


class JobEntry(_Entry, tag="job"):
    id: str
    queue: str
    task: str
    state: Literal["scheduled", "held", "ready", "done", "dead", "cancelled"]
    place: str
    rank: int | None  # None: behind the jobs before it in its line
    due: int
    body: Blob
    notes: Blob = ""
    label: str = ""
    tenant: str = ""


class RecordEntry(_Entry, tag="record"):
    key: str
    value: Blob = ""
    count: int = 0
    expires: int | None = None


class MessageEntry(_Entry, tag="message"):
    kind: str
    key: str
    due: int
    body: Blob = ""


class End(_Entry, tag="end"):
    items: int
    sha256: str


ItemEntry: TypeAlias = JobEntry | RecordEntry | MessageEntry
AnyEntry: TypeAlias = Header | ItemEntry | End


def entry_of(item: Item) -> ItemEntry:
    if isinstance(item, Insert):
        rank, contents = None if item.rank == ARRIVAL else item.rank, (_blob(item.body), _blob(item.notes))
        assert item.state != "running"
        where = item.queue, item.task, item.state, item.place
        return JobEntry(item.id, *where, rank, item.due, *contents, item.label, item.tenant)
    if isinstance(item, Post):
        return MessageEntry(item.kind, item.key, item.due, _blob(item.body))
    expires = None if item.expires == NEVER else item.expires
    if isinstance(item, Put):
        return RecordEntry(item.key, _blob(item.value), expires=expires)
    return RecordEntry(item.key, count=item.amount, expires=expires)


def items_of(lines: Iterable[ItemEntry]) -> list[Item]:
    items: list[Item] = []
    for line in lines:
        if isinstance(line, JobEntry):
            rank, contents = ARRIVAL if line.rank is None else line.rank, (_bytes(line.body), _bytes(line.notes))
            where = line.queue, line.task, line.state, line.place
            items.append(Insert(line.id, *where, rank, line.due, *contents, line.label, line.tenant))
        elif isinstance(line, MessageEntry):
            items.append(Post(line.kind, line.key, _bytes(line.body), line.due))
        elif line.count:
            items.append(Add(line.key, line.count, expires=line.expires or NEVER))
        else:
            items.append(Put(line.key, _bytes(line.value), expires=line.expires or NEVER))
    return items


def _blob(stored: bytes) -> Blob:
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return Binary(stored)


def _bytes(blob: Blob) -> bytes:
    return blob.encode() if isinstance(blob, str) else blob.base64
