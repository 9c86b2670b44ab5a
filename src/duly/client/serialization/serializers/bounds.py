"""The bounds that pydantic and `annotated_types` put in an annotation, as in `PositiveInt` or `Field(le=9)`."""

import operator
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, Final

from msgspec import ValidationError

from duly.client.serialization.hints import Hint, Text, Written
from duly.client.serialization.json_text import to_text
from duly.client.serialization.serializers.base import Serializer

_TESTS: Final[dict[str, tuple[str, Callable[[Any, Any], Any]]]] = {
    "gt": (">", operator.gt),
    "ge": (">=", operator.ge),
    "lt": ("<", operator.lt),
    "le": ("<=", operator.le),
    "min_length": ("of length >=", lambda value, bound: len(value) >= bound),
    "max_length": ("of length <=", lambda value, bound: len(value) <= bound),
}


def bounds_in(metadata: Iterable[Any]) -> list[tuple[str, Any]]:
    """Each bound's name and value, from the metadata of `Annotated`."""
    bounds = []
    for each in metadata:
        if type(each).__module__ == "pydantic.fields":
            bounds += bounds_in(getattr(each, "metadata", ()))
        elif type(each).__module__ == "annotated_types":
            bounds += [(name, bound) for name in _TESTS if (bound := getattr(each, name, None)) is not None]
    return bounds


class BoundsSerializer(Serializer):
    """This form checks the bounds of what another form reads."""

    is_native = False

    def __init__(
        self,
        annotation: Any,
        serializer_for: Callable[[Any], Serializer],
        serializer: Serializer,
        bounds: list[tuple[str, Any]],
    ) -> None:
        super().__init__(annotation, serializer_for)
        self.cls, self._serializer, self._bounds = serializer.cls, serializer, bounds

    def children(self) -> Iterable[Serializer]:
        return (self._serializer,)

    def serializers_at(self, key: str | int) -> Iterable[Serializer]:
        return self._serializer.serializers_at(key)

    def _write(self, value: Any) -> Written:
        data, hint = self._serializer.write(value)
        self.read_back(to_text(data), hint)
        return data, hint

    def _read(self, text: Text, hint: Hint) -> Any:
        value = self._serializer.read(text, hint)
        for name, bound in self._bounds:
            wording, holds = _TESTS[name]
            # As a float, the bound 0.01 is more than Decimal("0.01").
            if not holds(value, Decimal(str(bound)) if isinstance(value, Decimal) else bound):
                raise ValidationError(f"Expected `{self.name}` {wording} {bound}")
        return value
