"""What the hub remembers of each tenant that has work, in records of which a turn reads only a few.

A line that may go on has a *seat*: a record whose key sorts by when its turn comes. So the store keeps the order.
"""

from collections.abc import Iterable
from typing import Final

from msgspec import Struct, msgpack

from duly.client.keepers import Turn
from duly.features.tenants.directory import Directory
from duly.features.tenants.lines import HUB, KIND, LOOK, line_of
from duly.features.tenants.options import Tier, seconds_of
from duly.features.tenants.terms import OVERRIDE, TIERS, Tariff, override_in
from duly.model.clock import NEVER, SECOND, began_by
from duly.model.reads import RecordsByKey
from duly.model.writes import Delete, Post, Put
from duly.store.procedures import Procedure, read

ACCOUNT: Final = "tenant account "

_UNLIMITED: Final = 2**31
_STEPS_PER_PERIOD: Final = 32
_WAIT_FOR_TIER: Final = SECOND // 10
_MEMORY_WITHOUT_TIER: Final = 3 * SECOND


class Seat(Struct, array_like=True, gc=False):
    """`tag` is the service that the line has had, divided by its weight. `key` is "" while its tenant is at a cap."""

    level: int
    tag: int
    key: str = ""


class Account(Struct, array_like=True):
    tier: str | None = None  # the last answer of `tier_of`, in any worker
    out: int = 0
    seats: dict[str, Seat] = {}  # by pool
    passed: list[tuple[int, int]] = []  # for its rate: when, and how many jobs
    alarm: int = 0


account_in: Final = msgpack.Decoder(Account).decode
_encode: Final = msgpack.Encoder().encode


class Tenant:
    """An account that is open for one turn. Until its tier is known, it runs one job at a time."""

    def __init__(self, name: str, stored: bytes, account: Account, tier: Tier, is_known: bool, now: int) -> None:
        self.name = name
        self.account = account
        self.tier = tier
        self.promised = 0  # jobs that this turn means to let through
        self._is_known = is_known
        self._stored = stored
        self._old_keys = {seat.key for seat in account.seats.values()}
        self._period = round(seconds_of(tier.rate) * SECOND) if tier.rate else 0
        if not is_known:  # its tier may turn out to have a rate
            self._period = max(self._period, _MEMORY_WITHOUT_TIER)
        account.passed = [(began_by(at, now), jobs) for at, jobs in account.passed if at + self._period > now]

    @property
    def room(self) -> int:
        concurrency = self.tier.concurrency or _UNLIMITED if self._is_known else 1
        return min(concurrency - self.account.out, self._left_of_rate) - self.promised

    def charge(self, jobs: int, now: int) -> None:
        """Entries of one step merge under the latest time: that keeps the list short, and errs on the safe side."""
        account, step = self.account, self._period // _STEPS_PER_PERIOD + 1
        account.out += jobs
        if self._period:
            merges = account.passed and account.passed[-1][0] // step == now // step
            account.passed.append((now, jobs + (account.passed.pop()[1] if merges else 0)))

    def save(self, turn: Turn) -> None:
        account = self.account
        keys = {seat.key: pool for pool, seat in account.seats.items()}
        turn.writes += [Delete(key) for key in self._old_keys - keys.keys() if key]
        turn.writes += [Put(key, line_of(self.name, keys[key]).encode()) for key in keys.keys() - self._old_keys if key]
        if account.seats and (wanted := self._next_look(turn.now)) and not turn.now < account.alarm <= wanted:
            account.alarm = wanted
            turn.add(Post(KIND, HUB, LOOK + self.name.encode(), wanted))
        busy = account.seats or account.out
        if not busy and not account.passed:
            turn.writes += [Delete(ACCOUNT + self.name)] if self._stored else []
        elif (stored := _encode(account)) != self._stored:
            turn.add(Put(ACCOUNT + self.name, stored, expires=NEVER if busy else account.passed[-1][0] + self._period))

    @property
    def _left_of_rate(self) -> int:
        rate = self.tier.rate
        return rate.count - sum([jobs for _, jobs in self.account.passed]) if rate else _UNLIMITED

    def _next_look(self, now: int) -> int:
        if not self._is_known:
            return now + _WAIT_FOR_TIER
        return self.account.passed[0][0] + self._period if self._left_of_rate <= 0 else 0


class Books:
    def __init__(self, directory: Directory, tariff: Tariff, now: int) -> None:
        self.open: dict[str, Tenant] = {}
        self._directory = directory
        self._tariff = tariff
        self._now = now

    def fetch(self, names: Iterable[str]) -> Procedure[list[Tenant]]:
        """Gives those that were not yet open."""
        entries = {name: self._directory.look_up(name) for name in names if name not in self.open}
        if not entries:
            return []
        keys = [TIERS, *[prefix + name for name in entries for prefix in (ACCOUNT, OVERRIDE)]]
        found: dict[str, bytes] = {record.key: record.value for record in (yield from read(RecordsByKey(keys)))}
        self._tariff.update(found.get(TIERS))
        for name, entry in entries.items():
            stored, override = found.get(ACCOUNT + name, b""), override_in(found.get(OVERRIDE + name))
            account = account_in(stored) if stored else Account()
            is_awaited = bool(entry and entry.is_awaited)  # before its tier, which another thread may set meanwhile
            if entry is None or entry.tier is not None:
                account.tier = entry.tier if entry else None
            is_known = not is_awaited or account.tier is not None or bool(override and override.tier)
            tier = self._tariff.terms(account.tier, override)[1]
            self.open[name] = Tenant(name, stored, account, tier, is_known, self._now)
        return [self.open[name] for name in entries]
