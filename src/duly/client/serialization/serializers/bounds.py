"""Serializers that narrow another's values: to bounds, as in pydantic's `PositiveInt`, or to one member of an enum."""

import operator
from collections.abc import Callable, Iterable
from decimal import Decimal
from enum import Enum
from typing import Any, Final

from msgspec import ValidationError

from duly.client.serialization.hints import Hint, Text, Written
from duly.client.serialization.json_text import to_text
from duly.client.serialization.serializers.base import Lookup, Serializer

_TESTS: Final[dict[str, tuple[str, Callable[[Any, Any], Any]]]] = {
    "gt": (">", operator.gt),
    "ge": (">=", operator.ge),
    "lt": ("<", operator.lt),
    "le": ("<=", operator.le),
    "min_length": ("of length >=", lambda value, bound: len(value) >= bound),
    "max_length": ("of length <=", lambda value, bound: len(value) <= bound),
}


def bounds_in(metadata: Iterable[Any]) -> list[tuple[str, Any]]:
    """Return the name and value of each bound in the metadata of `Annotated`."""
    bounds = []
    for each in metadata:
        if type(each).__module__ == "pydantic.fields":
            bounds += bounds_in(getattr(each, "metadata", ()))
        elif type(each).__module__ == "annotated_types":
            bounds += [(name, bound) for name in _TESTS if (bound := getattr(each, name, None)) is not None]
    return bounds


class BoundsSerializer(Serializer):
    """Wraps another serializer, and checks the bounds of the values that it reads."""

    is_native = False

    def __init__(self, annotation: Any, lookup: Lookup, inner: Serializer, bounds: list[tuple[str, Any]]) -> None:
        super().__init__(annotation, lookup, inner.cls)
        self._inner, self._bounds = inner, bounds

    def children(self) -> Iterable[Serializer]:
        return (self._inner,)

    def serializers_at(self, key: str | int) -> Iterable[Serializer]:
        return self._inner.serializers_at(key)

    def _write(self, value: Any) -> Written:
        data, hint = self._inner.write(value)
        self.read_back(to_text(data), hint)
        return data, hint

    def _read(self, text: Text, hint: Hint) -> Any:
        value = self._inner.read(text, hint)
        for name, bound in self._bounds:
            wording, holds = _TESTS[name]
            # As a float, the bound 0.01 is more than Decimal("0.01").
            if not holds(value, Decimal(str(bound)) if isinstance(value, Decimal) else bound):
                raise ValidationError(f"Expected `{self.name}` {wording} {bound}")
        return value


class EnumLiteralSerializer(BoundsSerializer):
    """Serializes a `Literal` that names one member of an enum, which msgspec does not support."""

    def __init__(self, annotation: Any, lookup: Lookup, member: Enum) -> None:
        super().__init__(annotation, lookup, lookup(type(member)), [])
        self._member = member
        self.name = f"{self.cls.__name__}.{member.name}"

    def _read(self, text: Text, hint: Hint) -> Any:
        if self._inner.read(text, hint) is not self._member:
            raise ValidationError("Invalid enum value")
        return self._member
