"""Serializers for values that have no annotation."""

import math
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property
from importlib import import_module
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Final
from uuid import UUID

from msgspec import Raw, json
from msgspec.structs import replace

from duly.client.checks import kind_of
from duly.client.serialization.errors import NotFinite, Unstorable, Unsupported
from duly.client.serialization.hints import NO_HINT, Hint, Text, Written
from duly.client.serialization.introspection.instances import field_names, fields_of
from duly.client.serialization.introspection.subclasses import (
    as_base,
    as_subclass,
    find_loaded,
    is_lazy_string,
    name_of,
)
from duly.client.serialization.json_text import (
    OWN_JSON_TYPES,
    STORED_AS_STRING,
    Unparsed,
    WrittenFloat,
    is_stored_as_string,
    to_text,
)
from duly.client.serialization.serializers.attributes import read_attributes, write_attributes
from duly.client.serialization.serializers.base import Lookup, Serializer

_SCALARS: Final = (str, int, float, bool)
_NAMED: Final[dict[str, Any]] = {
    cls.__name__: cls
    for cls in (
        *(*_SCALARS, tuple, set, frozenset, deque, OrderedDict, defaultdict, Counter, bytes, bytearray, UUID, Decimal),
        *(datetime, date, time, timedelta, Path, PurePosixPath, PureWindowsPath),
    )
}


class UntypedSerializer(Serializer):
    """Serializes a value by its own type, which the hint names unless JSON has that type too.

    Only standard types are accepted, which any worker can make without being told where to import them from.
    """

    is_untyped = True
    _item_annotation: Any = Any

    def __init__(self, annotation: Any, lookup: Lookup) -> None:
        super().__init__(annotation, lookup)
        self.is_native = annotation is Any

    @cached_property
    def _serializers(self) -> dict[type, Serializer]:
        item = self._item_annotation
        generic: dict[Any, Any] = {cls: cls[item] for cls in (list, set, frozenset, deque)}
        generic |= {cls: cls[item, item] for cls in (dict, OrderedDict, defaultdict)}
        generic |= {tuple: tuple[item, ...], Counter: Counter[item]}  # type: ignore[valid-type]
        return {cls: self.serializer_for(generic.get(cls, cls)) for cls in (list, dict, *_NAMED.values())}

    def write(self, value: Any) -> Written:
        cls = type(value)
        if cls in OWN_JSON_TYPES:
            return value, NO_HINT
        if cls is float or cls is WrittenFloat:
            if not math.isfinite(value):
                raise NotFinite
            return value, NO_HINT
        if cls is Unparsed:
            return Raw(value.text), NO_HINT
        if is_stored_as_string(cls):
            return self.serializer_for(cls).write(value)[0], Hint(type=cls.__name__)
        if is_lazy_string(value):
            return self.write(str(value))
        base = next((each for each in cls.__mro__ if each in self._serializers), None)
        if base is None or base in _SCALARS:
            return self._write_scalar(value) if type(as_base(value)) in _SCALARS else self._write_other(value)
        if isinstance(value, Enum):
            return self._write_other(value)
        data, hint = self._serializers[base].write(value)
        if base is list or base is dict:
            return data, hint
        return data, replace(hint, type=base.__name__)

    def _write_scalar(self, value: Any) -> Written:
        """Write a scalar's subclass. It arrives as itself where its class is loaded, and elsewhere as a plain value."""
        base = as_base(value)
        data, _ = self.write(base)
        hint = Hint(type=type(base).__name__, subclass=name_of(type(value)), open=hasattr(value, "__html__"))
        if isinstance(value, Enum):
            return data, hint
        try:
            return data, replace(hint, attributes=write_attributes(value, base, self.serializer_for))
        except (Unstorable, RecursionError):  # such as a parser's string, which points at its whole document
            return data, NO_HINT

    def _write_other(self, value: Any) -> Written:
        cls: type = type(value)
        if isinstance(value, Enum):
            plain = kind_of(value.value)
        elif field_names(cls) is not None:
            plain = "a dict"
        else:
            raise Unsupported(value)
        raise Unstorable(f"is {kind_of(value)} but has no annotation, so it would arrive as {plain}", cls.__name__)

    def _read(self, text: Text, hint: Hint) -> Any:
        hint = hint.root or hint
        if hint.open:
            hint = replace(hint, open=False)
        if cls := _NAMED.get(hint.type):
            value = self._serializers[cls].read(text, hint)
            return self._as_subclass(value, hint) if hint.subclass and cls in _SCALARS else value
        if module := STORED_AS_STRING.get(hint.type):
            return self.serializer_for(getattr(import_module(module), hint.type)).read(text)
        if (hint.parts or hint.each) and (cls := {b"[": list, b"{": dict}.get(bytes(text)[:1])):
            return self._serializers[cls].read(text, hint)
        return json.decode(text)

    def _as_subclass(self, value: Any, hint: Hint) -> Any:
        if cls := find_loaded(hint.subclass):
            with suppress(TypeError, ValueError):  # the class has changed, or is not what the hint says
                value = as_subclass(cls, value)
                read_attributes(value, hint, self.serializer_for)
        return value


class OwnClass:
    """An annotation that stands for whatever class the value has."""


class OwnClassSerializer(UntypedSerializer):
    """Serializes any value as if it were annotated with its own class. Use it where the annotation is not known."""

    _item_annotation = OwnClass

    def _write_other(self, value: Any) -> Written:
        cls = type(value)
        try:
            data, hint = self.serializer_for(cls).write(value)
        except Unstorable:
            if (fields := fields_of(value)) is not None:  # one of them does not fit its annotation
                return self.write({name: getattr(value, name) for name in fields})
            with suppress(TypeError):
                return Raw(to_text(value)), NO_HINT
            return super()._write_other(value)
        return data, replace(hint, member=cls.__qualname__)
