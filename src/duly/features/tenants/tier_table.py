"""Stores the tiers and overrides that are set at run time, and finds a tenant's tier from those and the code's."""

from typing import Any, Final

from msgspec import Struct, convert, json, to_builtins

from duly.client.extend.events import log
from duly.features.tenants.lines import CHECK_ALL, CHECK_TENANT, KIND, SCHEDULER_KEY
from duly.features.tenants.options import Tenants, Tier
from duly.model.reads import RecordsByKey
from duly.model.writes import ABSENT, Delete, Post, Put, Refusal
from duly.runtime.procedures import Procedure, read, write

TIERS_KEY: Final = "tenants' tiers"
OVERRIDE_PREFIX: Final = "tenant override "
CAPPED_PREFIX: Final = "tenant capped "
"""Marks each tenant whose override has an enqueue rate. While there is none, producers need not read overrides."""

_MOST_WARNINGS: Final = 100


class Override(Struct, omit_defaults=True):
    """What `app.tenants.override` has stored for one tenant."""

    tier: str = ""
    fields: dict[str, Any] = {}


def decode_override(stored: bytes | None) -> Override | None:
    return json.decode(stored, type=Override) if stored else None


def decode_tiers(stored: bytes | None) -> dict[str, Tier]:
    return json.decode(stored, type=dict[str, Tier]) if stored else {}


class TierTable:
    """The tiers in force. A table outlasts many turns, so that it warns only once of each unknown tier."""

    def __init__(self, tenants: Tenants) -> None:
        self.tiers = dict(tenants.tiers)
        self._tenants = tenants
        self._stored: bytes | None = None
        self._unknown: set[str] = set()

    def update(self, stored: bytes | None) -> None:
        """Apply the record of stored tiers, which is None if there is no such record."""
        if stored != self._stored:
            self.tiers, self._stored = {**self._tenants.tiers, **decode_tiers(stored)}, stored

    def resolve(self, answer: str | None, override: Override | None) -> tuple[str, Tier]:
        """Return the name of a tenant's tier, and that tier with the override applied. `answer` is from `tier_of`."""
        tiers = self.tiers
        name = (override and override.tier) or answer or self._tenants.default
        if name not in tiers:
            if name not in self._unknown and len(self._unknown) < _MOST_WARNINGS:
                self._unknown.add(name)
                log.warning("there is no tier named %r; its tenants get the default tier", name)
            name = self._tenants.default
        if override and override.fields:
            return name, convert(to_builtins(tiers[name]) | override.fields, Tier)
        return name, tiers[name]


def store_tier(name: str, tier: Tier | None) -> Procedure[None]:
    """Edit the record of stored tiers, trying again if another process edits it first."""
    while True:
        records = yield from read(RecordsByKey([TIERS_KEY]))
        stored, stamp = (records[0].value, records[0].stamp) if records else (None, ABSENT)
        tiers = {each: value for each, value in (decode_tiers(stored) | {name: tier}).items() if value}
        record = Put(TIERS_KEY, json.encode(tiers), stamp) if tiers else Delete(TIERS_KEY, stamp)
        if (yield from write((record, Post(KIND, SCHEDULER_KEY, CHECK_ALL)))) is None:
            return


def store_override(tenant: str, override: Override) -> Procedure[Refusal | None]:
    """Replace a tenant's override, or delete it if the new one is empty, and tell the scheduler."""
    key, capped_key = OVERRIDE_PREFIX + tenant, CAPPED_PREFIX + tenant
    record = Put(key, json.encode(override)) if override.tier or override.fields else Delete(key)
    capped = Put(capped_key, b"") if override.fields.get("enqueue_rate") else Delete(capped_key)
    return write((record, capped, Post(KIND, SCHEDULER_KEY, CHECK_TENANT + tenant.encode())))
