"""This module defines the writes that make up a change. Each has a guard: a condition that the store checks first."""

from typing import Final, TypeAlias

from msgspec import Struct

from duly.model.clock import NEVER, NOW, When
from duly.model.rows import Record, Row, State

# What a write to a record may expect in place of a stamp.
ANY: Final = -1
ABSENT: Final = 0

ARRIVAL: Final = -(2**63) + 1
"""A rank that the store replaces with a small positive number, higher than any that it gave out before."""


class Insert(Struct, gc=False):
    """Store a new job, in any state but running. Guard: no job has this id, finished or not."""

    id: str
    queue: str
    task: str
    state: State
    place: str
    rank: int
    due: When
    body: bytes
    notes: bytes = b""
    label: str = ""
    tenant: str = ""


class Move(Struct, gc=False):
    """Rewrite a job, and its body if one is given. Guard: it still has the stamp of `job`, the row as last seen."""

    job: Row
    state: State
    place: str
    rank: int
    due: When
    notes: bytes
    body: bytes | None = None


class Remove(Struct, gc=False):
    """Delete a job. Guard: as for `Move`."""

    job: Row


class Put(Struct, gc=False):
    """Set a record's value and expiry, and zero its counter. Guard: `expect` is its stamp, ABSENT or ANY."""

    key: str
    value: bytes
    expect: int = ANY
    expires: When = NEVER


class Add(Struct, gc=False):
    """Add to a record's counter. `expires` applies only if this creates the record. Guard: the sum is at most `cap`."""

    key: str
    amount: int
    cap: int | None = None
    expires: When = NEVER


class Delete(Struct, gc=False):
    """Delete a record, if there is one. Guard: as for `Put`."""

    key: str
    expect: int = ANY


class Check(Struct, gc=False):
    """Write nothing, but make the change depend on a record. Guard: as for `Put`."""

    key: str
    expect: int


class Post(Struct, gc=False):
    """Leave a message for the keeper whose record is `key`. A key must always be used with the same kind.

    `kind` selects the function in `hooks.keepers` that gets the message. Each `key` has its own state and inbox. Keys
    share one space with all other records, so give them a prefix. `due=after(seconds)` delays the message.

    If it `coalesces`, its body has no line feed, and a sender may join many such bodies into one message. If `wakes` is
    false, no notification is sent, and an idle worker finds the message at its next heartbeat.
    """

    kind: str
    key: str
    body: bytes
    due: When = NOW
    coalesces: bool = False
    wakes: bool = True


class Ack(Struct, gc=False):
    """Delete these messages of a claimed keeper, and end the claim. Guard it with a `Put` or `Delete` of its record."""

    kind: str
    key: str
    messages: list[int]


Write: TypeAlias = Insert | Move | Remove | Put | Add | Delete | Check | Post | Ack

Change: TypeAlias = Write | tuple[Write, ...]
"""One write, or several that apply whole or not at all."""


class Refusal(Struct, gc=False):
    """The reason why a change was not applied.

    `write` is the index in the change of the first write whose guard failed. `job` (without its body) or `record` is
    what the guard found. `busy` means that another transaction kept a job or a record of the change locked: no guard
    was checked, and the change can be sent again.
    """

    write: int = 0
    job: Row | None = None
    record: Record | None = None
    busy: bool = False


def writes_of(change: Change) -> tuple[Write, ...]:
    return change if isinstance(change, tuple) else (change,)
