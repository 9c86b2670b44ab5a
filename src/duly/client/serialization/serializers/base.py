"""The base class of serializers."""

import gc
import marshal
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, NoReturn, TypeAlias
from uuid import UUID

from msgspec import Raw, ValidationError

from duly.client.checks import kind_of
from duly.client.serialization.errors import NotFinite, Unstorable, Unsupported, at_step, mismatch
from duly.client.serialization.hints import NO_HINT, Hint, Text, Written
from duly.client.serialization.json_text import decoder, to_text

Lookup: TypeAlias = Callable[[Any], "Serializer"]
"""Finds the serializer of an annotation. It is passed in, because `lookup.py` imports every serializer."""


class Serializer:
    """Writes the values of one annotation as JSON and a hint, and reads them back.

    A subclass implements `_write` and `_read`, which go through the value in Python and call the serializers of its
    parts. That is slow, so `write` and `read` first try msgspec alone. It can read JSON that has no hint, and it can
    write a value if `==` is enough to show that nothing was lost.
    """

    is_native = True
    """Whether msgspec reads the annotation as this serializer does, provided that the same holds of its children."""
    equality_suffices = True
    """Whether a value that comes back equal has lost nothing, provided that the same holds of its parts."""
    equals_other_types = False
    """Whether a value that is read may equal one of another type that must be kept, as a dict equals a `Counter`."""
    is_untyped = False
    """Whether the annotation names no type, so that the value's own type decides."""
    passthrough_type: type | None = None
    """A type whose instances are their own JSON and always fit, so they are written with no check."""

    def __init__(self, annotation: Any, lookup: Lookup, cls: Any = None) -> None:
        self.annotation = annotation
        self.serializer_for = lookup
        self.cls = cls
        """The class of the values that are read, if there is just one."""

    def write(self, value: Any) -> Written:
        """Return the value's JSON and its hint. Raises `Unstorable`."""
        if type(value) is self.passthrough_type:
            return value, NO_HINT
        if self.is_simple and (text := self.json_if_lossless(value)):
            return Raw(text), NO_HINT
        return self._write(value)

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
    def is_simple(self) -> bool:
        """Whether msgspec can decode the value, and `==` can then tell whether anything was lost."""
        return self.native_decode is not None and all(serializer.equality_suffices for serializer in self.walk())

    @cached_property
    def has_untyped_part(self) -> bool:
        return any(serializer.is_untyped for serializer in self.walk())

    @cached_property
    def can_lose_type(self) -> bool:
        return any(serializer.is_untyped or serializer.equals_other_types for serializer in self.walk())

    def require_exact_types(self, value: Any) -> None:
        """Raise `ValueError` if a part needs a hint to keep its type, although it would come back equal."""
        try:
            marshal.dumps(value, 2)  # the quickest way to find subclasses, which it refuses; later formats are slower
        except ValueError:
            if self.has_untyped_part or not _container_types(value) <= self._classes:
                raise

    @cached_property
    def _classes(self) -> set[type]:
        return {dict, *(serializer.cls for serializer in self.walk())}

    def json_if_lossless(self, value: Any) -> bytes | None:
        """Return the value's JSON, if that brings it back with no hint. Call this only if `is_simple`."""
        assert self.native_decode is not None
        try:
            text = to_text(value)
            if value == self.native_decode(text):
                if self.can_lose_type:
                    self.require_exact_types(value)
                return text
        except RecursionError:
            raise
        except Exception:  # `_write` will find the cause
            pass
        return None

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


def _container_types(value: Any) -> set[type]:
    """Return the types of all the containers in a value."""
    found: set[type] = set()
    level = [value]
    while types := {cls for cls in set(map(type, level)) if issubclass(cls, dict | list | tuple | set | frozenset)}:
        found |= types
        level = gc.get_referents(*[part for part in level if type(part) in types])
    return found
