"""Caps how fast a tenant may enqueue. A counter for each period is charged before the jobs are stored."""

from collections import Counter
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Final, NamedTuple
from weakref import WeakKeyDictionary

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.client.extend.plan import PendingJob
from duly.features.limits.options import Rate, seconds_of
from duly.features.tenants.tier_cache import CachedTier, TierCache
from duly.features.tenants.tier_table import (
    CAPPED_PREFIX,
    OVERRIDE_PREFIX,
    TIERS_KEY,
    Override,
    TierTable,
    decode_override,
)
from duly.model.clock import SECOND, SMALLEST_SET_BACK, after, resolve
from duly.model.errors import DulyError, StoreUnavailable
from duly.model.reads import RecordsByKey, RecordsByPrefix
from duly.model.rows import Record
from duly.model.writes import Add, Delete, Insert
from duly.runtime.procedures import Procedure, Request, off_loop, read, wait, write

_COUNTER: Final = "tenant quota "
_TIERS_CACHED_FOR: Final = 1.0
_WAIT_FOR_TIER: Final = SECOND // 20


class RateLimited(DulyError):
    """The tenant has enqueued all that its tier allows for now. Try again in `retry_after` seconds."""

    def __init__(self, tenant: str, retry_after: float) -> None:
        super().__init__(tenant, retry_after)
        self.tenant = tenant
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"tenant {self.tenant!r} has reached its enqueue rate. Try again in {self.retry_after:.3g} s."


class _Allowance(NamedTuple):
    """What one turn may enqueue for a tenant. `charge` may grow to `room`, and more is allowed at `renewed`."""

    charge: Add
    room: int
    renewed: int


