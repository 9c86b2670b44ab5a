"""One keeper deals out the fleet's room among all the lines, by start-time fair queueing.

Its turn reads only the accounts that its messages name, and the few seats that come first in each pool.
"""

from collections import Counter
from heapq import heapify, heappop, heappush
from math import ceil
from typing import Any, Final

from msgspec import msgpack

from duly.client.keepers import Turn
from duly.features.gates import Gates, Waiting, name_in
from duly.features.tenants.accounts import ACCOUNT, Books, Seat, Tenant
from duly.features.tenants.directory import Directory
from duly.features.tenants.lines import HUB, KIND, REVIEW, has_limits_ahead, keep_line, line_for, line_of, split_line
from duly.features.tenants.news import News
from duly.features.tenants.options import HEAVIEST
from duly.features.tenants.pools import Pool, state_in, survey
from duly.features.tenants.recall import recall_surplus
from duly.features.tenants.terms import Tariff
from duly.model.notes import own_rank
from duly.model.reads import JobsInLane, RecordsByPrefix
from duly.model.rows import Row, split_rank
from duly.model.writes import Post
from duly.store.procedures import Procedure, Request, read, together

_JOBS_PER_TURN: Final = 800  # fewer than an inbox holds, so that their return never crowds out other news
_VISITS_PER_POOL: Final = 32
_ACCOUNTS_PER_REVIEW: Final = 200
_COST: Final = 720_720  # of one job at weight 1; the small weights all divide it


def keep(gates: Gates, directory: Directory, tariff: Tariff, policy: str, turn: Turn) -> Procedure[None]:
    if turn.key != HUB:
        return keep_line(gates, turn)
    return Hub(gates, Books(directory, tariff, turn.now), policy, turn).run()


