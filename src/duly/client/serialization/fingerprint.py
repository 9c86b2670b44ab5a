"""Computes digests that are equal for equal arguments, in every process. They are stored, so they must not change."""

from collections import deque
from collections.abc import Callable, Mapping, Set
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from inspect import Parameter
from sys import maxsize
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from msgspec import json

from duly.client.serialization import codec
from duly.client.serialization.introspection.instances import fields_of
from duly.client.serialization.introspection.subclasses import as_base
from duly.client.serialization.json_text import OWN_JSON_TYPES

if TYPE_CHECKING:
    from hashlib import blake2b

FieldPicker: TypeAlias = Callable[[Any, list[str]], list[str]]
"""Takes a record and the names of its fields, and returns the names that count towards a digest."""

_NO_DEFAULT: Final = Parameter.empty
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND: Final = timedelta(microseconds=1)
_encode: Final = json.Encoder(enc_hook=str.__str__).encode  # the hook takes a subclass of str, such as `Markup`


def digest(*parts: object) -> str:
    """Return a 128-bit digest, in hex, of some plain JSON data."""
    hasher = _blank_hasher().copy()  # a copy takes half as long as a new one
    hasher.update(_encode(parts))
    return hasher.hexdigest()


@cache
def _blank_hasher() -> "blake2b":
    from hashlib import blake2b  # OpenSSL takes milliseconds to load

    return blake2b(digest_size=16)


def canonical_arguments(
    arguments: Mapping[str, Any], parameters: Mapping[str, Parameter], pick: FieldPicker | None = None
) -> object:
    """Return a call's arguments in canonical form.

    Arguments at their defaults are left out, so that adding a parameter with a default changes no key.
    """
    pairs = []
    for name in sorted(arguments):
        value = arguments[name]
        default = parameters[name].default if name in parameters else _NO_DEFAULT
        if default is _NO_DEFAULT or not _is_default(value, default):
            pairs.append((name, value if type(value) in OWN_JSON_TYPES else canonical(value, pick)))
    return pairs


def _is_default(value: object, default: object) -> bool:
    if isinstance(value, list | tuple | deque) and isinstance(default, list | tuple):  # a key does not tell them apart
        value, default = list(value), list(default)
    return value is default or (value == default and isinstance(value, bool) == isinstance(default, bool))


def canonical(value: Any, pick: FieldPicker | None = None) -> object:
    """Return plain data that is the same for equal values, however they are spelled or ordered.

    Raises `InvalidValue`.
    """
    if type(value) in OWN_JSON_TYPES:
        return value
    if type(value) is float:
        return int(value) if value.is_integer() else value
    if isinstance(value, list | tuple | deque):
        return [canonical(item, pick) for item in value]
    if isinstance(value, Mapping):
        pairs = [(canonical(key, pick), canonical(item, pick)) for key, item in value.items()]
        return {"dict": sorted(pairs, key=_encode)}
    if isinstance(value, Set):
        return {"set": sorted([canonical(item, pick) for item in value], key=_encode)}
    if isinstance(value, Decimal) and value.is_finite():
        return {"decimal": _shortest(value)}
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return {"instant": (value - _EPOCH) // _MICROSECOND}
    if isinstance(value, time) and value.utcoffset() is not None:
        return {"time": canonical(datetime.combine(_EPOCH, value))}
    if (fields := fields_of(value)) is not None:
        fields = sorted(pick(value, fields) if pick else fields)
        return {type(value).__name__: [(field, canonical(getattr(value, field, None), pick)) for field in fields]}
    if not isinstance(value, Enum) and type(base := as_base(value)) is not type(value):
        return canonical(base)
    return json.decode(codec.encode(value, maxsize))


def _shortest(number: Decimal) -> str:
    """Spell a decimal without trailing zeros. `Decimal.normalize` would round it to the thread's precision."""
    sign, digits, exponent = number.as_tuple()
    kept = "".join(map(str, digits)).rstrip("0")
    return f"{'-' * sign}{kept}e{int(exponent) + len(digits) - len(kept)}" if kept else "0"
