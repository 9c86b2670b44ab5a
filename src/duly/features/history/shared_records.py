"""Adds to records that all workers share. So reading costs the same however many workers there are, or have been."""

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
"""Stands for the names that found no room. No queue or task has it."""


class Edit(Struct, frozen=True):
    key: str
    expires: When
    apply: Callable[[bytes], bytes]


def commit(edits: list[Edit]) -> Procedure[None]:
    """An edit that another worker gets in ahead of is made again, on the record that its refusal brings."""
    found = {record.key: record for record in (yield from read(RecordsByKey([edit.key for edit in edits])))}
    pending = [(edit, found.get(edit.key)) for edit in edits]
    while pending:
        refusals = (yield Request([_put(*pair) for pair in pending])).refusals
        pending = [(pending[index][0], refusal.record) for index, refusal in refusals.items()]


def decoded(decoder: "json.Decoder[dict[str, T]]", stored: bytes) -> dict[str, T]:
    """A damaged record counts as empty, so the next write mends it."""
    try:
        return decoder.decode(stored)
    except (DecodeError, UnicodeError):
        return {}


def _put(edit: Edit, record: Record | None) -> Put:
    return Put(edit.key, edit.apply(record.value if record else b""), record.stamp if record else ABSENT, edit.expires)
