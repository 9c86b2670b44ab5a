"""A breaker's stored state, and the rules by which it changes."""

from typing import Final, Literal, Self, TypeAlias

from msgspec import Struct, field, json

from duly.client import checks
from duly.features.breakers.options import Breaker
from duly.model.clock import SECOND

KIND: Final = "breaker"
FEATURE: Final = "breaker"
"""In a job's notes: its breaker's name, and the `serial` at which the keeper last let it through."""
PREFIX: Final = "breaker "
FAILED: Final = b"failed"

Position: TypeAlias = Literal["closed", "open", "half_open"]

_MOST_PROBES_REMEMBERED: Final = 1000


class StoredOptions(Struct, frozen=True, array_like=True):
    """A `Breaker`'s options, with times in microseconds. A worker that lacks the task reads them from the store."""

    failures: int
    window: int
    reset: int
    probes: int
    kills: bool  # `on_open="dead"`

    @classmethod
    def of(cls, breaker: Breaker) -> Self:
        window, reset = (round(checks.duration("", each) * SECOND) for each in (breaker.window, breaker.reset))
        return cls(breaker.failures, window, reset, breaker.probes, breaker.on_open == "dead")


class Circuit(Struct):
    """The stored state of one breaker."""

    serial: int = 0  # rises with each change of position
    position: Position = "closed"
    since: int = 0  # when it took this position
    options: StoredOptions | None = field(default=None, name="terms")
    failures: list[int] = []  # when they happened
    alarm: int = 0  # when the keeper's message to itself is due
    passed: int = 0  # probes that have succeeded
    probes: dict[int, int] = {}  # when each probe that has not ended was let through, by its permit id
    last_permit_id: int = field(default=0, name="last_ticket")

    def switch_to(self, position: Position, now: int) -> None:
        self.serial, self.position, self.since = max(self.serial + 1, now), position, now
        self.failures, self.passed, self.probes = [], 0, {}

    def recent_failures(self, now: int) -> list[int]:
        return [moment for moment in self.failures if self.options and moment > now - self.options.window]

    def probe_deadlines(self, options: StoredOptions, now: int) -> list[int]:
        """Return when each awaited probe will be overdue. An overdue one may still count, but another replaces it."""
        return [given + options.reset for given in self.probes.values() if given + options.reset > now]

    def issue(self, now: int) -> int:
        """Return a permit id for a new probe."""
        self.last_permit_id = max(self.last_permit_id + 1, self.serial)
        self.probes[self.last_permit_id] = now
        if len(self.probes) > _MOST_PROBES_REMEMBERED:
            del self.probes[min(self.probes)]
        return self.last_permit_id


def decode_circuit(stored: bytes) -> Circuit:
    return json.decode(stored, type=Circuit) if stored else Circuit()
