"""The entries of an export file, one to a line, and their conversion to and from the store's writes."""

from datetime import datetime
from typing import Final, Literal, TypeAlias

from msgspec import Struct

from duly.features.transfer.outcome import Item
from duly.model.clock import NEVER
from duly.model.writes import ARRIVAL, Add, Insert, Post, Put

FORMAT: Final = 1


class Binary(Struct, gc=False):
    """Bytes that are not UTF-8, and so cannot be written as a JSON string."""

    base64: bytes


Blob: TypeAlias = str | Binary


class _Entry(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The base of all entries. Each has a "type" key, whose value is its tag."""


class Header(_Entry, tag="duly export"):
    """The first entry of a file."""

    format: int
    at: datetime
    source: str
    jobs: int  # about as many follow


class JobEntry(_Entry, tag="job"):
    """A job that is not running."""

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
    """A record's value, or else its counter."""

    key: str
    value: Blob = ""
    count: int = 0
    expires: int | None = None


class MessageEntry(_Entry, tag="message"):
    """A message for a keeper."""

    kind: str
    key: str
    due: int
    body: Blob = ""


class End(_Entry, tag="end"):
    """The last entry of a file: the number of items, and their checksum."""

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


def item_of(entry: ItemEntry) -> Item:
    if isinstance(entry, JobEntry):
        rank, contents = ARRIVAL if entry.rank is None else entry.rank, (_bytes(entry.body), _bytes(entry.notes))
        where = entry.queue, entry.task, entry.state, entry.place
        return Insert(entry.id, *where, rank, entry.due, *contents, entry.label, entry.tenant)
    if isinstance(entry, MessageEntry):
        return Post(entry.kind, entry.key, _bytes(entry.body), entry.due)
    if entry.count:
        return Add(entry.key, entry.count, expires=entry.expires or NEVER)
    return Put(entry.key, _bytes(entry.value), expires=entry.expires or NEVER)


def _blob(stored: bytes) -> Blob:
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return Binary(stored)


def _bytes(blob: Blob) -> bytes:
    return blob.encode() if isinstance(blob, str) else blob.base64
