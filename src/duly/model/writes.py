"""What a change is made of. Each write carries its own guard."""

from typing import Final, TypeAlias

from msgspec import Struct

from duly.model.clock import NEVER, NOW, When
from duly.model.rows import Record, Row, State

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
    """Rewrite a job; `body` only if it is given. Guard: it still has the stamp of `job`, the row as last seen."""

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
    """Add to a record's counter. `expires` counts only if this creates the record. Guard: the sum is at most `cap`."""

    key: str
    amount: int
    cap: int | None = None
    expires: When = NEVER


class Delete(Struct, gc=False):
    """Delete a record, if there is one. Guard: as for `Put`."""

    key: str
    expect: int = ANY


class Check(Struct, gc=False):
    """Write nothing. Guard: as for `Put`."""

    key: str
    expect: int


class Post(Struct, gc=False):
    """Leave a message for the keeper whose record is `key`. A key always goes with the same kind.

    If it `joins`, its body is one line, and a worker may send many such as one message of many lines.
    Unless it `wakes`, it is not announced, and a worker that is idle finds it at its next heartbeat.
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
    """Why a change did not apply: the index in it of the first write whose guard failed, and what that found.

    A job that is found comes without its body. `busy` means that another transaction has kept a job or a record of the
    change locked: no guard was judged, and the change can be sent again.
    """

    write: int = 0
    job: Row | None = None
    record: Record | None = None
    busy: bool = False


def writes_of(change: Change) -> tuple[Write, ...]:
    return change if isinstance(change, tuple) else (change,)
