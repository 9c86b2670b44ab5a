"""This module lets a store refuse new jobs that its server would lose in a crash."""

from collections.abc import Sequence

from duly.model.errors import StoreError
from duly.model.writes import Change, Insert, writes_of


class NotDurable(StoreError):
    """The exchange asked for durability, which the store lacks. Nothing was written."""


def inserts_jobs(changes: Sequence[Change]) -> bool:
    if {Insert, tuple}.isdisjoint(map(type, changes)):  # a batch of plain outcomes needs no closer look
        return False
    return any(type(write) is Insert for change in changes for write in writes_of(change))
