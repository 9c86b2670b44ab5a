"""The types that all of a transfer's steps share: its items, its progress, its result and its error."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeAlias

from msgspec import Struct

from duly.model.errors import DulyError
from duly.model.writes import Add, Insert, Post, Put

Item: TypeAlias = Insert | Put | Add | Post
"""One thing that moves, as the write that stores it."""

Progress: TypeAlias = Callable[[str, int | None], AbstractContextManager[Callable[[int], object]]]
"""Given a stage's name and its number of jobs, a context that gives a function to call with the number just done."""


class TransferError(DulyError):
    """An export, an import or a move cannot go on. Nothing is lost, and the message says what to do."""


class Moved(Struct):
    """How much was exported, imported or moved.

    `already` means that this file had been imported before, so nothing was done. `left` counts the jobs that reached
    the source in the last moments of a move, and are still there.
    """

    jobs: int = 0
    records: int = 0
    messages: int = 0
    already: bool = False
    left: int = 0

    @property
    def items(self) -> int:
        return self.jobs + self.records + self.messages

    def count(self, items: list[Item]) -> int:
        """Count these items, and return how many are jobs."""
        kinds = list(map(type, items))
        jobs, messages = kinds.count(Insert), kinds.count(Post)
        self.jobs += jobs
        self.messages += messages
        self.records += len(items) - jobs - messages
        return jobs


def silently(stage: str, total: int | None) -> AbstractContextManager[Callable[[int], object]]:
    """A `Progress` that shows nothing."""
    return nullcontext(lambda done: None)
