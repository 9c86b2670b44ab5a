"""One keeper deals out the fleet's room among all the lines, by start-time fair queueing.

Its turn reads only the accounts that its messages name, and the few seats that come first in each pool.
"""

from collections import Counter
from heapq import heapify, heappop, heappush
from math import ceil
from typing import Any, Final, TypeAlias

from msgspec import msgpack

from duly.client.extend.keepers import Turn
from duly.features.gates import Gates, WaitingJob, gate_name
from duly.features.tenants.inbox import InboxSummary
from duly.features.tenants.lines import (
    CHECK_ALL,
    KIND,
    SCHEDULER_KEY,
    has_limits_ahead,
    line_for,
    line_name,
    run_line_turn,
    split_line,
)
from duly.features.tenants.options import MAX_WEIGHT
from duly.features.tenants.pools import Pool, count_slots, decode_scheduler_state
from duly.features.tenants.revocation import revoke_surplus
from duly.features.tenants.states import STATE_PREFIX, LineShare, LoadedTenant, TenantStates
from duly.features.tenants.tier_cache import TierCache
from duly.features.tenants.tier_table import TierTable
from duly.model.notes import own_rank
from duly.model.reads import JobsInLane, RecordsByPrefix
from duly.model.rows import Row, split_rank
from duly.model.writes import Post
from duly.runtime.procedures import Procedure, Request, read, together

_JOBS_PER_TURN: Final = 800  # fewer than an inbox holds, so that their return never crowds out other news
_VISITS_PER_POOL: Final = 32
_ACCOUNTS_PER_REVIEW: Final = 200
_COST: Final = 720_720  # of one job at weight 1; the small weights all divide it

_Visit: TypeAlias = tuple[LoadedTenant, str, int]
"""One step of the plan for a turn: a tenant, the name of a pool, and how many jobs to release from that line."""


def run_turn(gates: Gates, tier_cache: TierCache, tier_table: TierTable, policy: str, turn: Turn) -> Procedure[None]:
    if turn.key != SCHEDULER_KEY:
        return run_line_turn(gates, turn)
    return FairScheduler(gates, TenantStates(tier_cache, tier_table, turn.now), policy, turn).run()


