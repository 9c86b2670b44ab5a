"""Encodes values for the store and decodes them again, guided by their annotations.

A value that would not come back as it was sent is refused at once, where the sender can still see the error.
"""

from contextlib import suppress
from functools import cache
from typing import Any, Final

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from duly.client.serialization.errors import Unstorable, mismatch
from duly.client.serialization.external_json import checked_json
from duly.client.serialization.hints import NO_HINT, Hint, Json, Text, Written, has_hints, masked, pack, unpack
from duly.client.serialization.introspection.annotations import Unresolved
from duly.client.serialization.json_size import is_deeper
from duly.client.serialization.json_text import Unparsed, to_text
from duly.client.serialization.serializers.base import Serializer
from duly.client.serialization.serializers.lookup import serializer_for
from duly.client.serialization.serializers.pydantic_models import ModelSerializer
from duly.client.serialization.serializers.scalars import ScalarSerializer
from duly.client.serialization.serializers.untyped import OwnClass
from duly.model.errors import InvalidValue

MAX_DEPTH: Final = 100
DECODE_ERRORS: Final = (Exception,)  # decoding runs the user's validators, which may raise anything
_ENCODE_ERRORS: Final = (RecursionError, TypeError, ValueError, OverflowError, msgspec.MsgspecError)


class ValueCodec:
    """Encodes and decodes one annotated value, such as a parameter or a result.

    `label` names the value in errors. `advice` tells the user how to annotate it, with `{}` for the type. A `lenient`
    codec stores a value that does not fit the annotation as if there were no annotation.

    The constructor raises if the annotation is not a type that can be stored.
    """

    def __init__(self, label: str, annotation: Any = Any, advice: str = "", lenient: bool = False) -> None:
        self.label = label
        self.serializer = serializer_for(annotation)
        self._advice = advice
        self._lenient = lenient
        _check_annotation(self.serializer)
        try:
            self.takes_none = self.decode(b"null") is None
        except DECODE_ERRORS:
            self.takes_none = False

    def dump(self, value: object, limit: int) -> bytes:
        """Return the bytes to store, at most `limit` of them. Raises `InvalidValue`."""
        return pack_checked(*self.write(value), limit)

    def decode(self, stored: Text) -> Any:
        """Return the value that was stored. Raises one of `DECODE_ERRORS`."""
        return self.serializer.read(*unpack(stored))

    def write(self, value: object, exact: bool = True) -> Written:
        """Return the value's JSON and its hint, not yet packed. Raises `InvalidValue`.

        Unless `exact`, the value may also be given as its JSON: a UUID as a string, or a dataclass as a dict.
        """
        serializer = self.serializer
        if type(value) is serializer.passthrough_type:
            return value, NO_HINT
        try:
            return serializer.write_if_lossless(value) or self._write(value, exact)
        except Unstorable as error:
            raise self._refusal(error) from None
        except _ENCODE_ERRORS as error:
            raise _invalid(error) from None

    def _write(self, value: object, exact: bool) -> Written:
        serializer = self.serializer
        if type(value) is Unparsed:
            return Raw(checked_json(serializer, value.text)), NO_HINT
        try:
            data, hint = serializer.write(value)
            checks_itself = serializer.is_untyped or type(serializer) in (ModelSerializer, ScalarSerializer)
            if not checks_itself:
                serializer.read_back(data := Raw(to_text(data)), hint)
            return data, hint
        except Unstorable:
            if not exact and (text := _as_json(value)) is not None:
                return Raw(checked_json(serializer, text)), NO_HINT
            if exact and self._lenient:
                with suppress(Unstorable):
                    data, hint = serializer_for(Any).write(value)
                    return data, replace(hint, open=True)
            raise

    def mismatch(self, error: Exception) -> InvalidValue:
        """Return the error to show to the sender of JSON for which `decode` raised `error`."""
        return self._refusal(mismatch(error))

    def _refusal(self, error: Unstorable) -> InvalidValue:
        advice = ""
        if kind := error.missing_annotation:
            advice = self._advice.format(kind)
            if error.path and "{}" in self._advice:
                advice = f"Annotate `{self.label}` in full, with {kind} for that part."
            if any(part.annotation is Unresolved for part in self.serializer.walk()):
                advice = (
                    "If it has one, define or import every name in it at the top of the module, outside "
                    "`if TYPE_CHECKING`."
                )
        return InvalidValue(f"`{self.label}{error.path}` {error.problem}. {advice}".strip())


