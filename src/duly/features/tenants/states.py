"""What the scheduler stores about each tenant that has work. A turn reads only a few of these records.

Each line that may release jobs also has a record whose key sorts by the line's virtual time. So the store keeps the
serving order, however many tenants there are.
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
_PERIOD_WITHOUT_TIER: Final = 3 * SECOND


class LineShare(Struct, array_like=True, gc=False):
    """One line's position in its pool's serving order."""

    level: int  # lower levels go first
    virtual_time: int  # the service that the line has had, divided by its tenant's weight
    key: str = ""  # of its record in the serving order, or "" while its tenant is at a cap


class TenantState(Struct, array_like=True):
    """The stored state of one tenant."""

    tier: str | None = None  # the last answer of `tier_of`, in any worker
    in_use: int = 0  # jobs that hold the scheduler's permit
    shares: dict[str, LineShare] = {}  # by pool
    recent_releases: list[tuple[int, int]] = []  # for its rate: when, and how many jobs
    alarm: int = 0  # when the message to check this tenant again is due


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
    """A tenant's state and tier, during one turn. Until its tier is known, a tenant runs one job at a time."""

    def __init__(self, name: str, stored: bytes, state: TenantState, tier: Tier, is_tier_known: bool, now: int) -> None:
        self.name = name
        self.state = state
        self.tier = tier
        self.promised = 0  # jobs that this turn plans to release
        self._is_tier_known = is_tier_known
        self._stored = stored
        self._old_keys = {share.key for share in state.shares.values() if share.key}
        self._period = round(seconds_of(tier.rate) * SECOND) if tier.rate else 0
        if not is_tier_known:  # its tier may turn out to have a rate
            self._period = max(self._period, _PERIOD_WITHOUT_TIER)
        state.recent_releases = [
            (began_by(at, now), jobs) for at, jobs in state.recent_releases if at + self._period > now
        ]

    @property
    def room(self) -> int:
        """How many more jobs the tenant's concurrency and rate allow."""
        concurrency = self.tier.concurrency or _UNLIMITED if self._is_tier_known else 1
        return min(concurrency - self.state.in_use, self._left_of_rate) - self.promised

    def charge(self, jobs: int, now: int) -> None:
        """Count released jobs against the tenant's concurrency and rate.

        Releases that are close in time merge under the latest. That keeps the list short, and errs on the safe side.
        """
        state, step = self.state, self._period // _STEPS_PER_PERIOD + 1
        state.in_use += jobs
        if self._period:
            merges = state.recent_releases and state.recent_releases[-1][0] // step == now // step
            state.recent_releases.append((now, jobs + (state.recent_releases.pop()[1] if merges else 0)))

    def save(self, turn: Turn) -> None:
        """Write what has changed to the turn. An idle tenant's state lasts only as long as its rate needs it."""
        state = self.state
        lines = {share.key: line_name(self.name, pool) for pool, share in state.shares.items() if share.key}
        turn.writes += [Delete(key) for key in self._old_keys - lines.keys()]
        turn.writes += [Put(key, lines[key].encode()) for key in lines.keys() - self._old_keys]
        if state.shares and (wanted := self._next_check(turn.now)) and not turn.now < state.alarm <= wanted:
            state.alarm = wanted
            turn.add(Post(KIND, SCHEDULER_KEY, CHECK_TENANT + self.name.encode(), wanted))
        busy = state.shares or state.in_use
        if not busy and not state.recent_releases:
            turn.writes += [Delete(STATE_PREFIX + self.name)] if self._stored else []
        elif (stored := msgpack.encode(state)) != self._stored:
            expires = NEVER if busy else state.recent_releases[-1][0] + self._period
            turn.add(Put(STATE_PREFIX + self.name, stored, expires=expires))

    @property
    def _left_of_rate(self) -> int:
        rate = self.tier.rate
        return rate.count - sum([jobs for _, jobs in self.state.recent_releases]) if rate else _UNLIMITED

    def _next_check(self, now: int) -> int:
        """Return when the tenant may have room again without any job ending, or 0."""
        if not self._is_tier_known:
            return now + _WAIT_FOR_TIER
        return self.state.recent_releases[0][0] + self._period if self._left_of_rate <= 0 else 0


class TenantStates:
    """The tenants that one turn of the scheduler has loaded."""

    def __init__(self, tier_cache: TierCache, tier_table: TierTable, now: int) -> None:
        self.loaded: dict[str, LoadedTenant] = {}
        self._tier_cache = tier_cache
        self._tier_table = tier_table
        self._now = now

    def load(self, names: Iterable[str]) -> Procedure[list[LoadedTenant]]:
        """Load these tenants, and return those that were not loaded before."""
        entries = {name: self._tier_cache.look_up(name) for name in names if name not in self.loaded}
        if not entries:
            return []
        found = yield from read_tenant_records(entries, self._tier_table)
        for name, entry in entries.items():
            stored, override = found.get(STATE_PREFIX + name, b""), decode_override(found.get(OVERRIDE_PREFIX + name))
            state = decode_tenant_state(stored)
            # Read before its tier, which another thread may set meanwhile.
            is_awaited = bool(entry and entry.is_awaited)
            if entry is None or entry.tier is not None:
                state.tier = entry.tier if entry else None
            is_tier_known = not is_awaited or state.tier is not None or bool(override and override.tier)
            tier = self._tier_table.resolve(state.tier, override)[1]
            self.loaded[name] = LoadedTenant(name, stored, state, tier, is_tier_known, self._now)
        return [self.loaded[name] for name in entries]
