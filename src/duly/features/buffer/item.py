"""`Item`, the wrapper in which a buffer hands on what was added to it."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec import Struct

if TYPE_CHECKING:
    import typing_extensions

    Data = typing_extensions.TypeVar("Data", default=Any)  # so that a bare `Item` passes a strict check
else:
    Data = TypeVar("Data")


class Item(Struct, Generic[Data], frozen=True, gc=False):
    """One thing that was added to a buffer. Its `id` never changes.

    `time` is when it was added, and `retries` is how many sends of it have failed.
    """

    id: str
    data: Data
    time: datetime
    retries: int = 0

    def __repr__(self) -> str:
        return f"<duly.Item {self.id}>"
