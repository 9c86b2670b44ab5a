"""The options of a buffer that can change while it runs."""

from collections.abc import Mapping
from typing import Any, Final, Literal, TypeAlias, TypedDict

from msgspec import Struct

from duly.client import checks
from duly.client.checks import Duration
from duly.client.options import OptionCheck
from duly.client.retry import Retry

WhenFull: TypeAlias = Literal["raise", "block", "drop_oldest"]


class BufferOptions(TypedDict, total=False):
    """The keyword arguments of `Buffer.configure`."""

    size: int | None
    interval: Duration | None
    capacity: int
    retries: int | Retry
    when_full: WhenFull


class Settings(Struct, frozen=True):
    """A buffer's current options, checked."""

    size: int | None
    interval: float | None
    capacity: int
    retries: Retry
    when_full: WhenFull


_CHECKS: Final[dict[str, OptionCheck]] = {
    "size": lambda option, value: None if value is None else checks.integer(option, value, 1),
    "interval": lambda option, value: checks.duration_or_none(option, value, zero=False),
    "capacity": lambda option, value: checks.integer(option, value, 1),
    "retries": lambda option, value: value if isinstance(value, Retry) else Retry(checks.integer(option, value, 0)),
    "when_full": lambda option, value: checks.choice(option, value, ("raise", "block", "drop_oldest")),
}


def checked(given: Mapping[str, object]) -> dict[str, Any]:
    """Return these options checked and converted. Raises `InvalidOption`."""
    for option in given.keys() - _CHECKS.keys():
        raise checks.unknown_option(option, "configure()", _CHECKS)
    return {option: _CHECKS[option](option, value) for option, value in given.items()}
