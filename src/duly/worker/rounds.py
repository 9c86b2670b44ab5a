"""What a worker does between jobs: renew its lease, look for new lanes, recover lost jobs and prune."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

from msgspec.structs import replace

from duly.client.errors import locate
from duly.client.events import log
from duly.client.hooks import Chore
from duly.client.looking import places
from duly.client.steering import paused
from duly.model.clock import NEVER, SECOND
from duly.model.reads import Counts
from duly.store.procedures import Procedure, Request, read, together
from duly.worker.contact import Contact
from duly.worker.holder import Holder
from duly.worker.lanes import ALONE, UNKNOWN, Lanes
from duly.worker.leases import WorkerInfo, renewal, runnable
from duly.worker.logs import keep_enabled
from duly.worker.recovery import Strays, lapsed_holders, recover
from duly.worker.repertoire import Herald
from duly.worker.set_back import SetBackMonitor

_PRUNED_AT_ONCE: Final = 2000


class Rounds:
    """Each duty runs by itself, so a slow one delays no other, and none is begun again before it is over."""

    def __init__(self, holder: Holder, info: WorkerInfo, lease: float | None, lanes: Lanes, contact: Contact) -> None:
        self._holder = holder
        self._info = info
        self._lease = lease
        self._lanes = lanes
        self._contact = contact
        self._chores: Sequence[Chore] = list(filter(None, [hook() for hook in holder.core.hooks.on_worker]))
        if not holder.core.link.test_clock:  # which stands still, and so would seem to go back
            self._chores = [*self._chores, SetBackMonitor(holder.core).check]
        self._strays = Strays(holder)
        self._herald = Herald(holder.core, info.id)
        self._under_way: set[object] = set()
        self.surveys = 0
        """How many have ended."""
        self.running = 0
        """At the last survey: jobs that this worker could run, and that some worker holds under a lease."""

    def begin(self) -> None:
        holder = self._holder
        keep_enabled()
        self._once(self._herald.publish)
        self._once(self._renew)
        if holder.runs:
            before = holder.core.link.clock() - SECOND // 10
            holder.desk.start(holder.check([id for id, run in holder.runs.items() if run.claimed < before]))
        if holder.is_stopping:
            return
        self.survey()
        self._once(self._prune)
        self._once(self._strays.hand_back)
        if self._contact.may_judge:
            self._once(self._recover)
        for chore in self._chores:
            self._once(chore)

    def survey(self) -> bool:
        """False if one is under way, which may have looked too early to see what has just happened."""
        return self._once(self._survey)

    def _once(self, duty: Callable[[], Procedure[None]], name: str = "") -> bool:
        key = name or duty

        def guarded() -> Procedure[None]:
            try:
                yield from duty()
            except Exception as error:
                log.error("one of the worker's rounds raised %s", locate(error))
            self._under_way.discard(key)

        if key in self._under_way:
            return False
        self._under_way.add(key)
        self._holder.desk.start(guarded())
        return True

    def _renew(self) -> Procedure[None]:
        holder, clock = self._holder, self._holder.core.link.clock
        sent = clock()
        lasts_until = sent + round(self._lease * SECOND) if self._lease else NEVER
        holder.leased_until = min(holder.leased_until, lasts_until)  # for jobs that come with the very first renewal
        holder.lapsed_at = min(holder.lapsed_at, sent)  # the clock may have been set back
        now = (yield Request([renewal(self._info, self._lease)])).now
        # The store read its clock between these two readings, so a slow exchange never looks like a wrong clock.
        ahead = max(sent - now, 0) + min(clock() - now, 0)
        self._info = replace(self._info, clock_ahead=round(ahead / SECOND, 1))
        if clock() > holder.leased_until:
            holder.lapsed_at = clock()
        holder.leased_until = lasts_until

    def _survey(self) -> Procedure[None]:
        looks: list[Procedure[list[Any]]] = [read(Counts()), places("held", UNKNOWN), places("held", ALONE)]
        counts, unknown, alone = yield from together(looks)
        self._lanes.refresh(counts, unknown + alone, (yield from paused()) if alone else [])
        tasks = runnable(self._holder.core.tasks)
        mine = [c for c in counts if c.queue in self._lanes.queues and c.task in tasks]
        self.running = sum(count.jobs for count in mine if count.state == "running" and self._lease)
        self.surveys += 1

    def _recover(self) -> Procedure[None]:
        """Each lost worker is a duty of its own: one that froze inside a transaction may keep its job locked."""
        core, reports = self._holder.core, self._holder.reports
        for lost in (yield from lapsed_holders(self._info.id)):
            self._once(partial(recover, core, reports, lost, lambda: self._contact.may_judge), name=lost)

    def _prune(self) -> Procedure[None]:
        while (yield Request(prune=_PRUNED_AT_ONCE)).pruned >= _PRUNED_AT_ONCE and not self._holder.is_stopping:
            pass
