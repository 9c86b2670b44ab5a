"""Checks JSON that another program has sent, and respells its numbers so that they fit their annotations.

JSON that is *dense* (see `json_size.py`) would take too much memory to parse at once. It is checked in slices, and
stored as it came.
"""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Final

from msgspec import DecodeError, Raw, ValidationError, json

from duly.client.serialization.errors import mismatch
from duly.client.serialization.hints import Json, Text
from duly.client.serialization.json_size import is_dense
from duly.client.serialization.json_text import Unparsed, split, to_text
from duly.client.serialization.serializers.base import Serializer
from duly.client.serialization.serializers.containers import CollectionSerializer

_SLICE: Final = 16 * 1024
_MOST_TRIES: Final = 500
_FIRST_INDEX: Final = re.compile(r"(?<=`\$\[)\d+")
_check_syntax: Final = json.Decoder(Raw).decode
_FRACTION: Final = re.compile(rb"(?:^|[:,\[])\s*-?\d+[.eE]")  # a string may match too, which only costs time


def unparsed(text: Text) -> Unparsed:
    """Wrap JSON for storing without a parse. Spaces are removed, so that it cannot begin with the mark of hints."""
    return Unparsed(json.format(text, indent=-1))


def checked_json(serializer: Serializer, text: bytes) -> Text:
    """Return the JSON to store, with its numbers spelled as the annotation needs. Raises `Unstorable` on a mismatch.

    Dense JSON is checked only if it is a list. Anything else that is dense is left for the worker to check.
    """
    if not is_dense(text):
        serializer.read_back(fitted := fit_numbers(serializer, text))
        return fitted
    members = [member for member in serializer.alternatives() if member.cls is not type(None)]
    if len(members) != 1 or type(members[0]) is not CollectionSerializer:
        return text
    [item] = members[0].children()
    if item.is_untyped and text.startswith(b"["):
        return text
    if not text.startswith(b"["):
        serializer.read_back(b"{}")  # this raises the error for something that is not a list
    serializer = serializer.serializer_for(list[item.annotation])  # type: ignore[name-defined]
    accepted, count = bytearray(), 0
    for piece in _slices(text):
        if not is_dense(piece):
            try:
                count += len(serializer.read(piece := bytes(fit_numbers(serializer, piece))))
            except ValidationError as error:
                message = _FIRST_INDEX.sub(lambda index: str(count + int(index[0])), str(error), 1)  # noqa: B023
                raise mismatch(ValidationError(message)) from None
            except Exception as error:
                raise mismatch(error) from None
        accepted += (b"," if accepted else b"[") + piece[1:-1]
    accepted += b"]"
    return Raw(accepted)


def _slices(text: bytes) -> Iterator[bytes]:
    """Cut a long JSON array into shorter arrays that together have the same items."""
    start = 1
    while start < len(text):
        end = _end_of_slice(text, start)
        yield b"[%b]" % text[start:end]
        start = end + 1


def _end_of_slice(text: bytes, start: int) -> int:
    """Find a comma between two items, about one slice on. It is one if the text before it is a valid array."""
    end = start + _SLICE
    for _ in range(_MOST_TRIES):
        if (end := text.find(b",", end + 1)) < 0 or end - start > 8 * _SLICE:
            break
        try:
            _check_syntax(b"[%b]" % text[start:end])
        except DecodeError:
            continue
        return end
    return len(text) - 1


def fit_numbers(serializer: Serializer, text: Text) -> Text:
    """Turn a number for a `Decimal` into a string with the same digits, and 2.0 for an `int` into 2."""
    return to_text(_fitted([serializer], text)) if _FRACTION.search(text) else text


def _fitted(serializers: Iterable[Serializer], text: Text) -> Json:
    serializers = [member for serializer in serializers for member in serializer.alternatives()]
    if not serializers or any(serializer.is_untyped for serializer in serializers) or not _FRACTION.search(text):
        return Raw(text)
    written = bytes(text).strip()
    if written.startswith((b"[", b"{")):
        parts = split(written)
        items = enumerate(parts) if isinstance(parts, list) else parts.items()
        fitted = {
            key: _fitted([child for serializer in serializers for child in serializer.serializers_at(key)], part)
            for key, part in items
        }
        return list(fitted.values()) if isinstance(parts, list) else fitted
    classes = {serializer.cls for serializer in serializers}
    if written.startswith(b'"') or float in classes:
        return Raw(text)
    if Decimal in classes:
        return written.decode()
    # Data frames and spreadsheets write 2 as 2.0. From 2**53 on, their float may have lost the last digits.
    number = Decimal(written.decode())
    return int(number) if number.copy_abs() < 2**53 and number == number.to_integral_value() else Raw(text)
