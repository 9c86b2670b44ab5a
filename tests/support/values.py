"""Tells whether a value arrived as it was sent. It shares no code with duly's own comparison."""

import dataclasses
from datetime import datetime, time
from enum import Enum
from inspect import Parameter

import attrs
import msgspec
import pydantic

BARE = Parameter.empty


def comparable(value):
    """Nested lists that are equal only for values with the same types, zones, digits, fields and attributes."""
    cls = type(value)
    if isinstance(value, pydantic.BaseModel):
        parts = [vars(value), value.model_extra, value.__pydantic_private__, value.model_fields_set]
    elif isinstance(value, msgspec.Struct):
        parts = [msgspec.structs.asdict(value), getattr(value, "__dict__", None)]
    elif dataclasses.is_dataclass(value) or attrs.has(cls):
        names = [*getattr(cls, "__slots__", ()), *getattr(value, "__dict__", ())]
        parts = [{name: getattr(value, name, "absent") for name in sorted(names) if not name.startswith("__")}]
    elif isinstance(value, set | frozenset):
        return [cls, sorted(map(comparable, value), key=repr)]
    elif isinstance(value, dict):
        return [cls, getattr(value, "default_factory", None), sorted(map(comparable, value.items()), key=repr)]
    elif isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, datetime | time):
        return [cls, value.isoformat(), value.fold, getattr(value.tzinfo, "key", None), value.tzname()]
    elif hasattr(value, "get_secret_value"):
        parts = [value.get_secret_value()]
    else:
        return [cls, repr(value), None if isinstance(value, Enum) else getattr(value, "__dict__", None)]
    return [cls, *map(comparable, parts)]


def echo_task(app, annotation, name="echo", **options):
    """A task that returns its argument, `x`. Both have the annotation."""

    def echo(x):
        return x

    if annotation is not BARE:
        echo.__annotations__ = {"x": annotation, "return": annotation}
    return app.task(echo, name=name, **options)
