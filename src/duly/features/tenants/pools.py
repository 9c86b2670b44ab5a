"""The hub's own state: for each pool, how many jobs are out, and how many should be."""

from collections.abc import Collection
from math import exp
from typing import Any, Final

from msgspec import Struct, msgpack

from duly.client.jobs.control import paused
from duly.features.tenants.lines import CHECK_ALL, COUNT_SLOTS, KIND, SCHEDULER_KEY, queue_of
from duly.model.clock import SECOND
from duly.model.reads import Counts, RecordsByKey
from duly.model.writes import Post
from duly.runtime.procedures import Procedure, Request, read, together
from duly.worker.maintenance.capabilities import group_live_workers

SHARE_PREFIX: Final = "tenant seat "

_MOMENT: Final = SECOND // 5
_MOST_AHEAD: Final = 2000


class Pool(Struct, array_like=True):
    number: int
    slots: int = 0  # of the workers that serve its queue; 0 while that is paused
    most: int | None = None  # what the limits ahead of it can take
    out: int = 0
    lines: int = 0
    eligible: int = 0  # lines whose tenants are at no cap
    clocks: dict[int, int] = {}  # for each level, the tag that was last served
    rank: int = 0  # the last that it gave
    pace: float = 0  # about the number of jobs that ended in the last moment
    paced_at: int = 0
    revoked_at: int = 0

    @property
    def prefix(self) -> str:
        return f"{SHARE_PREFIX}{self.number:x} "

    @property
    def window(self) -> int:
        """A job for every slot, and as many more as will start in a moment."""
        if not self.slots:
            return 0
        window = self.slots + self.slots // 4 + 1 + min(int(self.pace), _MOST_AHEAD)
        return window if self.most is None else min(window, self.most + int(self.pace))

    def note_endings(self, jobs: int, now: int) -> None:
        self.pace, self.paced_at = self.pace * exp(min(0, self.paced_at - now) / _MOMENT) + jobs, now


class SchedulerState(Struct, array_like=True):
    pools: dict[str, Pool] = {}
    serial: int = 0


def decode_scheduler_state(stored: bytes) -> SchedulerState:
    return msgpack.decode(stored, type=SchedulerState) if stored else SchedulerState()


def count_slots(pools: Collection[str]) -> Procedure[dict[str, int]]:
    """The slots of each pool."""
    looks: list[Procedure[Any]] = [read(Counts([queue_of(pool) for pool in pools])), paused()]
    counts, stopped = yield from together(looks)
    fleet = yield from group_live_workers(counts)
    slots = {}
    for pool in pools:
        queue = queue_of(pool)
        slots[pool] = 0 if queue in stopped else sum(each.concurrency for each in fleet.serving(queue))
    return slots


class CapacityWatcher:
    """With each heartbeat, calls the hub if the fleet has changed, or jobs are out in a queue that nobody serves.

    The first also has it look at every tenant, since this worker's code may have new tiers.
    """

    def __init__(self) -> None:
        self._is_first = True

    def __call__(self) -> Procedure[None]:
        words = []
        for record in (yield from read(RecordsByKey([SCHEDULER_KEY]))):
            if pools := decode_scheduler_state(record.value).pools:
                slots = yield from count_slots(pools)
                if any(pool.slots != slots[name] or (pool.out and not pool.slots) for name, pool in pools.items()):
                    words.append(COUNT_SLOTS)
                if self._is_first:
                    words.append(CHECK_ALL)
        if words:
            yield Request([Post(KIND, SCHEDULER_KEY, word) for word in words])
        self._is_first = False
