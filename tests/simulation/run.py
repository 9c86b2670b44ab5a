"""One run of the simulation: work under faults, then no faults until all jobs finish, then the final checks."""

import logging
import random
from collections import Counter
from contextlib import ExitStack, suppress

import duly
from duly.worker.settings import Settings
from duly.worker.worker import Worker
from simulation.actions import RandomActions
from simulation.final_checks import check_final_state
from simulation.network import Network
from simulation.observer import Observer, require
from simulation.scheduler import Process, Scheduler
from simulation.shop import TICK, Shop
from simulation.threads import running_on
from support.leftovers import leftovers

_SECONDS_OF_FAULTS = (2, 3, 3, 4, 8)
_SECONDS_TO_FINISH = 300
_LONGER_THAN_A_CLAIM = 6
_LONGER_THAN_ANYTHING_IS_KEPT = 400 * 24 * 3600


def simulate(kind, seed, url, namespace, trace=None):
    """Run one seed of a simulation. Raise `Violation`, or return what was counted and a digest of what happened."""
    rng = random.Random(seed)
    scheduler = Scheduler(rng)
    with running_on(scheduler, seed), ExitStack() as stack:
        simulation = kind(scheduler, rng, url, namespace, stack, trace)
        stack.callback(scheduler.close)
        scheduler.run(simulation.run)
        return simulation.counts, simulation.observer.digest.hexdigest()


class Simulation(logging.Handler):
    """Starts the simulated workers and producers of one seed. As a log handler, it also notices duly's own errors."""

    def __init__(self, scheduler, rng, url, namespace, stack, trace):
        super().__init__()
        self.counts = Counter()
        self.observer = Observer(scheduler, trace)
        self._scheduler = scheduler
        self._rng = rng
        self._address = url, namespace
        self._network = Network(scheduler, rng, self.observer, self.counts)
        stack.callback(self._network.close)
        self._actions = RandomActions(rng, self.observer, scheduler)
        self._audit = rng.random() < 0.25
        self._workers = {}
        self._working = True
        logging.getLogger("duly").addHandler(self)
        stack.callback(logging.getLogger("duly").removeHandler, self)

    def emit(self, record):
        """duly survives an error in a hook or a keeper, and logs it. Here that is a fault of its own."""
        if " raised " in record.msg and "whose block raised" not in record.msg:
            with self.observer.keeping_violations():
                require(False, "no internal error", record.getMessage())

    def run(self):
        self._network.is_healthy = True
        shop = self._shop()
        shop.app.schedules.add("tick", shop.tick.bind(), every=TICK, missed="all", overlap=True)
        self._network.is_healthy = False
        supervisors = [self._spawn("supervisor", self._keep_a_worker) for _ in range(self._rng.randint(2, 3))]
        producers = [self._spawn("supervisor", self._keep_a_producer) for _ in range(2)]
        self._scheduler.sleep(self._rng.choice(_SECONDS_OF_FAULTS))
        self._network.is_healthy = True
        self._wait(lambda: all(thread.dead for thread in producers) and self._ticks() > 1)
        self._let_work_end(shop)
        self._wait(lambda: not self._unfinished())
        self._working = False
        self._wait(lambda: all(thread.dead for thread in supervisors))
        self._finish_undoing(shop)
        self._check_final_state(shop)
        self._check_nothing_is_left(shop)
        self.counts.update(
            jobs=len(self.observer.jobs), runs=len(self.observer.runs), standby_claims=self.observer.standby_claims
        )

    def _let_work_end(self, shop):
        self._wait(lambda: _lets_work_end(shop.app))

    def _check_final_state(self, shop):
        check_final_state(self.observer)

    def _finish_undoing(self, shop):
        """A cancelled workflow is undone in the background, perhaps once a lost worker's claim on it has lapsed."""
        self._scheduler.sleep(_LONGER_THAN_A_CLAIM)
        while True:
            Worker(shop.app.core, Settings(burst=True)).run()
            self._wait(lambda: True)
            if not self._unfinished():
                return
            require(
                self._scheduler.seconds < _SECONDS_TO_FINISH, "ends once", f"these never ended: {self._unfinished()}"
            )
            self._scheduler.sleep(1)

    def _ticks(self):
        return sum(job.task == "tick" for job in self.observer.jobs.values())

    def _unfinished(self):
        return [job for job in self.observer.jobs.values() if not job.is_over]

    def _wait(self, condition):
        deadline = self._scheduler.seconds + _SECONDS_TO_FINISH
        while not self.observer.violation and not condition():
            require(self._scheduler.seconds < deadline, "ends once", f"these never ended: {self._unfinished()}")
            self._scheduler.sleep(0.25)
        if self.observer.violation:
            raise self.observer.violation

    def _spawn(self, kind, target):
        self.counts[f"{kind} processes"] += kind != "supervisor"
        return self._scheduler.spawn(target, Process(f"{kind}-{self.counts[f'{kind} processes']}"))

    def _shop(self):
        return Shop(*self._address, self._scheduler.clock, self._network.connect, self._rng, self.observer, self._audit)

    def _keep_a_worker(self):
        """Keep one worker running, as a supervisor would, and now and then stop it as a deploy would."""
        while self._working:
            workers = []

            def work(workers=workers):
                workers.append(Worker(self._shop().app.core, Settings(concurrency=self._rng.choice([1, 2, 4]))))
                workers[0].run()

            thread = self._spawn("worker", work)
            while not thread.dead and not thread.process.killed:
                self._scheduler.sleep(0.25)
                if not self._working or (not self._network.is_healthy and self._rng.random() < 0.01):
                    self.counts["graceful stops"] += self._working
                    for worker in workers:
                        worker.stop(self._rng.choice([0, 0.5, 5]))
            thread.process.killed = True
            self._scheduler.sleep(self._rng.random())

    def _keep_a_producer(self):
        def produce():
            shop = self._shop()
            while not self._network.is_healthy:
                self._actions.act(shop)
                self._scheduler.sleep(self._rng.expovariate(2) * self._rng.choice([0, 1, 1]))

        while not self._network.is_healthy:
            thread = self._spawn("producer", produce)
            while not thread.dead and not thread.process.killed:
                self._scheduler.sleep(0.25)

    def _check_nothing_is_left(self, shop):
        """Remove the dead jobs, let time pass, and check that only the audit log remains in the store."""
        app = shop.app
        app.breakers.reset("bank")  # one that is not closed is remembered until a probe has passed
        for _ in range(3):  # a message that falls due can lead to one that is due later
            for job in app.jobs(state="dead"):
                app.remove(job.id)
            Worker(app.core, Settings(burst=True)).run()
            self._scheduler.seconds += _LONGER_THAN_ANYTHING_IS_KEPT
        if self._audit:
            require(not (report := app.audit.verify()).problems, "the audit log is whole", report)
        left = [each for each in leftovers(app) if not str(each).startswith("~audit:")] + list(app.jobs())
        self._wait(lambda: True)
        require(not left, "nothing is left", left)


def _lets_work_end(app):
    with suppress(duly.StoreUnavailable):
        app.schedules.remove("tick")
        for queue in app.paused():
            app.resume(queue)
        return True
    return False
