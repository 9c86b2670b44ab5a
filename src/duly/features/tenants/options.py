"""The options with which users declare tenants: `Tenants` and `Tier`."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from duly.client import checks
from duly.client.checks import Duration
from duly.features.limits.options import Rate, check_rate
from duly.model.errors import InvalidOption

MAX_WEIGHT: Final = 1000


class Tier(Struct, frozen=True, kw_only=True):
    """A class of tenants. Its fields apply to each tenant separately, over all workers and queues.

    `weight` is the tenant's share of busy workers. At most `concurrency` of its jobs run at once, and they are released
    no faster than `rate`. Past `enqueue_rate`, `enqueue` raises `RateLimited`.
    """

    weight: int = 1
    concurrency: int | None = None
    rate: Rate | None = None
    enqueue_rate: Rate | None = None

    def __post_init__(self) -> None:
        checks.integer("weight", self.weight, 1, MAX_WEIGHT)
        if self.concurrency is not None:
            checks.integer("concurrency", self.concurrency, 1)
        check_rate("rate", self.rate)
        check_rate("enqueue_rate", self.enqueue_rate)


class Tenants(Struct, frozen=True):
    """An app's tiers, and how its tenants share the workers: by weight, equally, or strictly, the heaviest first.

    `tier_of` takes a tenant and returns the name of its tier. The answer is cached for `refresh`. `default` is the tier
    of a tenant for which it returns None. Unless you name one, that is the first tier.
    """

    tiers: Mapping[str, Tier] = {}
    tier_of: Callable[[str], str | Awaitable[str | None] | None] | None = None
    policy: Literal["weighted", "equal", "strict"] = "weighted"
    default: str = ""
    refresh: Duration = 60

    def __post_init__(self) -> None:
        if not isinstance(self.tiers, Mapping) or not all(isinstance(tier, Tier) for tier in self.tiers.values()):
            raise InvalidOption('tiers must be a dict of Tiers by name, such as {"free": duly.Tier(concurrency=2)}.')
        tiers = {checks.name("a tier's name", name): tier for name, tier in self.tiers.items()} or {"default": Tier()}
        force_setattr(self, "tiers", tiers)
        force_setattr(self, "default", checks.choice("default", self.default or next(iter(tiers)), tiers))
        force_setattr(self, "refresh", checks.duration("refresh", self.refresh, zero=False))
        checks.choice("policy", self.policy, ("weighted", "equal", "strict"))
        if self.tier_of is not None and not callable(self.tier_of):
            raise InvalidOption(
                f"tier_of must be a function from a tenant to its tier's name; got {checks.kind_of(self.tier_of)}."
            )
