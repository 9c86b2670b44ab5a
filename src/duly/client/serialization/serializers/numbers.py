"""Respells the numbers in JSON from other programs, so that they fit their annotations."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Final

from msgspec import Raw

from duly.client.serialization.hints import Json, Text
from duly.client.serialization.json_text import split, to_text
from duly.client.serialization.serializers.base import Serializer

_FRACTION: Final = re.compile(rb"(?:^|[:,\[])\s*-?\d+[.eE]")  # a string may match too, which only costs time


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
