"""Encodes and decodes JSON with msgspec, adding the few types that msgspec lacks, such as paths and IP addresses."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Final

from msgspec import Raw, json

from duly.client.checks import kind_of
from duly.model.errors import InvalidValue

OWN_JSON_TYPES: Final[frozenset[type]] = frozenset({str, int, bool, type(None)})
"""The types whose values JSON holds exactly, with no check and no hint."""

STORED_AS_STRING: Final = {
    "ZoneInfo": "zoneinfo",
    **{f"IPv{version}{kind}": "ipaddress" for version in (4, 6) for kind in ("Address", "Network", "Interface")},
}
"""The names of the classes that are stored as their `str`, and their modules, which are imported only when needed."""


def is_stored_as_string(cls: type) -> bool:
    return STORED_AS_STRING.get(cls.__name__) == cls.__module__


class WrittenFloat(float):
    """A float that keeps the digits that it had in JSON, since the number may be meant for a `Decimal`."""

    __slots__ = ("text",)
    text: str


class Unparsed:
    """JSON from another program, kept as text because it could take too much memory as Python objects."""

    def __init__(self, text: bytes) -> None:
        self.text = text


def parse_float(text: str) -> float:
    """Parse a number without losing its digits. Use this as a JSON parser's float hook."""
    if not math.isfinite(number := float(text)):
        raise InvalidValue("a number is NaN, infinite or too large, which JSON cannot hold. Write null or a string.")
    if repr(number) == text:
        return number
    written = WrittenFloat(number)
    written.text = text
    return written


def _encode_other(value: Any) -> Any:
    if type(value) is WrittenFloat:
        return Raw(value.text)
    if isinstance(value, PurePath) or is_stored_as_string(type(value)):
        return str(value)
    raise TypeError(f"{kind_of(value)} cannot be stored as JSON")


def _decode_other(kind: Any, value: Any) -> Any:
    if kind is object:
        return value
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return kind(value)
    if isinstance(kind, type) and is_stored_as_string(kind):
        with suppress(ValueError, KeyError, OSError):  # whose text would show the data
            if type(value) is str:
                return kind(value)
        raise ValueError(f"Invalid {kind.__name__}")
    name = getattr(kind, "__qualname__", kind)
    raise TypeError(f"{name} is not a type that JSON can hold. Annotate it with a concrete one, such as list")


to_text: Final = json.Encoder(enc_hook=_encode_other).encode
parse: Final = json.Decoder(float_hook=parse_float).decode
"""Parses JSON into plain data, whose numbers keep their digits."""
read_object: Final = json.Decoder(dict[str, Raw]).decode
"""Parses one level of a JSON object. Its values stay encoded."""
split: Final = json.Decoder(dict[str, Raw] | list[Raw]).decode
"""Parses one level of a JSON object or array."""


def decoder(annotation: Any) -> Callable[[bytes | Raw], Any]:
    """Return msgspec's decoder for an annotation. Raises if msgspec does not support the annotation."""
    return json.Decoder(annotation, dec_hook=_decode_other).decode
