"""The base of the forms. A form writes and reads the values of one annotation."""

import gc
import marshal
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, NoReturn
from uuid import UUID

from msgspec import Raw, ValidationError

from duly.client.checks import kind_of
from duly.client.serialization.errors import NotFinite, Unstorable, Unsupported, at_step, mismatch
from duly.client.serialization.hints import NO_HINT, Hint, Text, Written
from duly.client.serialization.json_text import decoder, to_text


class Serializer:
    """Writes a value as JSON and a hint, and reads it back from them.

    Walking a value in Python is slow, so a form leaves to msgspec all that msgspec can do alone: reading JSON that has
    no hints, and writing a value whose `==` can tell that it came back whole.
    """

    is_native = True
    """Whether msgspec reads it as this form does, given that it reads the inner forms so."""
    equality_suffices = True
    """Whether a value that comes back equal has lost nothing, given that the same holds of its parts."""
    equals_other_types = False
    """Whether what it reads may equal a value whose own type has to be kept, as a dict equals a `Counter`."""
    is_untyped = False
    """Whether only the value says what it is."""
    passthrough_type: type | None = None
    """A type whose instances are their own JSON, and always fit."""
    cls: Any = None
    """The class of what it reads, if there is just one."""

    def __init__(self, annotation: Any, serializer_for: "Callable[[Any], Serializer]") -> None:
        self.annotation = annotation
        self.serializer_for = serializer_for

    def write(self, value: Any) -> Written:
        """Raises `Unstorable`."""
        if type(value) is self.passthrough_type:
            return value, NO_HINT
        if self.is_simple and (text := self.json_if_lossless(value)):
            return Raw(text), NO_HINT
        return self._write(value)

    def read(self, text: Text, hint: Hint = NO_HINT) -> Any:
        """This runs the user's validators, so it may raise anything."""
        if hint is NO_HINT and self.native_decode:
            return self.native_decode(text)
        return (self.serializer_for(Any) if hint.open else self)._read(text, hint)

    def read_part(self, text: Text, hint: Hint, step: str) -> Any:
        """`read`, for a container. `step` leads from there to here."""
        try:
            return self.read(text, hint)
        except ValidationError as error:
            raise at_step(error, step) from None

    def read_back(self, text: Text, hint: Hint = NO_HINT) -> Any:
        """`read`, for a writer that checks its work. Raises `Unstorable`."""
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
        """The forms that this one hands parts of a value to."""
        return ()

    def serializers_at(self, key: str | int) -> "Iterable[Serializer]":
        """The forms that may read what stands under a key or an index of the JSON."""
        return ()

    def alternatives(self) -> "Sequence[Serializer]":
        """The members of a union, or else the form itself."""
        return (self,)

    def ignored_keys(self, text: Text) -> int:
        """How many keys of the JSON it would ignore. A union tries the nearest member first."""
        return 0

    @cached_property
    def name(self) -> str:
        """What a hint calls it, as a member of a union."""
        return str(getattr(self.cls, "__name__", "Any"))

    def walk(self, enters: "Callable[[Serializer], bool]" = lambda serializer: True) -> "Iterator[Serializer]":
        """This form and all below it, each once."""
        seen, waiting = {self}, [self]
        while waiting:
            yield (serializer := waiting.pop())
            if enters(serializer):
                waiting += (new := set(serializer.children()) - seen)
                seen |= new

    @cached_property
    def native_decode(self) -> Callable[[Text], Any] | None:
        """msgspec's reader, if it can stand in for this form."""
        if not all(serializer.is_native for serializer in self.walk()):
            return None
        try:
            return decoder(self.annotation)
        except Exception:  # it has many ways to say that it does not support a type
            return None

    @cached_property
    def is_simple(self) -> bool:
        return self.native_decode is not None and all(serializer.equality_suffices for serializer in self.walk())

    @cached_property
    def has_untyped_part(self) -> bool:
        return any(serializer.is_untyped for serializer in self.walk())

    @cached_property
    def can_lose_type(self) -> bool:
        return any(serializer.is_untyped or serializer.equals_other_types for serializer in self.walk())

    def require_exact_types(self, value: Any) -> None:
        """Raise `ValueError` if a part needs a hint to keep its type, although it would come back equal."""
        if type(value) is self._sole_container:
            return
        try:
            marshal.dumps(value, 2)  # it takes no subclass, and its later formats take longer
        except ValueError:
            if self.has_untyped_part or not _container_types(value) <= self._classes:
                raise

    @cached_property
    def _sole_container(self) -> Any:
        """Its class, if no part below it can lose its type."""
        return None if any(serializer.can_lose_type for serializer in self.children()) else self.cls

    @cached_property
    def _classes(self) -> set[type]:
        return {dict, *(serializer.cls for serializer in self.walk())}

    def json_if_lossless(self, value: Any) -> bytes | None:
        """The value's JSON, if that alone brings it back. Only for a form that `is_simple`."""
        assert self.native_decode is not None
        try:
            text = to_text(value)
            if value == self.native_decode(text):
                if self.can_lose_type:
                    self.require_exact_types(value)
                return text
        except RecursionError:
            raise
        except Exception:  # the walk will find the cause
            pass
        return None

    def refuse(self, value: Any) -> NoReturn:
        """For a value of another kind than the annotation names."""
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
    """The types of all the containers in a value."""
    found: set[type] = set()
    level = [value]
    while types := {cls for cls in set(map(type, level)) if issubclass(cls, dict | list | tuple | set | frozenset)}:
        found |= types
        level = gc.get_referents(*[part for part in level if type(part) in types])
    return found
