"""One run on one store: enqueue jobs while injecting faults, let the queue drain, and check the guarantees."""

import re
import time
from collections import Counter
from random import Random

import duly
from support.jobs import counts
from support.leftovers import leftovers
from support.logs import unexpected_tracebacks
from support.processes import Project
from support.rows import record_keys
from support.waiting import wait_until
from torture import event_log, mix
from torture.analysis import MIB, Analysis, early_and_late, has_grown
from torture.faults import Faults
from torture.fleet import TIMEOUT, Fleet
from torture.stores import STORES

FEWEST_JOBS_TO_JUDGE_GROWTH = 500_000
_TROUBLE = re.compile(r"^\S.*(?: raised | has lost the outcomes).*$", re.MULTILINE)


class Run:
    """A run that goes on until `jobs` are accepted and each fault was injected. `calm` is the mean pause between."""

    def __init__(self, kind, folder, *, jobs, seed, calm, backlog):
        self._kind, self._folder = kind, folder
        self._jobs, self._calm, self._backlog = jobs, calm, backlog
        self._seed = seed
        self._samples, self._injected_faults = [], []
        self._dead = None
        self.violations = []
        self.report = []

    def execute(self):
        began = time.monotonic()
        with (
            STORES[self._kind](self._folder) as store,
            Project(self._folder, store.url, "duly", quiet=True) as project,
            duly.App(store.direct_url) as app,
        ):
            fleet = Fleet(project, self._backlog)
            try:
                self._torture(fleet, store)
                self._drain(fleet, store, app)
            except AssertionError as error:
                self.violations.append(f"the run was cut short, with jobs still waiting: {error}")
            log = "\n".join(each.log for each in fleet.started)
            self.violations += sorted({*_TROUBLE.findall(log), *unexpected_tracebacks(log)})[:10]
        self.report.append(f"{self._kind}, seed {self._seed}, {time.monotonic() - began:.0f} s")
        self._judge()
        return self

    def _accepted(self):
        return mix.ROUND_SIZE * sum(entry.event == "accepted" for entry in event_log.entries(self._folder, "producer"))

    def _torture(self, fleet, store):
        random = Random(self._seed)
        faults = Faults(fleet, store, random)
        while self._accepted() < self._jobs:
            is_first_round = not self._injected_faults
            for fault in faults.shuffled():
                self._let_work(fleet, store, random.uniform(0.5, 1.5) * self._calm)
                if self._accepted() >= self._jobs and not is_first_round:
                    break
                self._injected_faults.append(faults.inject(fault))
        self._let_work(fleet, store, 0)

    def _let_work(self, fleet, store, seconds):
        """Wait until jobs flow again, so that each fault finds the fleet busy, and then for `seconds` more."""
        before = self._accepted()
        wait_until(lambda: self._accepted() >= before + 2 * mix.ROUND_SIZE, TIMEOUT, "jobs to flow")
        until = time.monotonic() + seconds
        while True:
            self._samples.append(fleet.memory() | {"store": store.size()})
            if (left := until - time.monotonic()) <= 0:
                return
            time.sleep(min(left, 0.5))

    def _drain(self, fleet, store, app):
        def emptied(look):
            try:
                wait_until(lambda: not look(), TIMEOUT)
            except AssertionError:
                self.violations.append(f"left in the store: {look()[:10]}")

        fleet.stop_producing()
        emptied(lambda: [*(counts(app) | {"dead": 0}).items() - {("dead", 0)}])
        self._dead = Counter((job.task.rpartition(".")[2], job.reason) for job in app.jobs(state="dead"))
        app.inspect.remove_all(state="dead")
        of_live_workers = ("worker:", "waiter:")
        emptied(lambda: store.remains() + [key for key in record_keys(app) if not key.startswith(of_live_workers)])
        fleet.stop_working()
        emptied(lambda: leftovers(app))

    def _judge(self):
        analysis = Analysis(
            *(event_log.entries(self._folder, role) for role in ("producer", "handler")), self._injected_faults
        )
        for promise, numbers in analysis.violations.items():
            examples = ", ".join(f"{number} ({mix.kind_of(number)})" for number in numbers[:3])
            self.violations.append(f"{len(numbers):,} jobs {promise}, such as {examples}")
        if self._dead not in (None, {("doomed", "FAILED"): analysis.doomed}):
            self.violations.append(f"only the {analysis.doomed:,} doomed jobs should be dead, not {dict(self._dead)}")
        self.report += [
            f"  {analysis.accepted:,} jobs accepted, {analysis.in_doubt:,} in doubt, {len(analysis.ran):,} ran",
            f"  {analysis.retried:,} retried, {analysis.doomed:,} dead as planned",
        ]
        for fault, times in sorted(Counter(each.fault for each in self._injected_faults).items()):
            self.report.append(f"  {fault}: {times} times, {analysis.repeats[fault]:,} repeated runs")
        for metric, (early, late) in early_and_late(self._samples).items() if len(self._samples) > 1 else ():
            self.report.append(f"  {metric}: {early / MIB:.1f} MiB early, {late / MIB:.1f} MiB late")
            if analysis.accepted >= FEWEST_JOBS_TO_JUDGE_GROWTH and has_grown(early, late):
                self.violations.append(f"the {metric} has grown")
        self.report += [f"  VIOLATION: {violation}" for violation in self.violations] or [
            "  nothing lost, and nothing left"
        ]
