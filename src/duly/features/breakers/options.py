"""The option with which users declare a circuit breaker: `Breaker`."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from duly.client import checks
from duly.client.checks import Duration
from duly.model.errors import InvalidOption


class Breaker(Struct, frozen=True):
    """A circuit breaker. `failures` failed attempts within `window`, over all workers, open it.

    Its jobs then wait, or go dead. After `reset` it lets `probes` jobs through. If they all succeed it closes, and if
    one fails it opens again. Tasks that give the same `name` share the breaker.
    """

    name: str
    failures: int = 5
    window: Duration = 30
    reset: Duration = 60
    probes: int = 3
    on_open: Literal["wait", "dead"] = "wait"

    def __post_init__(self) -> None:
        force_setattr(self, "name", checks.name("a Breaker's name", self.name))
        checks.integer("failures", self.failures, 1, 10_000)
        force_setattr(self, "window", checks.duration("window", self.window, zero=False))
        force_setattr(self, "reset", checks.duration("reset", self.reset, zero=False))
        checks.integer("probes", self.probes, 1, 100)
        checks.choice("on_open", self.on_open, ("wait", "dead"))


def check_breaker(option: str, value: object) -> Breaker:
    if not isinstance(value, Breaker):
        raise InvalidOption(f'{option} must be a Breaker, such as duly.Breaker("stripe"); got {checks.kind_of(value)}.')
    return value