def _check_annotation(serializer: Serializer) -> None:
    """Build what serializers otherwise build at first use, so that a bad annotation fails when it is declared."""
    for part in serializer.walk(enters=lambda part: not isinstance(part, ModelSerializer)):  # pydantic reads its own
        if isinstance(part, ScalarSerializer):
            _ = part.decode
    list(serializer.walk())  # this resolves the fields of models too


@cache
def untyped_codec(label: str) -> ValueCodec:
    """Return the codec for a value that has no place for an annotation, such as a job's `meta`."""
    return ValueCodec(label, Any, "Pass its fields or its value instead.")


def decode(stored: Text | str) -> Any:
    """Decode a stored value without knowing its annotation. Any part that had one is returned as plain JSON data."""
    return serializer_for(Any).read(*unpack(stored.encode() if isinstance(stored, str) else stored))


def plain_json(stored: Text) -> Raw:
    """Return a stored value's JSON without its hints, for a program in another language."""
    return Raw(unpack(stored)[0])


def masked_json(stored: Text) -> Raw:
    """Return a stored value's JSON with its secrets masked, for people to read.

    A damaged value is returned as it is.
    """
    if has_hints(stored):
        with suppress(ValueError, RecursionError):
            return Raw(to_text(masked(*unpack(stored))))
    return Raw(stored)


def to_json(value: object) -> bytes:
    """Return the plain JSON of any value that can be stored, without hints. Raises `InvalidValue`."""
    try:
        return _to_text(value)
    except InvalidValue:  # it has a part that msgspec does not know
        return _to_text(ValueCodec("value", OwnClass).write(value)[0])


def encode(value: object, limit: int) -> bytes:
    """Return `to_json(value)`, after checking its size and depth."""
    return pack_checked(Raw(to_json(value)), NO_HINT, limit)


def pack_checked(data: Json, hint: Hint, limit: int) -> bytes:
    """Return the bytes to store for what `ValueCodec.write` gave. Raises `InvalidValue` if too deep or too large."""
    text = _to_text(data)
    if len(text) > 2 * MAX_DEPTH and is_deeper(text, MAX_DEPTH):
        raise InvalidValue(f"it nests more than {MAX_DEPTH} levels deep. Flatten it.")
    if len(stored := pack(text, hint)) > limit:
        raise InvalidValue(
            f"it takes {len(stored):,} bytes, over the limit of {limit:,}. Store the data elsewhere and pass its "
            "address, or raise App(max_size=...)."
        )
    return stored


def _to_text(data: Json) -> bytes:
    try:
        return to_text(data)
    except _ENCODE_ERRORS as error:
        raise _invalid(error) from None


def _invalid(error: Exception) -> InvalidValue:
    if isinstance(error, RecursionError):
        return InvalidValue(f"it nests more than {MAX_DEPTH} levels deep, or contains itself. Flatten it.")
    if isinstance(error, UnicodeError):
        return InvalidValue("a string holds a lone surrogate, which is not text. Pass bytes instead.")
    return InvalidValue(f"{error}.")


def _as_json(value: object) -> bytes | None:
    """Return the value's JSON if the value is plain JSON data, and otherwise None."""
    with suppress(TypeError, OverflowError):
        if msgspec.json.decode(text := to_text(value)) == value:
            return text
    return None
