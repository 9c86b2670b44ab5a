"""Names subclasses for hints, finds them again, and converts between a scalar and its subclasses.

A hint can never make duly import a module of its choice, or call anything but the constructor of a fitting class.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from importlib import import_module
from typing import Any, Final
from uuid import UUID

from duly.client.serialization.errors import Unstorable
from duly.client.serialization.json_text import WrittenFloat

_IMPORTED_AS_NEEDED: Final = ("numpy", "markupsafe", "django.utils.safestring")
# These bypass whatever the subclass overrides. A `datetime` is also a `date`, so it comes first.
_TO_BASE: Final[dict[type, Callable[[Any], Any]]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: lambda value: bytes(memoryview(value)),
    datetime: lambda value: datetime.combine(date(value.year, value.month, value.day), datetime.timetz(value)),
    date: lambda value: date(value.year, value.month, value.day),
    time: lambda value: time(value.hour, value.minute, value.second, value.microsecond, value.tzinfo, fold=value.fold),
    timedelta: timedelta().__add__,
    UUID: lambda value: UUID(int=value.int),
    Decimal: Decimal,
}


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def find_subclass(base: type, name: str) -> type | None:
    """Find `base` or one of its subclasses by name.

    The module may differ if only one class fits, because a script's classes have another module name in the worker.
    """
    qualname, found, waiting = name.rpartition(":")[2], [], [base]
    while waiting:
        cls = waiting.pop()
        waiting += type.__subclasses__(cls)  # the newest comes first: `slots=True` replaces a class by a copy
        if cls.__qualname__ == qualname:
            found.append(cls)
    exact = [cls for cls in found if name_of(cls) == name]
    return exact[0] if exact else found[0] if len({cls.__module__ for cls in found}) == 1 else None


def find_loaded(name: str) -> type | None:
    """Find a class by name, in a module that this process has already imported."""
    module, _, qualname = name.partition(":")
    if module in _IMPORTED_AS_NEEDED and module not in sys.modules:
        with suppress(ImportError):
            import_module(module)
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def is_numpy_scalar(cls: type) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy is None or cls is numpy.timedelta64:  # which counts as an integer, but has a unit
        return False
    return issubclass(cls, numpy.bool_ | numpy.integer | numpy.floating | numpy.str_)


def is_lazy_string(value: Any) -> bool:
    """Whether the value is one of Django's lazy strings, as `gettext_lazy` and `reverse_lazy` return."""
    django = sys.modules.get("django.utils.functional")
    return django is not None and issubclass(type(value), django.Promise) and hasattr(value, "casefold")


def as_base(value: Any) -> Any:
    """Convert an instance of a scalar's subclass to the scalar type itself. Any other value is returned as it is."""
    cls = type(value)
    if cls.__module__ == "builtins" or cls is WrittenFloat:
        return value
    if is_numpy_scalar(cls):
        return value.item()
    if is_lazy_string(value):
        value = str(value)
    if isinstance(value, datetime) and value != value:
        raise Unstorable("is NaT, which JSON cannot hold. Pass None")
    return next((convert(value) for base, convert in _TO_BASE.items() if isinstance(value, base)), value)


def as_subclass(cls: Any, value: Any) -> Any:
    """Reverse `as_base`. The subclass's own constructor is not run, since it has already made this value once."""
    if is_numpy_scalar(cls) or issubclass(cls, Enum):
        return cls(value)
    base: Any = type(value)
    return base.__new__(cls, value)
