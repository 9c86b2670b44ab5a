"""Edits records that all workers share, so that reading costs the same however many workers there have been."""

from collections.abc import Callable
from typing import Final, TypeVar

from msgspec import DecodeError, Struct, json

from duly.model.clock import When
from duly.model.reads import RecordsByKey
from duly.model.rows import Record
from duly.model.writes import ABSENT, Put
from duly.runtime.procedures import Procedure, Request, read

T = TypeVar("T")

PREFIX: Final = "history:"
OTHER: Final = ""
"""The name under which queues and tasks are counted once a record is full. No real one has it."""


class Edit(Struct, frozen=True):
    """A change to one record. `apply` takes the stored value and returns the new one, and may be called again."""

    key: str
    expires: When
    apply: Callable[[bytes], bytes]


def commit(edits: list[Edit]) -> Procedure[None]:
    """Store these edits. One that another worker gets in ahead of is made again, on the record in its refusal."""
    found = {record.key: record for record in (yield from read(RecordsByKey([edit.key for edit in edits])))}
    pending = [(edit, found.get(edit.key)) for edit in edits]
    while puts := [(edit, put) for edit, record in pending if (put := _put(edit, record))]:
        refusals = (yield Request([put for _, put in puts])).refusals
        pending = [(puts[index][0], refusal.record) for index, refusal in refusals.items()]


def decoded(decoder: "json.Decoder[dict[str, T]]", stored: bytes) -> dict[str, T]:
    """Decode a record. A damaged one counts as empty, so the next write mends it."""
    try:
        return decoder.decode(stored)
    except (DecodeError, UnicodeError):
        return {}


def _put(edit: Edit, record: Record | None) -> Put | None:
    """Return the write that makes an edit, or None if the edit changes nothing."""
    stored, stamp = (record.value, record.stamp) if record else (b"", ABSENT)
    value = edit.apply(stored)
    return None if value == stored else Put(edit.key, value, stamp, edit.expires)