class Hub:
    def __init__(self, gates: Gates, books: Books, policy: str, turn: Turn) -> None:
        self._gates = gates
        self._books = books
        self._policy = policy
        self._turn = turn
        self._line = line_for(gates, turn)
        self._state = state_in(turn.state)
        self._pools = self._state.pools

    def run(self) -> Procedure[None]:
        turn, pools = self._turn, self._pools
        yield from self._take_news()
        if wanting := [name for name, pool in pools.items() if pool.seated and pool.out < pool.window]:
            yield from self._deal(wanting)
        if not turn.refused:
            yield from recall_surplus(self._line, pools, turn)
        for tenant in self._books.open.values():
            self._seat(tenant)
            tenant.save(turn)
        self._state.pools = {name: pool for name, pool in pools.items() if pool.out or pool.lines}
        if any(pool.seated and pool.out < pool.window for pool in pools.values()):
            self._line.call_again()
        turn.state = msgpack.encode(self._state) if self._state.pools else b""

    def _take_news(self) -> Procedure[None]:
        turn, pools = self._turn, self._pools
        news = News(turn.messages)
        joined, returns, names, must_survey = news.joined, news.returns, news.looks, news.must_survey
        if news.reviews:
            names |= dict.fromkeys((yield from self._review(min(news.reviews))))
        for _, name in joined:
            if name not in pools:
                pools[name], must_survey = Pool(self._next_serial(), most=1 if has_limits_ahead(name) else None), True
        steps: list[Procedure[Any]] = [self._books.fetch([*names, *[name for name, _ in (*joined, *returns)]])]
        for slots in (yield from together(steps + [survey(pools)] * must_survey))[1:]:
            for name, pool in pools.items():
                pool.slots = slots[name]
        for (name, pool_name), jobs in returns.items():
            account = self._books.open[name].account
            account.out = max(0, account.out - jobs)
            if pool_name in pools:
                pools[pool_name].out = max(0, pools[pool_name].out - jobs)
        if not self._gates.core.link.test_clock:  # which stands still, and would make every job seem instant
            for name, pool in pools.items():
                pool.note_endings(news.ran[name], turn.now)
        for name, pool_name in joined:
            if pool_name not in (seats := self._books.open[name].account.seats):
                seats[pool_name] = Seat(-1, 0)
                pools[pool_name].lines += 1
        for tenant in self._books.open.values():
            self._seat(tenant)

    def _review(self, after: str) -> Procedure[list[str]]:
        page = yield from read(RecordsByPrefix(ACCOUNT, _ACCOUNTS_PER_REVIEW, after))
        if len(page) == _ACCOUNTS_PER_REVIEW:
            self._turn.add(Post(KIND, HUB, REVIEW + page[-1].key.encode()))
        return [record.key.removeprefix(ACCOUNT) for record in page]

    def _seat(self, tenant: Tenant) -> None:
        """A line that comes from outside the order goes to the front, unless it is still ahead of its share."""
        level = HEAVIEST - tenant.tier.weight if self._policy == "strict" else 0
        has_room = tenant.room > 0
        for name, seat in tenant.account.seats.items():
            pool = self._pools[name]
            pool.seated += has_room - bool(seat.key)
            if not has_room:
                seat.key = ""
            elif not seat.key or seat.level != level:
                front = pool.clocks.setdefault(level, 1) - 1
                seat.level, seat.tag = level, max(seat.tag, front) if seat.level == level else front
                self._place(pool, seat)

    def _place(self, pool: Pool, seat: Seat) -> None:
        seat.key = f"{pool.prefix}{seat.level:03x} {seat.tag:016x} {self._next_serial():012x}"

    def _next_serial(self) -> int:
        self._state.serial += 1
        return self._state.serial

    def _deal(self, wanting: list[str]) -> Procedure[None]:
        pools = self._pools
        most = max(1, self._turn.portion(_JOBS_PER_TURN) // len(wanting))
        rooms = {name: min(pools[name].window - pools[name].out, most) for name in wanting}
        seen = Counter(
            name for tenant in self._books.open.values() for name, s in tenant.account.seats.items() if s.key
        )
        if unseen := [name for name in wanting if seen[name] < pools[name].seated]:
            reads = [RecordsByPrefix(pools[name].prefix, min(rooms[name], _VISITS_PER_POOL)) for name in unseen]
            first = [record for page in (yield Request(reads=reads)).reads for record in page]
            for tenant in (yield from self._books.fetch([split_line(record.value.decode())[0] for record in first])):
                self._seat(tenant)
        # Pools take turns to come first, since a tenant's cap may not stretch to them all.
        wanting.sort(key=lambda name: pools[name].rank)
        visits = [visit for name in wanting for visit in self._choose(name, rooms[name])]
        asked: Counter[tuple[Tenant, str]] = Counter()
        for tenant, name, count in visits:
            asked[tenant, name] += count
        lanes = [JobsInLane("held", line_of(tenant.name, name), count) for (tenant, name), count in asked.items()]
        found: dict[tuple[Tenant, str], list[Row]] = {}
        if lanes:
            found.update(zip(asked, (yield Request(reads=lanes)).reads, strict=True))
        for (tenant, name), jobs in found.items():
            tenant.promised = 0
            if not jobs:  # not sooner, or a line that is filled as fast as it is served would always be at the front
                del tenant.account.seats[name]
                pools[name].lines -= 1
                pools[name].seated -= 1
        for tenant, name, count in visits:
            jobs, found[tenant, name] = found[tenant, name][:count], found[tenant, name][count:]
            if jobs:
                self._serve(tenant, name, jobs)

    def _choose(self, name: str, room: int) -> list[tuple[Tenant, str, int]]:
        """Who goes, in what order, if every line is long enough. With much room, each visit takes several jobs."""
        step = ceil(room / _VISITS_PER_POOL)
        visits: list[tuple[Tenant, str, int]] = []
        seats = [(tenant, tenant.account.seats.get(name)) for tenant in self._books.open.values()]
        order = [(seat.level, seat.tag, seat.key, tenant) for tenant, seat in seats if seat and seat.key]
        heapify(order)
        while order and room > 0 and len(visits) < _VISITS_PER_POOL:
            level, tag, _, tenant = heappop(order)
            if (count := min(step, room, tenant.room)) > 0:
                visits.append((tenant, name, count))
                tenant.promised += count
                room -= count
                heappush(order, (level, tag + self._cost(tenant, count), f"~{len(visits):04}", tenant))
        return visits

    def _cost(self, tenant: Tenant, jobs: int) -> int:
        return jobs * _COST // (tenant.tier.weight if self._policy == "weighted" else 1)

    def _serve(self, tenant: Tenant, name: str, jobs: list[Row]) -> None:
        """Jobs are ranked as they leave, so that no tenant's age or priority counts against another."""
        pool, seat, line = self._pools[name], tenant.account.seats[name], self._line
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
        pool.clocks[seat.level] = max(pool.clocks.get(seat.level, 1), seat.tag)
        seat.tag += self._cost(tenant, admitted)
        self._place(pool, seat)

    def _room_ahead(self, waiting: Waiting) -> int:
        """Twice what the narrowest concurrency limit after this gate lets through."""
        ahead, sizes = waiting.route[len(waiting.tickets) + 1 :], self._gates.sizes
        return 2 * min([sizes.get(name_in(gate.key), gate.terms) for gate in ahead if not gate.period], default=2**30)
