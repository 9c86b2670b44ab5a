"""The options with which users declare limits: `Limit` and `Rate`."""

from collections.abc import Callable
from inspect import iscoroutinefunction

from msgspec import Struct
from msgspec.structs import force_setattr

from duly.client import checks
from duly.client.checks import Duration
from duly.model.errors import InvalidOption


class Rate(Struct, frozen=True):
    """A rate: at most `count` jobs start in any stretch of `per`. They may all start at once."""

    count: int
    per: Duration = 1

    def __post_init__(self) -> None:
        checks.integer("a Rate's count", self.count, 1)
        force_setattr(self, "per", checks.duration("per", self.per, zero=False))


class Limit(Struct, frozen=True, kw_only=True):
    """A limit over all workers: at most `concurrency` jobs run at once, and they start no faster than `rate`.

    `by` gives each key a limit of its own. With `cost`, a job counts as that many against `concurrency` and `rate`.
    Each of the two is a parameter's name, or a function of the parameters that it names. `cost` may also be a number.

    Tasks that give the same `name` share the limit. With `ordered`, jobs run one at a time in their order of arrival,
    and each finishes before the next starts.
    """

    concurrency: int | None = None
    rate: Rate | None = None
    by: str | Callable[..., object] | None = None
    cost: str | int | Callable[..., float] | None = None
    name: str | None = None
    ordered: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.ordered, bool):
            raise InvalidOption(f"ordered must be True or False; got {checks.kind_of(self.ordered)}.")
        if self.concurrency is not None:
            checks.integer("concurrency", self.concurrency, 1)
        if self.ordered:
            if self.concurrency not in (None, 1):
                raise InvalidOption(
                    "jobs that run side by side have no order, so ordered=True needs concurrency=1. To keep order for "
                    "each key and cap the total, write limit=[Limit(ordered=True, by=...), Limit(concurrency=...)]."
                )
            force_setattr(self, "concurrency", 1)
        check_rate("rate", self.rate)
        if self.concurrency is None and self.rate is None:
            raise InvalidOption("this Limit limits nothing. Give it concurrency=, rate= or ordered=True.")
        if self.by is not None:
            force_setattr(self, "by", _check_selector("by", self.by))
        if self.cost is not None:
            cost = self.cost
            is_fixed = isinstance(cost, int)
            force_setattr(self, "cost", checks.integer("cost", cost, 0) if is_fixed else _check_selector("cost", cost))
            if self.ordered and self.rate is None:
                raise InvalidOption("ordered jobs run one at a time whatever they cost. Add rate=, or leave out cost=.")
        if self.name is not None:
            force_setattr(self, "name", checks.name("a Limit's name", self.name))


def _check_selector(option: str, value: object) -> object:
    if isinstance(value, str):
        return checks.name(f"{option}, the name of a parameter,", value)
    if not callable(value) or iscoroutinefunction(value):
        raise InvalidOption(
            f"{option} must be the name of a parameter, or a function of parameters that is not async, as in "
            f"{option}=lambda text: len(text); got {checks.kind_of(value)}."
        )
    return value


def check_rate(option: str, value: object) -> None:
    if value is not None and not isinstance(value, Rate):
        raise InvalidOption(f"{option} must be a Rate, such as duly.Rate(100, per=60); got {checks.kind_of(value)}.")


def seconds_of(rate: Rate) -> float:
    """Return a rate's period in seconds."""
    return checks.duration("per", rate.per)


def check_limits(option: str, value: object) -> tuple[Limit, ...]:
    limits = tuple(value) if isinstance(value, list | tuple) else (value,)
    for limit in limits:
        if not isinstance(limit, Limit):
            raise InvalidOption(
                f"{option} must be a Limit or a list of them, such as duly.Limit(concurrency=5) or "
                f"duly.Limit(rate=duly.Rate(100, per=60)); got {checks.kind_of(limit)}."
            )
    if sum(limit.ordered for limit in limits) > 1:
        raise InvalidOption("a job can keep its place in only one order. Set ordered=True on one of its limits.")
    return limits
