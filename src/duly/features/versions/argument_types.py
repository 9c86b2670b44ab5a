"""Checks stored arguments against the type that a migration step declares for them, with `arguments=`."""

from dataclasses import is_dataclass
from functools import cache
from typing import Any, get_origin

from msgspec import Struct

from duly.client.serialization.codec import DECODE_ERRORS, ValueCodec
from duly.client.serialization.errors import explain
from duly.client.tasks.definition import Definition
from duly.model.errors import InvalidOption, InvalidValue


def check(definition: Definition) -> None:
    """Reject a declared type that no job's arguments could fit."""
    for (version, _), declared in definition.earlier_arguments.items():
        subject = f"{definition.name}: arguments= of the step from version {version}"
        if not _has_named_fields(get_origin(declared) or declared):
            raise InvalidOption(
                f"{subject} must be a class with a field for each parameter: a dataclass, a TypedDict, an attrs "
                "class, a msgspec struct or a pydantic model."
            )
        try:
            _codec_of(declared)
        except Exception as error:  # it runs the code of the user's classes and their libraries
            raise InvalidOption(f"{subject} cannot be checked: {error}.") from None


def check_body(declared: Any, body: bytes, version: int) -> None:
    """Raise `InvalidValue` if a body does not fit the type that is declared for its version."""
    try:
        _codec_of(declared).decode(body)
    except DECODE_ERRORS as error:
        text = f"they are not a {declared.__name__}, as the step from version {version} requires: {explain(error)}"
        raise InvalidValue(text) from None


def _has_named_fields(kind: Any) -> bool:
    if not isinstance(kind, type):
        return False
    marks = ("__total__", "__attrs_attrs__", "__pydantic_validator__")
    return is_dataclass(kind) or issubclass(kind, Struct) or any(hasattr(kind, mark) for mark in marks)


@cache
def _codec_of(declared: Any) -> ValueCodec:
    return ValueCodec("arguments", declared)
