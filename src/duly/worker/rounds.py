"""What a worker does between jobs: renew its lease, look for new lanes, recover lost jobs and prune."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Final

from msgspec.structs import replace

from duly.client.errors import locate
from duly.client.events import log
from duly.client.hooks import Chore
from duly.model.clock import NEVER, SECOND
from duly.model.reads import JobsById
from duly.store.procedures import Procedure, Request, read
from duly.worker.contact import Contact
from duly.worker.holder import Holder
from duly.worker.lane_finder import LaneFinder
from duly.worker.launch.logs import keep_enabled
from duly.worker.leases import WorkerInfo, renewal
from duly.worker.recovery import Strays, lapsed_holders, recover
from duly.worker.repertoire import Herald
from duly.worker.set_back import SetBackMonitor

_PRUNED_AT_ONCE: Final = 2000


class Rounds:
    """Each duty runs by itself, so a slow one delays no other, and none is begun again before it is over."""

    def __init__(
        self, holder: Holder, info: WorkerInfo, lease: float | None, finder: LaneFinder, contact: Contact
    ) -> None:
        self._holder = holder
        self._info = info
        self._lease = lease
        self._finder = finder
        self._contact = contact
        self._chores: Sequence[Chore] = list(filter(None, [hook() for hook in holder.core.hooks.on_worker]))
        if not holder.core.link.test_clock:  # which stands still, and so would seem to go back
            self._chores = [*self._chores, SetBackMonitor(holder.core).check]
        self._strays = Strays(holder)
        self._herald = Herald(holder.core, info.id)
        self._under_way: set[object] = set()

    @property
    def running(self) -> int:
        """At the last survey: jobs that this worker could run, and that some worker holds under a lease."""
        return self._finder.running if self._lease else 0

    def begin(self) -> None:
        holder = self._holder
        keep_enabled()
        self._once(self._herald.publish)
        self._once(self._renew)
        if holder.runs:
            self._once(self._check_runs)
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
        has_begun = self._once(self._finder.survey)
        self._once(self._finder.list_lanes)
        return has_begun

    def _once(self, duty: Callable[[], Procedure[None]], name: str = "") -> bool:
        key = name or duty

        def guarded() -> Procedure[None]:
            try:
                yield from self._holder.core.link.large_values.around(duty())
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

    def _check_runs(self) -> Procedure[None]:
        """Notes may be large, so only jobs that have a new stamp, or a start to record, are read whole."""
        holder = self._holder
        before = holder.core.link.clock() - SECOND // 10
        if runs := [run for run in holder.runs.values() if run.claimed < before]:
            rows = yield from read(JobsById([run.id for run in runs], notes=False))
            stamps = {row.id: row.stamp for row in rows}
            yield from holder.check(
                [run.id for run in runs if stamps.get(run.id) != run.row.stamp or (run.started and not run.notes.begun)]
            )

    def _recover(self) -> Procedure[None]:
        """Each lost worker is a duty of its own: one that froze inside a transaction may keep its job locked."""
        core, reports = self._holder.core, self._holder.reports
        for lost in (yield from lapsed_holders(self._info.id)):
            self._once(partial(recover, core, reports, lost, lambda: self._contact.may_judge), name=lost)

    def _prune(self) -> Procedure[None]:
        while (yield Request(prune=_PRUNED_AT_ONCE)).pruned >= _PRUNED_AT_ONCE and not self._holder.is_stopping:
            pass
