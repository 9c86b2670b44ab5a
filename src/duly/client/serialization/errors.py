"""What goes wrong as a value is written or read. These errors name types and places, and never show a value."""

import re
from typing import Final

import msgspec

from duly.client.checks import kind_of
from duly.client.error_text import locate

_QUOTED_VALUE: Final = re.compile(r"(Invalid (?:enum )?value) .*?( - at `\$[^`]*`)?$", re.DOTALL)
_PLACE: Final = re.compile(r"(.*?)(?: - at (`key` in )?`\$([^`]*)`)?", re.DOTALL)


class Unstorable(Exception):
    """A value would not arrive as it was sent. Each container that the error passes adds its step to `path`."""

    def __init__(self, problem: str, missing_annotation: str = "") -> None:
        self.problem = problem  # the rest of a sentence whose subject is the value
        self.missing_annotation = missing_annotation
        self.path = ""

    def at_step(self, step: str) -> "Unstorable":
        self.path = step + self.path
        return self


class NotFinite(Unstorable):
    def __init__(self) -> None:
        super().__init__("is NaN or infinite, which JSON cannot hold. Pass None or a string")


class Unsupported(Unstorable):
    def __init__(self, value: object) -> None:
        super().__init__(f"must be plain data, a dataclass or a model: {kind_of(value)} cannot be stored as JSON")


def mismatch(error: Exception) -> Unstorable:
    return Unstorable(f"does not fit its annotation: {explain(error)}")


def at_step(error: msgspec.ValidationError, step: str) -> msgspec.ValidationError:
    """A reader's error, as msgspec would word it if it had also read the container."""
    found = _PLACE.fullmatch(str(error))
    assert found is not None
    return msgspec.ValidationError(f"{found[1]} - at {found[2] or ''}`${step}{found[3] or ''}`")


def missing_field(name: str) -> msgspec.ValidationError:
    return msgspec.ValidationError(f"Object missing required field `{name}`")


def unknown_field(name: str) -> msgspec.ValidationError:
    return msgspec.ValidationError(f"Object contains unknown field `{name}`")


def explain(error: Exception) -> str:
    """What a reader found wrong and where, without the value."""
    if not isinstance(error, ValueError | msgspec.MsgspecError):
        return f"reading it raised {locate(error)}"
    return _QUOTED_VALUE.sub(r"\1\2", str(error))
