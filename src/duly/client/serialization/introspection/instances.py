"""Reads and sets an instance's fields and attributes, and compares two values more strictly than `==` does.

A *record* is an instance of a dataclass, an attrs class, a msgspec struct or a pydantic model.
"""

import dataclasses
from collections import deque
from collections.abc import Iterable
from datetime import datetime, time
from decimal import Decimal
from functools import cache
from types import MemberDescriptorType
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import force_setattr

from duly.client.serialization.errors import Unstorable
from duly.client.serialization.time_zones import zone_hint

ABSENT: Final[Any] = object()
_PLAIN: Final = frozenset({str, int, bool, float, type(None)})
_CACHED_HASH: Final = "_attrs_cached_hash"


@cache
def field_names(cls: type) -> tuple[str, ...] | None:
    """Return the names of a class's fields, or None if it is not a record class."""
    if issubclass(cls, Struct):
        return cls.__struct_fields__
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if is_model(cls):
        return tuple(cls.model_fields)  # type: ignore[attr-defined]
    if hasattr(cls, "__attrs_attrs__"):
        return tuple(field.name for field in cls.__attrs_attrs__)
    return None


def fields_of(value: Any) -> list[str] | None:
    """Return the names of a value's fields, with a pydantic model's extra ones, or None if it is not a record."""
    cls: type = type(value)
    if (names := field_names(cls)) is None:
        return None
    return [*names, *(value.model_extra or ())] if is_model(cls) else list(names)


def is_model(cls: type) -> bool:
    return hasattr(cls, "model_validate_json")


def attributes_of(instance: Any) -> dict[str, Any]:
    """Return what an instance holds besides its fields: private attributes, cached properties and assigned ones."""
    cls: type = type(instance)
    fields, slots = _layout(cls)
    own = getattr(instance, "__dict__", {})
    found = {name: value for name, value in own.items() if name not in fields and name[:2] != "__"}
    for slot in slots:
        try:
            value = slot.__get__(instance)  # `getattr` would make attrs compute a cached property
        except AttributeError:
            continue
        if slot.__name__ != "__pydantic_private__":
            found[slot.__name__] = value
        elif value:
            found |= value
    if _CACHED_HASH in found:  # hashes differ between processes
        found[_CACHED_HASH] = None
    return found


def has_other_slots(cls: type) -> bool:
    """Whether a class has slots for attributes that are not fields. pydantic's own slots do not count."""
    return any(slot.__name__ != "__pydantic_private__" for slot in _layout(cls)[1])


def set_attribute(instance: Any, name: str, value: Any) -> None:
    """Assign an attribute without validation, even if the instance is frozen."""
    if name in getattr(type(instance), "__private_attributes__", ()):
        instance.__pydantic_private__[name] = value
    elif name in getattr(instance, "__struct_fields__", ()):
        force_setattr(instance, name, value)
    elif hasattr(instance, "__struct_fields__"):
        vars(instance)[name] = value
    else:
        object.__setattr__(instance, name, value)


@cache
def _layout(cls: type) -> tuple[frozenset[str], tuple[MemberDescriptorType, ...]]:
    """Return the names of a class's fields, and the slots that are not fields."""
    fields = frozenset(field_names(cls) or ())
    declared = (slot for base in cls.__mro__ if "__slots__" in vars(base) for slot in vars(base).values())
    slots = [slot for slot in declared if isinstance(slot, MemberDescriptorType) and slot.__name__ not in fields]
    return fields, tuple(s for s in slots if s.__name__[:2] != "__" or s.__name__ == "__pydantic_private__")


def is_identical(one: Any, other: Any) -> bool:
    """Whether two values are equal, and also agree in types, zones, digits, and every field and attribute."""
    cls: type = type(one)
    other_cls: type = type(other)
    if cls is not other_cls:
        return False
    if cls in _PLAIN:
        return bool(one == other)
    if isinstance(one, list | tuple | deque):
        return len(one) == len(other) and all(map(is_identical, one, other))
    if isinstance(one, dict):
        has_same_keys = len(one) == len(other) and all(map(is_identical, one, other))
        return has_same_keys and all(map(is_identical, one.values(), other.values()))
    if (fields := field_names(cls)) is not None:
        return _same_record(one, other, fields)
    try:
        if isinstance(one, set | frozenset):
            twins = {member: member for member in other}
            return len(one) == len(other) and all(is_identical(member, twins.get(member, ABSENT)) for member in one)
        if isinstance(one, datetime | time):
            return one.isoformat() == other.isoformat() and zone_hint(one) == zone_hint(other)
        if isinstance(one, Decimal):
            return str(one) == str(other)
        if one is not other and compares_by_identity(one) and hasattr(one, "__dict__"):
            return is_identical(vars(one), vars(other))
        return one is other or bool(one == other)
    except (Unstorable, RecursionError, TypeError, ValueError):
        return False


def compares_by_identity(value: object) -> bool:
    return type(value).__eq__ is object.__eq__ and not callable(value)


def _same_record(one: Any, other: Any, fields: Iterable[str]) -> bool:
    for name in fields:
        first, second = getattr(one, name, ABSENT), getattr(other, name, ABSENT)
        if first is not second and not is_identical(first, second):
            return False
    if hasattr(one, "__pydantic_fields_set__") and not (
        one.__pydantic_fields_set__ == other.__pydantic_fields_set__
        and is_identical(one.__pydantic_extra__, other.__pydantic_extra__)
    ):
        return False
    attributes = attributes_of(one)
    return not attributes or is_identical(attributes, attributes_of(other))
