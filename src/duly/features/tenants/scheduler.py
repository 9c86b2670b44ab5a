"""The keeper that shares the workers' slots among all tenants' lines, by start-time fair queueing.

Each line has a *virtual time*: the number of jobs that it has released, divided by its tenant's weight. The line with
the lowest goes next. Under the strict policy each weight is a *level* of its own, and heavier levels go first.

A turn reads only the tenants that its messages name, and those whose lines come first in each pool.
"""

from collections import Counter
from heapq import heapify, heappop, heappush
from math import ceil
from typing import Any, Final, TypeAlias

from msgspec import msgpack

from duly.client.extend.keepers import Turn
from duly.features.gates.gate import gate_name
from duly.features.gates.line import Line, WaitingJob
from duly.features.gates.routing import Gates
from duly.features.tenants import lines
from duly.features.tenants.lines import CHECK_ALL, KIND, SCHEDULER_KEY, InboxSummary, line_name, split_line
from duly.features.tenants.options import MAX_WEIGHT
from duly.features.tenants.pools import Pool, count_slots, decode_scheduler_state, revoke_surplus
from duly.features.tenants.states import STATE_PREFIX, LineShare, LoadedTenant, TenantStates
from duly.features.tenants.tier_cache import TierCache
from duly.features.tenants.tier_table import TierTable
from duly.model.notes import own_rank
from duly.model.reads import JobsInLane, RecordsByPrefix
from duly.model.rows import Row, split_rank
from duly.model.writes import Post
from duly.runtime.procedures import Procedure, Request, read, together

_JOBS_PER_TURN: Final = 800  # fewer than an inbox holds, so that their returned permits never crowd out other messages
_VISITS_PER_POOL: Final = 32
_TENANTS_PER_CHECK: Final = 200
_COST: Final = 720_720  # of one job at weight 1; the small weights all divide it

_Visit: TypeAlias = tuple[LoadedTenant, str, int]
"""One step of the plan for a turn: a tenant, the name of a pool, and how many jobs to release from that line."""


def run_turn(gates: Gates, tier_cache: TierCache, tier_table: TierTable, policy: str, turn: Turn) -> Procedure[None]:
    """Run a turn of the scheduler, or of one line's keeper: both are of the same kind."""
    if turn.key != SCHEDULER_KEY:
        return lines.run_line_turn(gates, turn)
    return FairScheduler(gates, TenantStates(tier_cache, tier_table, turn.now), policy, turn).run()


