"""A few items of a job's stream, as `duly show` and the dashboard give them."""

from typing import Final

from msgspec import Struct

from duly.client.serialization.codec import masked_json
from duly.features.streams import chunks
from duly.model.notes import Notes
from duly.runtime.procedures import Procedure, read

ITEMS: Final = 20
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
    for chunk in map(chunks.decode, (yield from read(chunks.last_chunks(id, ITEMS)))):
        shown[:0] = _shown(chunk, list(chunk.numbered())[len(shown) - ITEMS :])
        if len(shown) == ITEMS:
            break
    return shown


def items_from(id: str, first: int) -> Procedure[list[ShownItem]]:
    """Return as many items as `tail` does, starting with the one that has the number `first`."""
    shown: list[ShownItem] = []
    for chunk in map(chunks.decode, (yield from read(chunks.chunks_after(id, first - 1, ITEMS)))):
        shown += _shown(chunk, [each for each in chunk.numbered() if first <= each[0] < first + ITEMS])
    return shown


def _shown(chunk: chunks.Chunk, items: list[tuple[int, bytes]]) -> list[ShownItem]:
    return [ShownItem(number, chunk.attempt, chunk.follows_restart(number), _excerpt(item)) for number, item in items]


def _excerpt(item: bytes) -> str:
    text = bytes(masked_json(item))
    return text.decode() if len(text) <= _EXCERPT else text[:_EXCERPT].decode(errors="ignore") + "…"