class FairScheduler:
    def __init__(self, gates: Gates, tenants: TenantStates, policy: str, turn: Turn) -> None:
        self._gates = gates
        self._tenants = tenants
        self._policy = policy
        self._turn = turn
        self._line = line_for(gates, turn)
        self._state = decode_scheduler_state(turn.state)
        self._pools = self._state.pools

    def run(self) -> Procedure[None]:
        turn, pools = self._turn, self._pools
        yield from self._take_news()
        if wanting := [name for name, pool in pools.items() if pool.eligible and pool.out < pool.window]:
            yield from self._deal(wanting)
        if not turn.refused:
            yield from revoke_surplus(self._line, pools, turn)
        for tenant in self._tenants.open.values():
            self._seat(tenant)
            tenant.save(turn)
        self._state.pools = {name: pool for name, pool in pools.items() if pool.out or pool.lines}
        if any(pool.eligible and pool.out < pool.window for pool in pools.values()):
            self._line.call_again()
        turn.state = msgpack.encode(self._state) if self._state.pools else b""

    def _take_news(self) -> Procedure[None]:
        pools, inbox = self._pools, InboxSummary(self._turn.messages)
        names = list(inbox.looks)
        if inbox.reviews:
            names += yield from self._review(min(inbox.reviews))
        names += [name for name, _ in (*inbox.joined, *inbox.returns)]
        for _, pool_name in inbox.joined:
            if pool_name not in pools:
                pools[pool_name] = Pool(self._next_serial(), most=1 if has_limits_ahead(pool_name) else None)
                inbox.must_count_slots = True
        reads: list[Procedure[Any]] = [self._tenants.fetch(names)]
        yield from together([*reads, self._update_slots()] if inbox.must_count_slots else reads)
        self._count_returns(inbox)
        self._add_lines(inbox)
        for tenant in self._tenants.open.values():
            self._seat(tenant)

    def _update_slots(self) -> Procedure[None]:
        for name, slots in (yield from count_slots(self._pools)).items():
            self._pools[name].slots = slots

    def _count_returns(self, inbox: InboxSummary) -> None:
        pools = self._pools
        for (name, pool_name), jobs in inbox.returns.items():
            state = self._tenants.open[name].state
            state.out = max(0, state.out - jobs)
            if pool_name in pools:
                pools[pool_name].out = max(0, pools[pool_name].out - jobs)
        if not self._gates.core.client.test_clock:  # which stands still, and would make every job seem instant
            for name, pool in pools.items():
                pool.note_endings(inbox.ran[name], self._turn.now)

    def _add_lines(self, inbox: InboxSummary) -> None:
        for name, pool_name in inbox.joined:
            if pool_name not in (shares := self._tenants.open[name].state.shares):
                shares[pool_name] = LineShare(-1, 0)
                self._pools[pool_name].lines += 1

    def _review(self, after: str) -> Procedure[list[str]]:
        page = yield from read(RecordsByPrefix(STATE_PREFIX, _ACCOUNTS_PER_REVIEW, after))
        if len(page) == _ACCOUNTS_PER_REVIEW:
            self._turn.add(Post(KIND, SCHEDULER_KEY, CHECK_ALL + page[-1].key.encode()))
        return [record.key.removeprefix(STATE_PREFIX) for record in page]

    def _seat(self, tenant: LoadedTenant) -> None:
        """A line that comes from outside the order goes to the front, unless it is still ahead of its share."""
        level = MAX_WEIGHT - tenant.tier.weight if self._policy == "strict" else 0
        has_room = tenant.room > 0
        for name, share in tenant.state.shares.items():
            pool = self._pools[name]
            pool.eligible += has_room - bool(share.key)
            if not has_room:
                share.key = ""
            elif not share.key or share.level != level:
                front = pool.clocks.setdefault(level, 1) - 1
                share.level, share.tag = level, max(share.tag, front) if share.level == level else front
                self._place(pool, share)

    def _place(self, pool: Pool, share: LineShare) -> None:
        share.key = f"{pool.prefix}{share.level:03x} {share.tag:016x} {self._next_serial():012x}"

    def _next_serial(self) -> int:
        self._state.serial += 1
        return self._state.serial

    def _deal(self, wanting: list[str]) -> Procedure[None]:
        pools = self._pools
        most = max(1, self._turn.batch_size(_JOBS_PER_TURN) // len(wanting))
        rooms = {name: min(pools[name].window - pools[name].out, most) for name in wanting}
        yield from self._load_next_tenants(rooms)
        # Pools take turns to come first, since a tenant's cap may not stretch to them all.
        wanting.sort(key=lambda name: pools[name].rank)
        visits = [visit for name in wanting for visit in self._choose(name, rooms[name])]
        found = yield from self._read_lines(visits)
        for tenant, name, count in visits:
            jobs, found[tenant, name] = found[tenant, name][:count], found[tenant, name][count:]
            if jobs:
                self._serve(tenant, name, jobs)

    def _load_next_tenants(self, rooms: dict[str, int]) -> Procedure[None]:
        pools, tenants = self._pools, self._tenants.open.values()
        seen = Counter(name for tenant in tenants for name, share in tenant.state.shares.items() if share.key)
        if unseen := [name for name in rooms if seen[name] < pools[name].eligible]:
            reads = [RecordsByPrefix(pools[name].prefix, min(rooms[name], _VISITS_PER_POOL)) for name in unseen]
            first = [record for page in (yield Request(reads=reads)).reads for record in page]
            for tenant in (yield from self._tenants.fetch([split_line(record.value.decode())[0] for record in first])):
                self._seat(tenant)

    def _read_lines(self, visits: list[_Visit]) -> Procedure[dict[tuple[LoadedTenant, str], list[Row]]]:
        asked: Counter[tuple[LoadedTenant, str]] = Counter()
        for tenant, name, count in visits:
            asked[tenant, name] += count
        lanes = [JobsInLane("held", line_name(tenant.name, name), count) for (tenant, name), count in asked.items()]
        found = dict(zip(asked, (yield Request(reads=lanes)).reads, strict=True)) if lanes else {}
        for (tenant, name), jobs in found.items():
            tenant.promised = 0
            if not jobs:  # not sooner, or a line that is filled as fast as it is served would always be at the front
                del tenant.state.shares[name]
                self._pools[name].lines -= 1
                self._pools[name].eligible -= 1
        return found

    def _choose(self, name: str, room: int) -> list[_Visit]:
        """Who goes, in what order, if every line is long enough. With much room, each visit takes several jobs."""
        step = ceil(room / _VISITS_PER_POOL)
        visits: list[_Visit] = []
        shares = [(tenant, tenant.state.shares.get(name)) for tenant in self._tenants.open.values()]
        order = [(share.level, share.tag, share.key, tenant) for tenant, share in shares if share and share.key]
        heapify(order)
        while order and room > 0 and len(visits) < _VISITS_PER_POOL:
            level, tag, _, tenant = heappop(order)
            if (count := min(step, room, tenant.room)) > 0:
                visits.append((tenant, name, count))
                tenant.promised += count
                room -= count
                heappush(order, (level, tag + self._cost(tenant, count), f"~{len(visits):04}", tenant))
        return visits

    def _cost(self, tenant: LoadedTenant, jobs: int) -> int:
        return jobs * _COST // (tenant.tier.weight if self._policy == "weighted" else 1)

    def _serve(self, tenant: LoadedTenant, name: str, jobs: list[Row]) -> None:
        """Jobs are ranked as they leave, so that no tenant's age or priority counts against another."""
        pool, share, line = self._pools[name], tenant.state.shares[name], self._line
        admitted = 0
        for waiting in map(line.examine, jobs):
            if waiting.gate is None:
                line.waive(waiting)
                continue
            if pool.most is not None and not admitted:
                pool.most = self._room_ahead(waiting)
            due = split_rank(own_rank(waiting.job, waiting.notes))[1]
            pool.rank = max(pool.rank + 1, min(due, self._turn.now))
            line.admit(waiting, pool.rank)
            admitted += 1
        pool.out += admitted
        tenant.charge(admitted, self._turn.now)
        pool.clocks[share.level] = max(pool.clocks.get(share.level, 1), share.tag)
        share.tag += self._cost(tenant, admitted)
        self._place(pool, share)

    def _room_ahead(self, waiting: WaitingJob) -> int:
        """Twice what the narrowest concurrency limit after this gate lets through."""
        ahead, sizes = waiting.route[len(waiting.permit_ids) + 1 :], self._gates.sizes
        return 2 * min([sizes.get(gate_name(gate.key), gate.size) for gate in ahead if not gate.period], default=2**30)