class FairScheduler:
    """One turn of the scheduler. It applies its messages, releases jobs where there is room, and saves its state."""

    def __init__(self, gates: Gates, tenants: TenantStates, policy: str, turn: Turn) -> None:
        self._gates = gates
        self._tenants = tenants
        self._policy = policy
        self._turn = turn
        self._line = Line(gates, turn)
        self._state = decode_scheduler_state(turn.state)
        self._pools = self._state.pools

    def run(self) -> Procedure[None]:
        turn, pools = self._turn, self._pools
        yield from self._apply_messages()
        if pools_with_room := [name for name, pool in pools.items() if pool.can_release]:
            yield from self._release_jobs(pools_with_room)
        if not turn.refused:
            yield from revoke_surplus(self._line, pools, turn)
        for tenant in self._tenants.loaded.values():
            self._update_shares(tenant)
            tenant.save(turn)
        self._state.pools = {name: pool for name, pool in pools.items() if pool.in_use or pool.lines}
        if any(pool.can_release for pool in pools.values()):
            self._line.call_again()
        turn.state = msgpack.encode(self._state) if self._state.pools else b""

    def _apply_messages(self) -> Procedure[None]:
        """Load the tenants that the messages name, and bring their states and the pools up to date."""
        pools, inbox = self._pools, InboxSummary(self._turn.messages)
        names = list(inbox.tenants_to_check)
        if inbox.check_all_after:
            names += yield from self._page_of_tenants(min(inbox.check_all_after))
        names += [name for name, _ in (*inbox.joined, *inbox.returns)]
        for _, pool_name in inbox.joined:
            if pool_name not in pools:
                limit_room = 1 if lines.has_limits_ahead(pool_name) else None  # until a job shows the limits' sizes
                pools[pool_name] = Pool(self._next_serial(), limit_room=limit_room)
                inbox.must_count_slots = True
        reads: list[Procedure[Any]] = [self._tenants.load(names)]
        yield from together([*reads, self._update_slots()] if inbox.must_count_slots else reads)
        self._count_returns(inbox)
        self._add_lines(inbox)
        for tenant in self._tenants.loaded.values():
            self._update_shares(tenant)

    def _update_slots(self) -> Procedure[None]:
        for name, slots in (yield from count_slots(self._pools)).items():
            self._pools[name].slots = slots

    def _count_returns(self, inbox: InboxSummary) -> None:
        """Count the permits that have come back, and measure each pool's pace."""
        pools = self._pools
        for (name, pool_name), jobs in inbox.returns.items():
            state = self._tenants.loaded[name].state
            state.in_use = max(0, state.in_use - jobs)
            if pool_name in pools:
                pools[pool_name].in_use = max(0, pools[pool_name].in_use - jobs)
        if not self._gates.core.client.test_clock:  # which stands still, and would make every job seem instant
            for name, pool in pools.items():
                pool.count_ended(inbox.ran[name], self._turn.now)

    def _add_lines(self, inbox: InboxSummary) -> None:
        """Give a share to each line that has just got jobs. Level -1 is no level, so it starts at the front."""
        for name, pool_name in inbox.joined:
            if pool_name not in (shares := self._tenants.loaded[name].state.shares):
                shares[pool_name] = LineShare(-1, 0)
                self._pools[pool_name].lines += 1

    def _page_of_tenants(self, after: str) -> Procedure[list[str]]:
        """Return the next page of tenants to check, and post a message for the page after it."""
        page = yield from read(RecordsByPrefix(STATE_PREFIX, _TENANTS_PER_CHECK, after))
        if len(page) == _TENANTS_PER_CHECK:
            self._turn.add(Post(KIND, SCHEDULER_KEY, CHECK_ALL + page[-1].key.encode()))
        return [record.key.removeprefix(STATE_PREFIX) for record in page]

    def _update_shares(self, tenant: LoadedTenant) -> None:
        """Take a tenant's lines out of the serving order if it is at a cap, and put them in otherwise.

        A line that enters the order goes to the front, unless it has had more than its share.
        """
        level = MAX_WEIGHT - tenant.tier.weight if self._policy == "strict" else 0
        has_room = tenant.room > 0
        for name, share in tenant.state.shares.items():
            pool = self._pools[name]
            pool.eligible += has_room - bool(share.key)
            if not has_room:
                share.key = ""
            elif not share.key or share.level != level:
                front = pool.virtual_times.setdefault(level, 1) - 1
                share.virtual_time = max(share.virtual_time, front) if share.level == level else front
                share.level = level
                self._set_key(pool, share)

    def _set_key(self, pool: Pool, share: LineShare) -> None:
        """Give a share the record key that sorts it into the serving order."""
        share.key = f"{pool.prefix}{share.level:03x} {share.virtual_time:016x} {self._next_serial():012x}"

    def _next_serial(self) -> int:
        self._state.serial += 1
        return self._state.serial

    def _release_jobs(self, pools_with_room: list[str]) -> Procedure[None]:
        """Fill these pools' windows: plan which lines to visit, read their jobs, and release them."""
        pools = self._pools
        per_pool = max(1, self._turn.batch_size(_JOBS_PER_TURN) // len(pools_with_room))
        rooms = {name: min(pools[name].window - pools[name].in_use, per_pool) for name in pools_with_room}
        yield from self._load_next_tenants(rooms)
        # Pools take turns to come first, since a tenant's cap may not stretch to them all.
        pools_with_room.sort(key=lambda name: pools[name].rank)
        visits = [visit for name in pools_with_room for visit in self._plan_visits(name, rooms[name])]
        found = yield from self._read_lines(visits)
        for tenant, name, count in visits:
            jobs, found[tenant, name] = found[tenant, name][:count], found[tenant, name][count:]
            if jobs:
                self._release_from_line(tenant, name, jobs)

    def _load_next_tenants(self, rooms: dict[str, int]) -> Procedure[None]:
        """Load the tenants whose lines come first in each pool, unless all its eligible lines are loaded."""
        pools, tenants = self._pools, self._tenants.loaded.values()
        seen = Counter(name for tenant in tenants for name, share in tenant.state.shares.items() if share.key)
        if unseen := [name for name in rooms if seen[name] < pools[name].eligible]:
            reads = [RecordsByPrefix(pools[name].prefix, min(rooms[name], _VISITS_PER_POOL)) for name in unseen]
            first = [record for page in (yield Request(reads=reads)).reads for record in page]
            for tenant in (yield from self._tenants.load([split_line(record.value.decode())[0] for record in first])):
                self._update_shares(tenant)

    def _read_lines(self, visits: list[_Visit]) -> Procedure[dict[tuple[LoadedTenant, str], list[Row]]]:
        """Read the jobs that the visits need, by tenant and pool. A line that proves empty loses its share."""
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

    def _plan_visits(self, name: str, room: int) -> list[_Visit]:
        """Plan which lines of a pool release jobs, and in what order, as if every line were long enough.

        With much room, each visit takes several jobs.
        """
        jobs_per_visit = ceil(room / _VISITS_PER_POOL)
        visits: list[_Visit] = []
        shares = [(tenant, tenant.state.shares.get(name)) for tenant in self._tenants.loaded.values()]
        order = [(each.level, each.virtual_time, each.key, tenant) for tenant, each in shares if each and each.key]
        heapify(order)
        while order and room > 0 and len(visits) < _VISITS_PER_POOL:
            level, virtual_time, _, tenant = heappop(order)
            if (count := min(jobs_per_visit, room, tenant.room)) > 0:
                visits.append((tenant, name, count))
                tenant.promised += count
                room -= count
                # "~" sorts after every stored key, so among equals a line that was just served goes last.
                heappush(order, (level, virtual_time + self._cost(tenant, count), f"~{len(visits):04}", tenant))
        return visits

    def _cost(self, tenant: LoadedTenant, jobs: int) -> int:
        """Return how far releasing this many jobs advances a line's virtual time."""
        return jobs * _COST // (tenant.tier.weight if self._policy == "weighted" else 1)

    def _release_from_line(self, tenant: LoadedTenant, name: str, jobs: list[Row]) -> None:
        """Release these jobs. Each gets a new rank, so that no tenant's age or priority counts against another."""
        pool, share, line = self._pools[name], tenant.state.shares[name], self._line
        admitted = 0
        for waiting in map(line.examine, jobs):
            if waiting.gate is None:
                line.waive(waiting)
                continue
            if pool.limit_room is not None and not admitted:
                pool.limit_room = self._limit_room(waiting)
            due = split_rank(own_rank(waiting.job, waiting.notes))[1]
            pool.rank = max(pool.rank + 1, min(due, self._turn.now))
            line.admit(waiting, pool.rank)
            admitted += 1
        pool.in_use += admitted
        tenant.charge(admitted, self._turn.now)
        pool.virtual_times[share.level] = max(pool.virtual_times.get(share.level, 1), share.virtual_time)
        share.virtual_time += self._cost(tenant, admitted)
        self._set_key(pool, share)

    def _limit_room(self, waiting: WaitingJob) -> int:
        """Return twice as many jobs like this as fit in the narrowest concurrency limit that it has yet to pass."""
        ahead = [gate for gate in waiting.route[len(waiting.permit_ids) + 1 :] if not gate.period]
        fitting = [self._gates.size_of(gate_name(gate.key), gate.size) // (gate.cost or 1) for gate in ahead]
        return 2 * max(min(fitting, default=2**30), 1)
