"""Measures JSON text without parsing it, since parsed JSON can take over twenty times as much memory."""

from collections.abc import Iterator
from itertools import accumulate, compress
from typing import Final

from duly.client.serialization.hints import Text

_CHUNK: Final = 64 * 1024
_NOT_STRUCTURE: Final = bytes(set(range(256)) - set(b'"[]{},'))
_AS_BRACKETS: Final = bytes.maketrans(b"{}", b"[]")
_STEP: Final = {ord("["): 1, ord("]"): -1, ord(","): 0}
_FREE_ITEMS: Final = 50_000
_BYTES_FOR_AN_ITEM: Final = 100


def is_deeper(text: bytes, levels: int) -> bool:
    """Whether the JSON nests more than `levels` deep."""
    # Most JSON has too few opening brackets. On long text, `replace` counts them eight times as fast as `count`.
    if 2 * len(text) - len(text.replace(b"[", b"", levels + 1)) - len(text.replace(b"{", b"", levels + 1)) <= levels:
        return False
    brackets = b"".join(chunk.replace(b",", b"") for chunk in _structure(text))
    for _ in range(levels):
        brackets = brackets.replace(b"[]", b"")  # each pass peels the innermost level
    return bool(brackets)


def most_items(size: int) -> int:
    """Return how many items JSON of `size` bytes may have, and still be parsed in a few times that much memory."""
    return _FREE_ITEMS + size // _BYTES_FOR_AN_ITEM


def is_dense(text: Text) -> bool:
    """Whether the JSON has too many items for its size to be parsed at once."""
    if len(text) <= _FREE_ITEMS:
        return False
    return sum(len(chunk) - chunk.count(b"]") for chunk in _structure(text)) > most_items(len(text))


def count_commas(text: Text, levels: int) -> int:
    """Count the commas that separate items in the outermost `levels` levels."""
    count = depth = 0
    for chunk in _structure(text):
        depths = list(accumulate(map(_STEP.__getitem__, chunk), initial=depth))
        count += bytes(compress(chunk, map(levels.__ge__, depths))).count(b",")
        depth = depths[-1]
    return count


def _structure(text: Text) -> Iterator[bytes]:
    """Yield the brackets and commas outside strings, a chunk at a time, with braces turned into brackets."""
    view, is_escaped, is_in_string = memoryview(text), False, False
    for start in range(0, len(view), _CHUNK):
        chunk = bytes(view[start + is_escaped : start + _CHUNK]).replace(b"\\\\", b"")
        is_escaped = chunk.endswith(b"\\")
        pieces = chunk.replace(b'\\"', b"").translate(_AS_BRACKETS, _NOT_STRUCTURE).split(b'"')
        yield b"".join(pieces[is_in_string::2])
        is_in_string ^= len(pieces) % 2 == 0
