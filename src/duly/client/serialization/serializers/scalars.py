"""Serializers for values that have no parts: numbers, strings, times, enums and secrets."""

import math
from collections.abc import Callable, Iterable
from datetime import datetime, time, timedelta
from enum import Enum
from functools import cached_property
from typing import Any, get_args

from msgspec import Raw, ValidationError
from msgspec.structs import replace

from duly.client.checks import kind_of
from duly.client.serialization.errors import NotFinite, Unstorable
from duly.client.serialization.hints import NO_HINT, Hint, Text, Written
from duly.client.serialization.introspection.instances import is_identical
from duly.client.serialization.introspection.subclasses import as_base, as_subclass
from duly.client.serialization.json_text import OWN_JSON_TYPES, decoder, to_text
from duly.client.serialization.serializers.base import Lookup, Serializer
from duly.client.serialization.time_zones import in_zone, zone_hint


class ScalarSerializer(Serializer):
    """Serializes a type that msgspec knows. The annotation may convert a value, as long as the two are equal."""

    def __init__(self, annotation: Any, lookup: Lookup, cls: Any = None) -> None:
        super().__init__(annotation, lookup, cls)
        self.passthrough_type = cls if annotation is cls and cls in OWN_JSON_TYPES else None

    @cached_property
    def decode(self) -> Callable[[Text], Any]:
        """msgspec's decoder. Raises `TypeError` for an annotation that is not a type."""
        return decoder(self.annotation)

    def _write(self, value: Any) -> Written:
        base = value if isinstance(value, Enum) else as_base(value)
        if isinstance(base, float) and not math.isfinite(base):
            raise NotFinite
        try:
            text = to_text(base)
        except (TypeError, OverflowError):
            self.refuse(value)
        try:
            arrived = self.read_back(text)
        except Unstorable:
            if type(base) is self.cls:
                raise
            if type(value) is self.cls:  # such as pandas' `Timestamp`
                raise Unstorable(
                    f"is {kind_of(value)}, which can arrive only as {kind_of(base)}. Annotate it so"
                ) from None
            self.refuse(base)
        if not _is_equal(value, arrived):
            if isinstance(value, timedelta) and type(arrived) is timedelta:
                raise _too_fine(value)
            if type(value) is type(arrived):
                raise Unstorable(f"is {kind_of(value)} that would arrive with another value")
            self.refuse(base)
        if self.cls is str and hasattr(value, "__html__"):  # as a plain string, a template would escape it again
            return self.serializer_for(Any).write(value)
        return Raw(text), NO_HINT

    def _read(self, text: Text, hint: Hint) -> Any:
        return self.decode(text)


class DatetimeSerializer(ScalarSerializer):
    """Serializes a `datetime` or a `time`, with its zone in the hint."""

    def _write(self, value: Any) -> Written:
        if not isinstance(value, self.cls):
            self.refuse(value)
        base: datetime | time = value if type(value) is self.cls else as_base(value)
        if base is not value and value.replace(tzinfo=None) != base.replace(tzinfo=None):
            raise _too_fine(value)
        return base, zone_hint(base)

    def _read(self, text: Text, hint: Hint) -> Any:
        return in_zone(self.decode(text), hint)


class EnumNameSerializer(Serializer):
    """Serializes an enum by its members' names. This is for enums whose values are not all strings or all ints."""

    is_native = False

    def _write(self, value: Any) -> Written:
        if not isinstance(value, self.cls):
            self.refuse(value)
        return value.name, NO_HINT

    def _read(self, text: Text, hint: Hint) -> Any:
        if (member := self.cls.__members__.get(self.serializer_for(str).read(text))) is None:
            raise ValidationError("Invalid enum value")
        return member


class SubclassSerializer(Serializer):
    """Serializes a subclass of `str`, `int` or `float` that is the annotation, such as `Markup` or `numpy.float32`."""

    is_native = False

    def __init__(self, annotation: Any, lookup: Lookup, cls: type, base: type) -> None:
        super().__init__(annotation, lookup, cls)
        self._base = lookup(base)

    def _write(self, value: Any) -> Written:
        if not isinstance(value, self.cls):  # to convert it could mark a string as safe
            self.refuse(value)
        return self.serializer_for(Any).write(value)

    def _read(self, text: Text, hint: Hint) -> Any:
        if hint.subclass and isinstance(value := self.serializer_for(Any).read(text, hint), self.cls):
            return value
        value = self._base.read(text)
        return as_subclass(self.cls, value) if hint.subclass else self.cls(value)


class SecretSerializer(Serializer):
    """Serializes one of pydantic's secrets. Its value is stored, and is masked wherever people look at jobs."""

    is_native = False

    def __init__(self, annotation: Any, lookup: Lookup, cls: type) -> None:
        super().__init__(annotation, lookup, cls)
        names = {base.__name__ for base in cls.__mro__}
        generics = (annotation, *getattr(cls, "__orig_bases__", ()))
        argument = next((argument for generic in generics for argument in get_args(generic)), Any)
        self._inner = lookup(str if "SecretStr" in names else bytes if "SecretBytes" in names else argument)

    def children(self) -> Iterable[Serializer]:
        return (self._inner,)

    def _write(self, value: Any) -> Written:
        if not isinstance(value, self.cls):
            self.refuse(value)
        data, hint = self._inner.write(value.get_secret_value())
        return data, replace(hint, secret=True)

    def _read(self, text: Text, hint: Hint) -> Any:
        return self.cls(self._inner.read(text, hint))


class PydanticTypeSerializer(Serializer):
    """Serializes a class that has its own pydantic schema, such as `HttpUrl`."""

    is_native = False

    @cached_property
    def _adapter(self) -> Any:
        from pydantic import TypeAdapter

        return TypeAdapter(self.annotation)

    def _write(self, value: Any) -> Written:
        try:
            text = self._adapter.dump_json(value, round_trip=True, warnings=False)
        except ValueError:
            self.refuse(value)
        hint = zone_hint(value) if isinstance(value, datetime) else NO_HINT  # as for `AwareDatetime`
        if not _is_equal(value, arrived := self.read_back(text, hint)):
            raise Unstorable(f"is {kind_of(value)}, but its annotation would make it another {type(arrived).__name__}")
        return Raw(text), hint

    def _read(self, text: Text, hint: Hint) -> Any:
        try:
            value = self._adapter.validate_json(bytes(text))
        except ValueError:  # whose text would show the data
            raise ValidationError(f"Invalid {self.name}") from None
        return in_zone(value, hint) if isinstance(value, datetime) else value


def _too_fine(value: object) -> Unstorable:
    return Unstorable(f"is {kind_of(value)} that is finer than a microsecond. Round it")


def _is_equal(given: Any, arrived: Any) -> bool:
    try:
        return is_identical(given, arrived) or bool(given == arrived)  # the first covers classes that have no `==`
    except Exception:  # a signalling NaN, or an array
        return False
