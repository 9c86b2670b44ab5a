"""Fair shares of the workers for tenants, and caps on what each may run and enqueue.

A tenant's jobs do not go straight to their queue. They wait in the tenant's own lines, behind a gate (see
`features/gates`). One keeper, the scheduler, releases only as many as the workers can soon start, and picks the lines
by their tenants' weights. So one tenant's backlog never stands in front of another's jobs.

Read `lines.py` first, then `scheduler.py`.

- `pools.py` and `states.py` are the scheduler's stored state, for each pool and for each tenant.
- `tier_table.py` and `tier_cache.py` find a tenant's tier.
- `quota.py` enforces `enqueue_rate`, without the scheduler.
"""

from functools import partial
from typing import TypedDict, Unpack

from msgspec import to_builtins

from duly.client import checks
from duly.client.core import Core
from duly.client.extend.stages import AdmitStage
from duly.client.jobs.audit import audited
from duly.client.jobs.queries import check_page
from duly.features.gates.routing import Gates
from duly.features.limits import Rate
from duly.features.tenants.lines import KIND, add_tenant_gate
from duly.features.tenants.listing import TenantInfo, describe, page_of_names
from duly.features.tenants.options import Tenants, Tier
from duly.features.tenants.other_lines import held_elsewhere
from duly.features.tenants.quota import Quota, RateLimited
from duly.features.tenants.tier_cache import TierCache
from duly.features.tenants.tier_table import TIERS_KEY, Override, TierTable, decode_tiers, store_override, store_tier
from duly.model.errors import InvalidOption
from duly.model.reads import RecordsByKey
from duly.runtime.procedures import read

__all__ = ["RateLimited", "Tenancy", "TenantInfo", "Tenants", "Tier"]


class TierFields(TypedDict, total=False):
    """The fields of a `Tier` that an override may change."""

    weight: int
    concurrency: int | None
    rate: Rate | None
    enqueue_rate: Rate | None


class Tenancy:
    """`app.tenants`, which shows tenants and changes their tiers. Changes are stored, and hold for all workers."""

    def __init__(self, core: Core, gates: Gates, tenants: Tenants | None) -> None:
        self._core = core
        self._tenants = tenants
        if tenants is None:
            return
        if not isinstance(tenants, Tenants):
            raise InvalidOption(
                f"tenants must be a Tenants, such as duly.Tenants(tiers); got {checks.kind_of(tenants)}."
            )
        from duly.features.tenants import pools, scheduler, threads  # most apps have no tenants

        self._tier_cache = TierCache(core, tenants)
        self._quota = Quota(core, self._tier_cache, TierTable(tenants))
        keeper = partial(scheduler.run_turn, gates, self._tier_cache, TierTable(tenants), tenants.policy)
        core.hooks.keepers[KIND] = keeper
        gates.sources.append(add_tenant_gate)
        core.hooks.on_worker.append(pools.CapacityWatcher)
        core.hooks.on_worker.append(threads.pass_tenants_to_threads)
        core.hooks.on_admit(self._quota.admit, stage=AdmitStage.QUOTA)
        core.ports.charge_tenant = self._quota.charge_in_turn

    def tiers(self) -> dict[str, Tier]:
        """Return the tiers in force: those in the code, except where `set_tier` has replaced or added one."""
        declared = self._declared()
        records = self._core.client.run(read(RecordsByKey([TIERS_KEY])))
        return {**declared.tiers, **decode_tiers(records[0].value if records else None)}

    def set_tier(self, name: str, tier: Tier | None) -> None:
        """Add a tier, or replace one that the code declares. None undoes that."""
        self._declared()
        if tier is not None and not isinstance(tier, Tier):
            raise InvalidOption(f"set_tier takes a Tier, such as duly.Tier(weight=5); got {checks.kind_of(tier)}.")
        setting = store_tier(name := checks.name("a tier's name", name), tier)
        self._core.client.run(audited(self._core, setting, "tenant.tier_set", tier=name, terms=to_builtins(tier)))
        self._quota.forget()

    def override(self, tenant: str, *, tier: str | None = None, **fields: Unpack[TierFields]) -> None:
        """Put one tenant in a tier, or change some of its tier's fields for it alone.

        This replaces the tenant's last override. Give only the tenant to clear it.
        """
        self._declared()
        tenant = checks.name("tenant", tenant)
        for field in fields.keys() - TierFields.__optional_keys__:
            raise checks.unknown_option(field, "override", ["tier", *TierFields.__optional_keys__])
        Tier(**fields)  # raises if a value is wrong
        override = Override("" if tier is None else checks.choice("tier", tier, self.tiers()), to_builtins(fields))
        details = {"tenant": tenant, "tier": tier, "terms": to_builtins(fields)}
        self._core.client.run(audited(self._core, store_override(tenant, override), "tenant.overridden", **details))
        self._quota.forget()

    def get(self, tenant: str, *, count_to: int = 10_000) -> TenantInfo:
        """Describe one tenant. Its waiting jobs are counted one by one, and no further than `count_to`."""
        names, tier_table = [checks.name("tenant", tenant)], TierTable(self._declared())
        held = self._core.client.run(held_elsewhere(names[0]))
        return self._core.client.run(describe(self._tier_cache, tier_table, names, held, count_to))[0]

    def list(self, *, count_to: int = 10_000, after: str = "", limit: int | None = None) -> list[TenantInfo]:
        """Return the tenants that have waiting or running jobs, or an override.

        They come in order of name: up to `limit` of them, starting past `after`.
        """
        tier_table = TierTable(self._declared())
        page, held = check_page(after, limit), self._core.client.run(held_elsewhere())
        names = self._core.client.run(page_of_names(*page, held))
        return self._core.client.run(describe(self._tier_cache, tier_table, names, held, count_to))

    def _declared(self) -> Tenants:
        if self._tenants is None:
            raise InvalidOption("this app has no tiers. Make it with duly.App(tenants=duly.Tenants(...)).")
        return self._tenants
