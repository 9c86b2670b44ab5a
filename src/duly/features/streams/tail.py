"""The end of a job's stream, as `duly show` and the dashboard give it."""

from typing import Final

from msgspec import Struct

from duly.client.serialization.codec import masked_json
from duly.features.streams import chunks
from duly.model.notes import Notes
from duly.runtime.procedures import Procedure, read

_ITEMS: Final = 20
_EXCERPT: Final = 500


class ShownItem(Struct, frozen=True):
    """An item of a stream. `text` is its JSON, with secrets masked. A long one is cut, and ends in an ellipsis."""

    number: int
    attempt: int
    restarted: bool
    text: str


def tail(id: str, notes: Notes) -> Procedure[list[ShownItem]]:
    """Return a stream's last items, oldest first. The number of the last is the length of the stream."""
    if chunks.FEATURE not in notes.features or notes.merged_into:
        return []
    shown: list[ShownItem] = []
    for chunk in map(chunks.decode, (yield from read(chunks.last_chunks(id, _ITEMS)))):
        shown[:0] = [
            ShownItem(number, chunk.attempt, chunk.follows_restart(number), _excerpt(item))
            for number, item in list(chunk.numbered())[len(shown) - _ITEMS :]
        ]
        if len(shown) == _ITEMS:
            break
    return shown


def _excerpt(item: bytes) -> str:
    text = bytes(masked_json(item))
    return text.decode() if len(text) <= _EXCERPT else text[:_EXCERPT].decode(errors="ignore") + "…"
