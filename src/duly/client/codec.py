"""Values to JSON and back, by their annotations. What would come back changed is refused."""

import marshal
import re
from collections.abc import Callable
from functools import cache
from pathlib import PurePath
from typing import Any, Final, get_args

import msgspec

from duly.client.checks import kind_of
from duly.client.difference import NOT_FINITE, difference, holds_non_finite, is_open
from duly.client.errors import locate
from duly.model.errors import InvalidValue

MAX_DEPTH: Final = 100
_NOT_STRUCTURE: Final = bytes(set(range(256)) - set(b'"[]{}'))
_AS_BRACKETS: Final = bytes.maketrans(b"{}", b"[]")
_QUOTED_VALUE: Final = re.compile(r"(Invalid (?:enum )?value) .*?( - at `\$[^`]*`)?$", re.DOTALL)


def _encode_other(value: Any) -> Any:
    if hasattr(type(value), "model_dump_json"):
        return msgspec.Raw(value.model_dump_json(by_alias=True, round_trip=True))
    if isinstance(value, PurePath):
        return str(value)
    if value is None or isinstance(value, bool | tuple | frozenset):  # as values, these never come here
        raise TypeError(f"{kind_of(value)} cannot be a key in JSON. Use strings or numbers as keys")
    raise TypeError(f"{kind_of(value)} cannot be stored as JSON. Pass plain data, a dataclass, a model or an id")


def _field_names(kind: Any, seen: set[int]) -> set[str | None]:
    """Of the pydantic models anywhere in a type."""
    if id(kind) in seen:
        return set()
    seen.add(id(kind))
    fields = getattr(kind, "model_fields", {}) if isinstance(kind, type) else {}
    inner = [*get_args(kind), *(field.annotation for field in fields.values())]
    return {*fields, *(field.alias for field in fields.values())}.union(*(_field_names(each, seen) for each in inner))


