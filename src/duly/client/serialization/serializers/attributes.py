"""Writes and reads the attributes of an instance that are not among its fields. They are stored in its hint."""

from functools import cache, cached_property
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from duly.client.serialization.errors import Unstorable
from duly.client.serialization.hints import Hint, Written
from duly.client.serialization.introspection.annotations import annotations_of
from duly.client.serialization.introspection.instances import (
    ABSENT,
    attributes_of,
    compares_by_identity,
    is_identical,
    set_attribute,
)
from duly.client.serialization.json_text import to_text
from duly.client.serialization.serializers.base import Lookup, Serializer

_annotations_of = cache(annotations_of)


def write_attributes(given: Any, arrived: Any, lookup: Lookup) -> dict[str, tuple[Raw, Hint]]:
    """Write the attributes of `given` that a reader would lack. `arrived` is what it makes of the fields alone."""
    cls: type = type(given)
    written, remade = {}, attributes_of(arrived)
    for name, value in attributes_of(given).items():
        fresh = remade.get(name, ABSENT)
        if is_identical(value, fresh):
            continue
        try:
            data, hint = write_unconverted(lookup(_annotations_of(cls).get(name, Any)), value)
            written[name] = Raw(to_text(data)), hint
        except Unstorable as error:
            # The reader makes its own lock or connection, and computes a cached property again.
            if not (type(fresh) is type(value) and compares_by_identity(value)) and not _is_cached(cls, name):
                raise error.at_step(f".{name}") from None
    return written


def read_attributes(instance: Any, hint: Hint, lookup: Lookup) -> None:
    """Set the attributes that the hint holds on the instance."""
    cls: type = type(instance)
    for name, (text, own_hint) in hint.attributes.items():
        if not name.startswith("__"):
            serializer = lookup(_annotations_of(cls).get(name, Any))
            set_attribute(instance, name, serializer.read_part(text, own_hint, f".{name}"))


def write_unconverted(serializer: Serializer, value: Any) -> Written:
    """Write a value that an instance already holds so that it arrives unchanged, ignoring the annotation if need be."""
    try:
        data, hint = written = serializer.write(value)
        is_model = hasattr(value, "__pydantic_fields_set__")  # its serializer has already checked it
        if is_model or is_identical(value, serializer.read_back(to_text(data), hint)):
            return written
    except Unstorable as error:
        written, refusal = None, error
    try:
        data, hint = serializer.serializer_for(Any).write(value)
    except Unstorable:
        if written is None:
            raise refusal from None
        return written
    return data, replace(hint, open=True)


def _is_cached(cls: type, name: str) -> bool:
    """Whether the attribute is a cached property. attrs turns those of a class with slots into slots."""
    found = getattr(cls, name, None)
    is_cache = isinstance(found, cached_property) or type(found).__name__ == "cached_property"  # or Django's
    return is_cache or (hasattr(cls, "__attrs_attrs__") and name in getattr(cls, "__slots__", ()))
