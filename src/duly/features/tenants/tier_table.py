"""A tenant's terms: its tier as the code declares it, under whatever has been changed at run time."""

from typing import Any, Final

from msgspec import Struct, json, to_builtins

from duly.client.extend.events import log
from duly.features.limits import Rate
from duly.features.tenants.options import Tenants, Tier

TIERS_KEY: Final = "tenants' tiers"
OVERRIDE_PREFIX: Final = "tenant override "
CAPPED_PREFIX: Final = "tenant capped "
"""Marks each tenant whose override has an enqueue rate, so that producers need not look while there is none."""

_MOST_WARNINGS: Final = 100


class Override(Struct, omit_defaults=True):
    tier: str = ""
    fields: dict[str, Any] = {}


def decode_override(stored: bytes | None) -> Override | None:
    return json.decode(stored, type=Override) if stored else None


def decode_tiers(stored: bytes | None) -> dict[str, Tier]:
    plain: dict[str, dict[str, Any]] = json.decode(stored) if stored else {}
    return {name: _tier_from(fields) for name, fields in plain.items()}


def _tier_from(fields: dict[str, Any]) -> Tier:
    rates: dict[str, Any] = {name: Rate(**fields[name]) for name in ("rate", "enqueue_rate") if fields.get(name)}
    return Tier(**fields | rates)


class TierTable:
    """The tiers in force. One outlasts many turns, so that it warns only once of each unknown name."""

    def __init__(self, tenants: Tenants) -> None:
        self.tiers = dict(tenants.tiers)
        self._tenants = tenants
        self._stored: bytes | None = None
        self._unknown: set[str] = set()

    def update(self, stored: bytes | None) -> None:
        if stored != self._stored:
            self.tiers, self._stored = {**self._tenants.tiers, **decode_tiers(stored)}, stored

    def terms(self, answer: str | None, override: Override | None) -> tuple[str, Tier]:
        """`answer` is that of `tier_of`."""
        tiers = self.tiers
        name = (override and override.tier) or answer or self._tenants.default
        if name not in tiers:
            if name not in self._unknown and len(self._unknown) < _MOST_WARNINGS:
                self._unknown.add(name)
                log.warning("there is no tier named %r; its tenants get the default tier", name)
            name = self._tenants.default
        if override and override.fields:
            return name, _tier_from(to_builtins(tiers[name]) | override.fields)
        return name, tiers[name]
