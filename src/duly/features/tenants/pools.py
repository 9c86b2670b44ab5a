"""The scheduler's own state: for each pool, how many jobs it has released and how many the workers can take."""

from collections.abc import Collection
from math import exp
from typing import Any, Final

from msgspec import Struct, msgpack

from duly.client.extend.keepers import Turn
from duly.client.jobs.control import paused
from duly.features.gates.line import Line
from duly.features.tenants.lines import CHECK_ALL, COUNT_SLOTS, KIND, SCHEDULER_KEY, queue_of, split_line
from duly.model.clock import SECOND
from duly.model.reads import Counts, JobsInLane, RecordsByKey
from duly.model.writes import Post
from duly.runtime.procedures import Procedure, Request, read, together
from duly.worker.maintenance.capabilities import group_live_workers

SHARE_PREFIX: Final = "tenant seat "

_PACE_PERIOD: Final = SECOND // 5
_MOST_AHEAD: Final = 2000
_JOBS_PER_READ: Final = 1000
_PAUSE_AFTER_NONE_FOUND: Final = SECOND // 2


class Pool(Struct, array_like=True):
    """The stored state of one pool: the jobs that compete for one queue's slots and the same broad limits."""

    number: int  # names the pool in the keys of its shares
    slots: int = 0  # of the workers that serve its queue; 0 while that is paused
    limit_room: int | None = None  # how many released jobs its broad limits can take
    in_use: int = 0  # jobs that hold the scheduler's permit
    lines: int = 0  # lines that may have jobs
    eligible: int = 0  # those of its lines whose tenants are under their caps
    virtual_times: dict[int, int] = {}  # for each level, the virtual time of the line that was last served
    rank: int = 0  # of the last job that was released
    pace: float = 0  # about how many jobs ended in the last `_PACE_PERIOD`
    paced_at: int = 0
    revoked_at: int = 0  # when a search for surplus jobs last found none

    @property
    def prefix(self) -> str:
        """The start of the keys of this pool's shares."""
        return f"{SHARE_PREFIX}{self.number:x} "

    @property
    def window(self) -> int:
        """How many released jobs the pool should have: one for every slot, and as many more as will start shortly."""
        if not self.slots:
            return 0
        window = self.slots + self.slots // 4 + 1 + min(int(self.pace), _MOST_AHEAD)
        return window if self.limit_room is None else min(window, self.limit_room + int(self.pace))

    @property
    def can_release(self) -> bool:
        return bool(self.eligible) and self.in_use < self.window

    def count_ended(self, jobs: int, now: int) -> None:
        """Add ended jobs to `pace`, which decays exponentially."""
        self.pace, self.paced_at = self.pace * exp(min(0, self.paced_at - now) / _PACE_PERIOD) + jobs, now


class SchedulerState(Struct, array_like=True):
    """The stored state of the scheduler's keeper. `serial` numbers pools, and breaks ties between shares."""

    pools: dict[str, Pool] = {}
    serial: int = 0


def decode_scheduler_state(stored: bytes) -> SchedulerState:
    return msgpack.decode(stored, type=SchedulerState) if stored else SchedulerState()


def count_slots(pools: Collection[str]) -> Procedure[dict[str, int]]:
    """Return, for each pool, the slots of the live workers that serve its queue. A paused queue has none."""
    reads: list[Procedure[Any]] = [read(Counts([queue_of(pool) for pool in pools])), paused()]
    counts, paused_queues = yield from together(reads)
    workers = yield from group_live_workers(counts)
    slots = {}
    for pool in pools:
        queue = queue_of(pool)
        slots[pool] = 0 if queue in paused_queues else sum(each.concurrency for each in workers.serving(queue))
    return slots


def revoke_surplus(line: Line, pools: dict[str, Pool], turn: Turn) -> Procedure[None]:
    """Return one pool's surplus of ready jobs to their lines, as when its queue is paused or its jobs have slowed.

    A search that finds none is not soon repeated, since the surplus may all be running.
    """
    for name, pool in pools.items():
        if pool.in_use > 2 * pool.window and not 0 <= turn.now - pool.revoked_at < _PAUSE_AFTER_NONE_FOUND:
            ready = yield from read(JobsInLane("ready", queue_of(name), _JOBS_PER_READ))
            surplus = [
                (passed, index)
                for passed in map(line.examine, ready)
                for index, gate in enumerate(passed.route[: len(passed.permit_ids)])
                if gate.scheduler == SCHEDULER_KEY and split_line(gate.key)[1] == name
            ][pool.window :]
            for passed, index in surplus:
                line.revoke(passed, index)
            if not surplus:
                pool.revoked_at = turn.now
                turn.add(Post(KIND, SCHEDULER_KEY, b""))  # for the other pools
            return


class CapacityWatcher:
    """A maintenance step that wakes the scheduler when a pool's slots change, or it has released jobs but no slots.

    Its first run also has the scheduler check every tenant, since this worker's code may have new tiers.
    """

    def __init__(self) -> None:
        self._is_first = True

    def __call__(self) -> Procedure[None]:
        bodies = []
        for record in (yield from read(RecordsByKey([SCHEDULER_KEY]))):
            if pools := decode_scheduler_state(record.value).pools:
                slots = yield from count_slots(pools)
                if any(pool.slots != slots[name] or (pool.in_use and not pool.slots) for name, pool in pools.items()):
                    bodies.append(COUNT_SLOTS)
                if self._is_first:
                    bodies.append(CHECK_ALL)
        if bodies:
            yield Request([Post(KIND, SCHEDULER_KEY, body) for body in bodies])
        self._is_first = False
