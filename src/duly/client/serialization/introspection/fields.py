"""Lists the fields of a *record*: a dataclass, an attrs class, a msgspec struct or a pydantic model."""

import dataclasses
from functools import cache
from typing import Any

from msgspec import Struct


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
