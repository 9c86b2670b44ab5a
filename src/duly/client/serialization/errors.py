"""The errors of writing and reading values. They name types and places, and never show a job's data."""

import re
from typing import Final

import msgspec

from duly.client.checks import kind_of
from duly.client.error_text import locate

_QUOTED_VALUE: Final = re.compile(r"(Invalid (?:enum )?value) .*?( - at `\$[^`]*`)?$", re.DOTALL)
_PLACE: Final = re.compile(r"(.*?)(?: - at (`key` in )?`\$([^`]*)`)?", re.DOTALL)


class Unstorable(Exception):
    """A value would not arrive as it was sent. `ValueCodec` turns this into the `InvalidValue` that users see.

    Each container that the error passes through adds a step, such as `.name` or `[3]`, to the front of `path`.
    """

    def __init__(self, problem: str, missing_annotation: str = "") -> None:
        self.problem = problem  # the rest of a sentence whose subject is the value
        self.missing_annotation = missing_annotation
        self.path = ""

    def at_step(self, step: str) -> "Unstorable":
        self.path = step + self.path
        return self


class NotFinite(Unstorable):
    """A float is NaN or infinite."""

    def __init__(self) -> None:
        super().__init__("is NaN or infinite, which JSON cannot hold. Pass None or a string")


class Unsupported(Unstorable):
    """A value is of a type that duly cannot store."""

    def __init__(self, value: object) -> None:
        super().__init__(f"must be plain data, a dataclass or a model: {kind_of(value)} cannot be stored as JSON")


def mismatch(error: Exception) -> Unstorable:
    """Return a writer's error for a value whose JSON raised `error` when it was read back."""
    return Unstorable(f"does not fit its annotation: {explain(error)}")


def at_step(error: msgspec.ValidationError, step: str) -> msgspec.ValidationError:
    """Add a container's step to the path in a reader's error, worded as msgspec would have."""
    found = _PLACE.fullmatch(str(error))
    assert found is not None
    return msgspec.ValidationError(f"{found[1]} - at {found[2] or ''}`${step}{found[3] or ''}`")


def missing_field(name: str) -> msgspec.ValidationError:
    return msgspec.ValidationError(f"Object missing required field `{name}`")


def unknown_field(name: str) -> msgspec.ValidationError:
    return msgspec.ValidationError(f"Object contains unknown field `{name}`")


def explain(error: Exception) -> str:
    """Say what a reader found wrong and where, without showing the value."""
    if not isinstance(error, ValueError | msgspec.MsgspecError):
        return f"reading it raised {locate(error)}"
    return _QUOTED_VALUE.sub(r"\1\2", str(error))