def _decode_other(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate_json"):
        try:
            return kind.model_validate_json(msgspec.json.encode(value))
        except ValueError as error:
            first = error.errors()[0]  # type: ignore[attr-defined]  # its own text would show the data
            known = _field_names(kind, set())  # any other text in the path may be a dict's key
            path = ".".join(str(part) if part in known or isinstance(part, int) else "*" for part in first["loc"])
            field = f" field `{path}`:" if path else ""
            raise ValueError(f"Invalid {kind.__name__}:{field} {first['type']}") from None
    if kind is object:
        return value
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return kind(value)
    name = getattr(kind, "__qualname__", kind)
    raise TypeError(f"{name} is not a type that JSON can hold. Annotate it with a concrete one, such as list")


_encode: Final = msgspec.json.Encoder(enc_hook=_encode_other).encode


def encode(value: object, limit: int) -> bytes:
    try:
        stored = _encode(value)
    except RecursionError:
        raise InvalidValue(f"it nests more than {MAX_DEPTH} levels deep, or contains itself. Flatten it.") from None
    except UnicodeError:
        raise InvalidValue("a string holds a lone surrogate, which is not text. Pass bytes instead.") from None
    except (TypeError, ValueError, OverflowError, msgspec.MsgspecError) as error:
        raise InvalidValue(f"{error}.") from None
    if len(stored) > 2 * MAX_DEPTH and _is_too_deep(stored):
        raise InvalidValue(f"it nests more than {MAX_DEPTH} levels deep. Flatten it.")
    if len(stored) > limit:
        raise InvalidValue(
            f"it takes {len(stored):,} bytes, over the limit of {limit:,}. Store the data elsewhere and pass its "
            "address, or raise App(max_size=...)."
        )
    return stored


def _is_too_deep(stored: bytes) -> bool:
    # `replace` counts by `memchr`, which on long text is eight times as fast as `count`.
    if len(stored) - len(stored.replace(b"[", b"", MAX_DEPTH + 1).replace(b"{", b"", MAX_DEPTH + 1)) <= MAX_DEPTH:
        return False
    structure = stored.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_BRACKETS, _NOT_STRUCTURE)
    brackets = b"".join(structure.split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")  # each pass peels the innermost level
    return bool(brackets)


def decode(stored: bytes | msgspec.Raw) -> Any:
    """A stored value, for a reader that has no annotation for it."""
    return msgspec.json.decode(stored)


def plain_json(stored: bytes | msgspec.Raw) -> msgspec.Raw:
    """A stored value as plain JSON, for a program in another language."""
    return msgspec.Raw(stored)


def shown_json(stored: bytes | msgspec.Raw) -> msgspec.Raw:
    """A stored value as plain JSON, for people to look at."""
    return msgspec.Raw(stored)


def decoder(annotation: Any) -> Callable[[bytes | msgspec.Raw], Any]:
    """Raises TypeError for an annotation that JSON cannot be read by. The decoder raises one of `DECODE_ERRORS`."""
    return msgspec.json.Decoder(annotation, dec_hook=_decode_other).decode


DECODE_ERRORS: Final = (Exception,)  # decoding runs the user's validators, which may raise anything


def explain(error: Exception) -> str:
    """What a decoder found wrong and where, without the value."""
    if not isinstance(error, ValueError | msgspec.MsgspecError):
        return f"reading it raised {locate(error)}"
    return _QUOTED_VALUE.sub(r"\1\2", str(error))


class Shape:
    """One annotated value: a parameter, a result, or plain data."""

    def __init__(self, label: str, annotation: Any = Any, advice: str = "") -> None:
        self.label = label
        self.annotation = annotation
        self.decode = decoder(annotation)
        self._type = msgspec.inspect.type_info(annotation)
        self.loose = _has_any(self._type, set())
        self._advice = advice
        try:
            self.takes_none = self.decode(b"null") is None
        except DECODE_ERRORS:
            self.takes_none = False

    def dump(self, value: object, limit: int) -> bytes:
        stored = encode(value, limit)
        try:
            arrived = self.decode(stored)
        except DECODE_ERRORS as error:
            raise self.misfit(value, error) from None
        self.check(value, arrived)
        return stored

    def check(self, value: Any, arrived: object) -> None:
        try:
            if value == arrived:
                if self.loose:
                    # Refuses subclasses, such as an enum that equals the number it arrives as. Later versions of the
                    # format take longer, to track shared objects.
                    marshal.dumps(value, 2)
                return
        except Exception:  # or the value's own `==` has raised
            pass
        if found := difference(value, arrived, self.label, self._type):
            advice = self._advice.format(found.annotation) if found.annotation else ""
            if found.annotation and found.path != self.label and "{}" in self._advice:
                advice = f"Annotate `{self.label}` in full, with {found.annotation} for that part."
            raise InvalidValue(f"{found.text}. {advice}".strip())

    def misfit(self, value: object, error: Exception) -> InvalidValue:
        if holds_non_finite(value):
            return InvalidValue(f"{'' if isinstance(value, float) else 'a number in '}`{self.label}` {NOT_FINITE}.")
        return InvalidValue(f"`{self.label}` does not fit its annotation: {explain(error)}.")


def _has_any(node: object, seen: set[int]) -> bool:
    """Whether some part of a type is left open, so that only the value says what it is."""
    if isinstance(node, msgspec.inspect.AnyType | msgspec.inspect.CustomType):
        return is_open(node)
    if id(node) in seen or not isinstance(node, msgspec.inspect.Type | msgspec.inspect.Field | tuple):
        return False
    seen.add(id(node))
    parts = node if isinstance(node, tuple) else msgspec.structs.astuple(node)
    return any(_has_any(part, seen) for part in parts)


@cache
def plain_data(label: str) -> Shape:
    return Shape(label, Any, "Use strings, numbers, lists and dicts with string keys.")
