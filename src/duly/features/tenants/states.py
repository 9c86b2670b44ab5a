"""What the hub remembers of each tenant that has work, in records of which a turn reads only a few.

A line that may go on has a *seat*: a record whose key sorts by when its turn comes. So the store keeps the order.
"""

from collections.abc import Iterable
from typing import Final

from msgspec import Struct, msgpack

from duly.client.extend.keepers import Turn
from duly.features.limits.options import seconds_of
from duly.features.tenants.lines import CHECK_TENANT, KIND, SCHEDULER_KEY, line_name
from duly.features.tenants.options import Tier
from duly.features.tenants.tier_cache import TierCache
from duly.features.tenants.tier_table import OVERRIDE_PREFIX, TIERS_KEY, TierTable, decode_override
from duly.model.clock import NEVER, SECOND, began_by
from duly.model.reads import RecordsByKey
from duly.model.writes import Delete, Post, Put
from duly.runtime.procedures import Procedure, read

STATE_PREFIX: Final = "tenant account "

_UNLIMITED: Final = 2**31
_STEPS_PER_PERIOD: Final = 32
_WAIT_FOR_TIER: Final = SECOND // 10
_MEMORY_WITHOUT_TIER: Final = 3 * SECOND


class LineShare(Struct, array_like=True, gc=False):
    """`tag` is the service that the line has had, divided by its weight. `key` is "" while its tenant is at a cap."""

    level: int
    tag: int
    key: str = ""


class TenantState(Struct, array_like=True):
    tier: str | None = None  # the last answer of `tier_of`, in any worker
    out: int = 0
    shares: dict[str, LineShare] = {}  # by pool
    passed: list[tuple[int, int]] = []  # for its rate: when, and how many jobs
    alarm: int = 0


_decode: Final = msgpack.Decoder(TenantState).decode


def decode_tenant_state(stored: bytes | None) -> TenantState:
    return _decode(stored) if stored else TenantState()


def read_tenant_records(names: Iterable[str], tier_table: TierTable) -> Procedure[dict[str, bytes]]:
    """Read these tenants' states and overrides, by record key. The same read brings `tier_table` up to date."""
    keys = [TIERS_KEY, *[prefix + name for name in names for prefix in (STATE_PREFIX, OVERRIDE_PREFIX)]]
    found = {record.key: record.value for record in (yield from read(RecordsByKey(keys)))}
    tier_table.update(found.get(TIERS_KEY))
    return found


class LoadedTenant:
    """An account that is open for one turn. Until its tier is known, it runs one job at a time."""

    def __init__(self, name: str, stored: bytes, state: TenantState, tier: Tier, is_known: bool, now: int) -> None:
        self.name = name
        self.state = state
        self.tier = tier
        self.promised = 0  # jobs that this turn means to let through
        self._is_known = is_known
        self._stored = stored
        self._old_keys = {share.key for share in state.shares.values() if share.key}
        self._period = round(seconds_of(tier.rate) * SECOND) if tier.rate else 0
        if not is_known:  # its tier may turn out to have a rate
            self._period = max(self._period, _MEMORY_WITHOUT_TIER)
        state.passed = [(began_by(at, now), jobs) for at, jobs in state.passed if at + self._period > now]

    @property
    def room(self) -> int:
        concurrency = self.tier.concurrency or _UNLIMITED if self._is_known else 1
        return min(concurrency - self.state.out, self._left_of_rate) - self.promised

    def charge(self, jobs: int, now: int) -> None:
        """Entries of one step merge under the latest time: that keeps the list short, and errs on the safe side."""
        state, step = self.state, self._period // _STEPS_PER_PERIOD + 1
        state.out += jobs
        if self._period:
            merges = state.passed and state.passed[-1][0] // step == now // step
            state.passed.append((now, jobs + (state.passed.pop()[1] if merges else 0)))

    def save(self, turn: Turn) -> None:
        state = self.state
        lines = {share.key: line_name(self.name, pool) for pool, share in state.shares.items() if share.key}
        turn.writes += [Delete(key) for key in self._old_keys - lines.keys()]
        turn.writes += [Put(key, lines[key].encode()) for key in lines.keys() - self._old_keys]
        if state.shares and (wanted := self._next_look(turn.now)) and not turn.now < state.alarm <= wanted:
            state.alarm = wanted
            turn.add(Post(KIND, SCHEDULER_KEY, CHECK_TENANT + self.name.encode(), wanted))
        busy = state.shares or state.out
        if not busy and not state.passed:
            turn.writes += [Delete(STATE_PREFIX + self.name)] if self._stored else []
        elif (stored := msgpack.encode(state)) != self._stored:
            expires = NEVER if busy else state.passed[-1][0] + self._period
            turn.add(Put(STATE_PREFIX + self.name, stored, expires=expires))

    @property
    def _left_of_rate(self) -> int:
        rate = self.tier.rate
        return rate.count - sum([jobs for _, jobs in self.state.passed]) if rate else _UNLIMITED

    def _next_look(self, now: int) -> int:
        if not self._is_known:
            return now + _WAIT_FOR_TIER
        return self.state.passed[0][0] + self._period if self._left_of_rate <= 0 else 0


class TenantStates:
    def __init__(self, tier_cache: TierCache, tier_table: TierTable, now: int) -> None:
        self.open: dict[str, LoadedTenant] = {}
        self._tier_cache = tier_cache
        self._tier_table = tier_table
        self._now = now

    def fetch(self, names: Iterable[str]) -> Procedure[list[LoadedTenant]]:
        """Gives those that were not yet open."""
        entries = {name: self._tier_cache.look_up(name) for name in names if name not in self.open}
        if not entries:
            return []
        found = yield from read_tenant_records(entries, self._tier_table)
        for name, entry in entries.items():
            stored, override = found.get(STATE_PREFIX + name, b""), decode_override(found.get(OVERRIDE_PREFIX + name))
            state = decode_tenant_state(stored)
            is_awaited = bool(entry and entry.is_awaited)  # before its tier, which another thread may set meanwhile
            if entry is None or entry.tier is not None:
                state.tier = entry.tier if entry else None
            is_known = not is_awaited or state.tier is not None or bool(override and override.tier)
            tier = self._tier_table.terms(state.tier, override)[1]
            self.open[name] = LoadedTenant(name, stored, state, tier, is_known, self._now)
        return [self.open[name] for name in entries]
