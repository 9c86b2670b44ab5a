"""This module makes exchanges smaller after one has failed, since its size may have been the cause."""

import time
from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from duly.model.writes import Change, Check, Insert, Move, Post, Put, writes_of
from duly.store.contract import FULL_BUDGET, Exchange, Reply

_LEAST_BUDGET: Final = 256 * 2**10
_SECONDS_TO_DOUBLE: Final = 5.0
_BYTES_PER_WRITE: Final = 64


class Budget:
    """The bytes that a sender allows an exchange. Each failure quarters them, and they grow back with time.

    Every outage shrinks the budget, because a timeout looks like any other. Small jobs fit even the least budget, so
    that does not slow them down.
    """

    def __init__(self) -> None:
        self.size = FULL_BUDGET
        self._changed_at = 0.0

    def shrink(self) -> None:
        self.size, self._changed_at = max(self.size // 4, _LEAST_BUDGET), time.monotonic()

    def grow_if_due(self) -> None:
        if time.monotonic() >= self._changed_at + _SECONDS_TO_DOUBLE:
            self.size, self._changed_at = min(self.size * 2, FULL_BUDGET), time.monotonic()


def split_changes(changes: Sequence[Change], budget: int) -> list[Sequence[Change]]:
    """Split the changes into consecutive parts, each of which fits the budget or is a single change."""
    parts, start, total = [], 0, 0
    for index, change in enumerate(changes):
        size = sum(map(_size_of, writes_of(change)))
        if total and total + size > budget:
            parts.append(changes[start:index])
            start, total = index, 0
        total += size
    return [*parts, changes[start:]]


def _size_of(write: object) -> int:
    match write:
        case Insert() | Move():
            return _BYTES_PER_WRITE + len(write.notes) + len(write.body or b"")
        case Put(value=data) | Post(body=data):
            return _BYTES_PER_WRITE + len(data)
    return _BYTES_PER_WRITE


def withdrawal_of(exchange: Exchange) -> Exchange:
    """Return a small resend that finds out whether an exchange was applied, and if not, ensures that it never is.

    A store applies only the first copy of an exchange to arrive. This copy writes nothing, and has one change that is
    always refused, at an index that the original lacks. So the refusals tell which copy came first.
    """
    marker = Check(f"withdrawn by {exchange.sender}", expect=exchange.stamp)
    claim = exchange.claim and replace(exchange.claim, limit=0, keepers=0)
    return replace(exchange, changes=[*[()] * len(exchange.changes), marker], claim=claim, prune=0)


def was_withdrawn(exchange: Exchange, reply: Reply) -> bool:
    """Return whether the withdrawal arrived first, so that the exchange was not applied."""
    return len(exchange.changes) in reply.refusals
