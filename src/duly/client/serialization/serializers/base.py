"""The base class of serializers."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, NoReturn, TypeAlias
from uuid import UUID

from msgspec import ValidationError

from duly.client.checks import kind_of
from duly.client.serialization.errors import NotFinite, Unstorable, Unsupported, at_step, mismatch
from duly.client.serialization.hints import NO_HINT, Hint, Text, Written
from duly.client.serialization.json_text import decoder, to_text

Lookup: TypeAlias = Callable[[Any], "Serializer"]
"""Finds the serializer of an annotation. It is passed in, because `lookup.py` imports every serializer."""


class Serializer:
    """Writes the values of one annotation as JSON and a hint, and reads them back.

    A subclass implements `_write` and `_read`, which handle any value and call the serializers of its parts. They are
    slow, and most values need neither a hint nor a conversion. So `write` first tries `lossless/`, which mostly
    checks types, and `read` leaves JSON that has no hint to msgspec.
    """

    is_native = True
    """Whether msgspec reads the annotation as this serializer does, provided that the same holds of its children."""
    is_untyped = False
    """Whether the annotation names no type, so that the value's own type decides."""
    passthrough_type: type | None = None
    """A type whose instances are their own JSON and always fit, so they are written with no check."""
    make_lossless_writer: "Callable[[Serializer], Callable[[Any], Written | None]]"
    """`lookup.py` sets this, because `lossless/` imports every serializer."""

    def __init__(self, annotation: Any, lookup: Lookup, cls: Any = None) -> None:
        self.annotation = annotation
        self.serializer_for = lookup
        self.cls = cls
        """The class of the values that are read, if there is just one."""

    def write(self, value: Any) -> Written:
        """Return the value's JSON and its hint. Raises `Unstorable`."""
        if type(value) is self.passthrough_type:
            return value, NO_HINT
        return self.write_if_lossless(value) or self._write(value)

    @cached_property
    def write_if_lossless(self) -> Callable[[Any], Written | None]:
        return self.make_lossless_writer(self)

    def write_part(self, value: Any, step: str) -> Written:
        """Write one part of a container, and add `step` to the path in any error."""
        try:
            return self.write(value)
        except Unstorable as error:
            raise error.at_step(step) from None

    def read(self, text: Text, hint: Hint = NO_HINT) -> Any:
        """Return the value. This runs the user's validators, so it may raise anything."""
        if hint is NO_HINT and self.native_decode:
            return self.native_decode(text)
        return (self.serializer_for(Any) if hint.open else self)._read(text, hint)

    def read_part(self, text: Text, hint: Hint, step: str) -> Any:
        """Read one part of a container, and add `step` to the path in any validation error."""
        try:
            return self.read(text, hint)
        except ValidationError as error:
            raise at_step(error, step) from None

    def read_back(self, text: Text, hint: Hint = NO_HINT) -> Any:
        """Read what has just been written, to check it. Raises `Unstorable`."""
        try:
            return self.read(text, hint)
        except RecursionError:
            raise
        except Exception as error:
            raise mismatch(error) from None

    def _write(self, value: Any) -> Written:
        raise NotImplementedError

    def _read(self, text: Text, hint: Hint) -> Any:
        raise NotImplementedError

    def children(self) -> "Iterable[Serializer]":
        """Return the serializers of the value's parts."""
        return ()

    def serializers_at(self, key: str | int) -> "Iterable[Serializer]":
        """Return the serializers that may read the part under a key or an index of the JSON."""
        return ()

    def alternatives(self) -> "Sequence[Serializer]":
        """Return the members of a union, or else only this serializer."""
        return (self,)

    def ignored_keys(self, text: Text) -> int:
        """Count the keys of the JSON that reading would ignore. A union first tries the member that ignores fewest."""
        return 0

    @cached_property
    def name(self) -> str:
        """The type's name in errors, and in the hint that picks a member of a union."""
        return str(getattr(self.cls, "__name__", "Any"))

    def walk(self, enters: "Callable[[Serializer], bool]" = lambda _: True) -> "Iterator[Serializer]":
        """Yield this serializer and its descendants, each once. The children of one that fails `enters` are skipped."""
        seen, waiting = {self}, [self]
        while waiting:
            yield (serializer := waiting.pop())
            if enters(serializer):
                waiting += (new := set(serializer.children()) - seen)
                seen |= new

    @cached_property
    def native_decode(self) -> Callable[[Text], Any] | None:
        """msgspec's decoder for the annotation, or None if it would not read as this serializer does."""
        if not all(serializer.is_native for serializer in self.walk()):
            return None
        try:
            return decoder(self.annotation)
        except Exception:  # msgspec has many ways to say that it does not support a type
            return None

    @cached_property
    def has_untyped_part(self) -> bool:
        return any(serializer.is_untyped for serializer in self.walk())

    def refuse(self, value: Any) -> NoReturn:
        """Raise the clearest error for a value that is not of the annotated type."""
        if isinstance(value, float) and not math.isfinite(value):
            raise NotFinite
        try:
            text = to_text(value)
        except UnicodeError:
            raise
        except (TypeError, ValueError, OverflowError):
            if self.cls in type(value).__mro__:
                raise Unsupported(value) from None
            raise Unstorable(f"is {kind_of(value)}, which does not fit its annotation") from None
        if self.cls not in (None, str) and isinstance(value, Decimal | date | time | timedelta | UUID):
            # The reader would only complain of the string that JSON makes of it.
            raise Unstorable(f"is {kind_of(value)}, but its annotation is {self.name}. Convert it, or change that")
        raise Unstorable(f"is {kind_of(value)}, but its annotation would make it {kind_of(self.read_back(text))}")