class Quota:
    """Charges new jobs to their tenants' enqueue rates."""

    def __init__(self, core: Core, tier_cache: TierCache, tier_table: TierTable) -> None:
        self._core = core
        self._tier_cache = tier_cache
        self._tier_table = tier_table
        self._client: object = None
        self._read_at = -inf
        self._has_overrides = False
        self._overrides: dict[str, Override | None] = {}
        self._allowances: WeakKeyDictionary[Turn, dict[str, _Allowance | None]] = WeakKeyDictionary()

    def forget(self) -> None:
        """Drop the cached tiers and overrides, so that the next enqueue reads them again."""
        self._read_at = -inf

    def admit(self, pending: list[PendingJob]) -> Procedure[None] | None:
        """Return the procedure that charges for these jobs or raises `RateLimited`. None if no job has a tenant."""
        tenants = [each.job.tenant for each in pending if each.job.tenant]
        return self._admit(Counter(tenants), pending[0].call.transaction) if tenants else None

    def charge_in_turn(self, turn: Turn, job: Insert) -> Procedure[int]:
        """Charge for a job that a keeper makes, in the turn's own commit. Return 0, or else when to ask again.

        A keeper has no caller to refuse, so it waits.
        """
        allowances, name = self._allowances.setdefault(turn, {}), job.tenant
        if name not in allowances:
            rates, awaited = yield from self._known_rates([name])
            if awaited:
                return turn.now + _WAIT_FOR_TIER
            allowances[name] = (yield from _allowance(name, rates[name], turn.now)) if rates else None
        if (allowance := allowances[name]) is None:
            return 0
        if allowance.charge.amount >= allowance.room:
            return allowance.renewed
        if not allowance.charge.amount:
            turn.add(allowance.charge)
        allowance.charge.amount += 1
        return 0

    def _admit(self, tenants: Counter[str], transaction: object) -> Procedure[None]:
        """Charge on the right connection.

        In a caller's transaction on a server, the counter would stay locked until the commit, so it is charged on the
        app's own connection. A SQLite file has one lock, which that caller already holds.
        """
        client, offline = self._core.client, self._core.ports.offline
        if transaction is not None and client.store.has_server:
            yield from wait(lambda: client.run(self._charge(tenants)), lambda: client.arun(self._charge(tenants)))
        elif transaction is not None or offline is None:
            yield from self._charge(tenants)
        elif not offline.is_spooling:
            with suppress(StoreUnavailable):  # the jobs will wait in the offline file
                yield from self._charge(tenants)

    def _charge(self, tenants: Counter[str]) -> Procedure[None]:
        """Charge for all these jobs in one change, or for none."""
        rates, awaited = yield from self._known_rates(list(tenants))
        if awaited:
            yield from off_loop(lambda: self._tier_cache.wait_for(awaited))
            rates, _ = yield from self._known_rates(list(tenants))
        for name, rate in rates.items():
            if tenants[name] > rate.count:
                error = RateLimited(name, seconds_of(rate))
                error.add_note(f"Its {tenants[name]:,} jobs can never fit at once. Enqueue {rate.count:,} at most.")
                raise error
        charges = tuple(_charge_of(name, rate, tenants[name]) for name, rate in rates.items())
        while charges and (refusal := (answer := (yield Request([charges]))).refusals.get(0)):
            counter = refusal.record
            if not (counter and _outlasts_period(counter, charges[refusal.write], answer.now)):
                left = counter.expires - answer.now if counter else 0
                raise RateLimited(list(rates)[refusal.write], max(left, 0) / SECOND)
            yield from write(Delete(counter.key, counter.stamp))

    def _known_rates(self, names: list[str]) -> Procedure[tuple[dict[str, Rate], list[CachedTier]]]:
        """Return the enqueue rates of those tenants that have one, and the answers of `tier_of` that are awaited."""
        tier_table, client = self._tier_table, self._core.client
        if client is not self._client or monotonic() - self._read_at > _TIERS_CACHED_FOR:
            asked_at = monotonic()
            tiers, capped = (yield Request(reads=[RecordsByKey([TIERS_KEY]), RecordsByPrefix(CAPPED_PREFIX, 1)])).reads
            tier_table.update(tiers[0].value if tiers else None)
            self._has_overrides, self._overrides = bool(capped), {}
            self._client, self._read_at = client, asked_at
        has_caps = any(tier.enqueue_rate for tier in tier_table.tiers.values())
        if not (has_caps or self._has_overrides):
            return {}, []
        overrides = self._overrides
        if missing := [name for name in names if name not in overrides]:
            records = yield from read(RecordsByKey([OVERRIDE_PREFIX + name for name in missing]))
            found = {record.key: record.value for record in records}
            overrides.update({name: decode_override(found.get(OVERRIDE_PREFIX + name)) for name in missing})
        entries = {name: entry for name in names if has_caps and (entry := self._tier_cache.look_up(name))}
        awaited = [entry for entry in entries.values() if entry.is_awaited]
        answers = {name: entry.tier for name, entry in entries.items()}
        tenant_tiers = {name: tier_table.resolve(answers.get(name), overrides[name])[1] for name in names}
        return {name: tier.enqueue_rate for name, tier in tenant_tiers.items() if tier.enqueue_rate}, awaited


def _charge_of(tenant: str, rate: Rate, jobs: int) -> Add:
    return Add(f"{_COUNTER}{seconds_of(rate):g} {tenant}", jobs, rate.count, after(seconds_of(rate)))


def _allowance(tenant: str, rate: Rate, now: int) -> Procedure[_Allowance]:
    charge = _charge_of(tenant, rate, 0)
    answer = yield Request(reads=[RecordsByKey([charge.key])])
    if counters := answer.reads[0]:
        if not _outlasts_period(counters[0], charge, answer.now):  # `now` may be older than the counter
            return _Allowance(charge, rate.count - counters[0].count, counters[0].expires)
        yield from write(Delete(charge.key, counters[0].stamp))
    return _Allowance(charge, rate.count, resolve(charge.expires, now))


def _outlasts_period(counter: Record, charge: Add, now: int) -> bool:
    """Whether a counter has more than its whole period left, as it has when the clock has been set back."""
    return counter.expires > resolve(charge.expires, now) + SMALLEST_SET_BACK
