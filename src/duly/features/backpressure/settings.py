"""Backpressure's public types: its thresholds, a queue's status, and the error for a full queue."""

from collections.abc import Collection
from typing import Final, Literal, TypeAlias, get_args

from msgspec import Struct
from msgspec.structs import force_setattr

from duly.client import checks
from duly.client.checks import Duration
from duly.model.errors import DulyError, InvalidOption

OPTION: Final = "wait_for_room"

Level: TypeAlias = Literal["normal", "warning", "critical"]
Cause: TypeAlias = Literal["depth", "errors"]
Waiting: TypeAlias = Literal["ready", "held", "scheduled"]

_WAITING: Final = get_args(Waiting)


class Backpressure(Struct, frozen=True, kw_only=True):
    """The thresholds of one queue. At a warning its workers slow down; at the critical level it also takes no new job.

    Depth is the number of its jobs in `states`. The error rate is the share of attempts that failed within `window`,
    and counts once there are `min_attempts`. A level lasts for `cooldown` after its threshold was last met. Depth
    slows workers for two cool-downs at most, and with `slow_for_depth=False` not at all.
    """

    warning_depth: int | None = None
    critical_depth: int | None = None
    warning_errors: float | None = None
    critical_errors: float | None = None
    window: Duration = 60
    min_attempts: int = 20
    cooldown: Duration = 5
    states: Collection[Waiting] = ("ready", "held")
    slow_for_depth: bool = True

    def __post_init__(self) -> None:
        for option in ("warning_depth", "critical_depth"):
            if (depth := getattr(self, option)) is not None:
                checks.integer(option, depth, 1)
        for option in ("warning_errors", "critical_errors"):
            if (rate := getattr(self, option)) is not None and not checks.fraction(option, rate):
                raise InvalidOption(f"{option} must be above 0, or it is always met. For one in ten, write 0.1.")
        for cause in ("depth", "errors"):
            warning, critical = self.thresholds(cause)
            if warning and critical and warning >= critical:
                raise InvalidOption(f"warning_{cause} must be under critical_{cause}; got {warning} and {critical}.")
        if not any(self.thresholds("depth") + self.thresholds("errors")):
            raise InvalidOption("this Backpressure has no threshold. Give it one, such as critical_depth=100_000.")
        checks.integer("min_attempts", self.min_attempts, 1)
        for option in ("window", "cooldown"):
            force_setattr(self, option, checks.duration(option, getattr(self, option), zero=False))
        if not isinstance(self.states, list | tuple | set | frozenset) or not self.states:
            raise InvalidOption('states must be a list of the states that count as depth, such as ["ready", "held"].')
        force_setattr(self, "states", tuple(checks.choice("each of states", each, _WAITING) for each in self.states))
        if not isinstance(self.slow_for_depth, bool):
            raise InvalidOption(f"slow_for_depth must be True or False; got {checks.kind_of(self.slow_for_depth)}.")

    def thresholds(self, cause: Cause) -> tuple[float | None, float | None]:
        if cause == "depth":
            return self.warning_depth, self.critical_depth
        return self.warning_errors, self.critical_errors


class Pressure(Struct, frozen=True):
    """A queue's pressure. `error_rate` is None with too few attempts, and `share` is of each worker's slots."""

    queue: str
    level: Level
    cause: Cause | None
    depth: int
    error_rate: float | None
    share: float


class QueueFull(DulyError):
    """The queue is at its critical level, so the job was not stored. `cause` is "depth" or "errors"."""

    def __init__(self, message: str, queue: str, cause: Cause, depth: int, error_rate: float | None) -> None:
        super().__init__(message, queue, cause, depth, error_rate)
        self.queue = queue
        self.cause = cause
        self.depth = depth
        self.error_rate = error_rate

    def __str__(self) -> str:
        return str(self.args[0])
