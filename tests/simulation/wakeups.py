"""A simulation of a mostly idle fleet: something happens to the worker that is first in line, and a job comes."""

from collections import Counter
from dataclasses import dataclass
from itertools import count

import duly
from duly.worker.settings import Settings
from duly.worker.worker import Worker
from simulation.network import Network
from simulation.observer import Observer, require
from simulation.scheduler import Process
from simulation.threads import work_for

_EPISODES = 8
# These are in seconds. A heartbeat, which would find any job, takes far longer than either.
_AT_ONCE = 0.06
_AFTER_A_POLL = 0.25 + _AT_ONCE
_LONG_JOB = 1.5


@dataclass(eq=False)
class Member:
    """A worker of the simulated fleet."""

    process: Process
    worker: Worker | None = None

    @property
    def waiter(self):
        return self.worker._engine.waiter.name


class WakeupSimulation:
    """Runs the episodes of one seed, and checks how soon each job starts and how many workers it wakes."""

    def __init__(self, scheduler, rng, url, namespace, stack, trace):
        self.counts = Counter()
        self.observer = Observer(scheduler, trace)
        self._scheduler = scheduler
        self._rng = rng
        self._address = url, namespace
        self._network = Network(scheduler, rng, self.observer, self.counts, latency=rng.choice([0.0002, 0.001]))
        self._network.is_healthy = True
        stack.callback(self._network.close)
        self._concurrency = rng.choice([1, 1, 2, 40])
        self._fleet = []
        self._numbers = count()
        self._started = set()

    def run(self):
        self._producer, self._tasks = self._app(knows_rare=True)
        for _ in range(self._rng.randint(3, 7)):
            self._add_worker()
        episodes = [self._healthy, self._killed, self._frozen, self._full, self._stopped, self._lost, self._burst]
        for episode in self._rng.choices([*episodes, self._unknown], k=_EPISODES):
            self._scheduler.sleep(2.1 + self._rng.random())  # every worker has had a heartbeat, and knows its position
            self.counts[episode.__name__.removeprefix("_")] += 1
            episode()

    def _healthy(self):
        for _ in range(5):
            (notified := self._network.notified).clear()
            self._expect_any_kind(_AT_ONCE)
            require(len(notified) == 1, "wakes one", f"{len(notified)} workers were notified")

    def _killed(self):
        self._take_first().process.killed = True
        self._expect_any_kind(_AFTER_A_POLL)
        self._expect_any_kind(_AFTER_A_POLL)
        self._add_worker()
        self._scheduler.sleep(self._producer.core.lease)  # a lost worker's record outlives it if no poll evicts it

    def _frozen(self):
        self._fleet.append(member := self._take_first())
        member.process.frozen_until = self._scheduler.seconds + 1.5
        self._expect_any_kind(_AFTER_A_POLL)
        self._scheduler.sleep(1.5)

    def _stopped(self):
        self._take_first().worker.stop()
        self._scheduler.sleep(self._rng.choice([0, 0.002]) * self._rng.random())
        self._expect_any_kind(_AT_ONCE)
        self._add_worker()

    def _lost(self):
        self._network.loses_notifications = True
        self._expect_any_kind(_AFTER_A_POLL)
        self._network.loses_notifications = False

    def _full(self):
        self._expect(self._send(self._concurrency, seconds=_LONG_JOB), _AT_ONCE)
        self._expect_any_kind(_AT_ONCE)

    def _unknown(self):
        """Only one worker knows the task, and it is older than the others or newer."""
        member = self._add_worker(knows_rare=True)
        if self._rng.random() < 0.5:
            self._add_worker()
        self._scheduler.sleep(0.1)
        self._expect(self._send(1, "rare"), _AT_ONCE)
        self._fleet.remove(member)
        member.worker.stop()

    def _burst(self):
        """As many long jobs come as the whole fleet has slots, so every worker must take part."""
        jobs, way = self._concurrency * len(self._fleet), self._rng.choice(["bulk", "singly", "delayed", "resumed"])
        if way == "resumed":
            self._producer.pause("default")
        if way == "singly":
            numbers = [number for _ in range(jobs) for number in self._send(1, seconds=_LONG_JOB)]
        else:
            numbers = self._send(jobs, seconds=_LONG_JOB, delay=0.3 if way == "delayed" else None)
        if way in ("delayed", "resumed"):
            self._scheduler.sleep(0.3)
        if way == "resumed":
            self._producer.resume("default")
        self._expect(numbers, _AT_ONCE)

    def _expect_any_kind(self, within):
        task, delay = self._rng.choice([("plain", None), ("plain", 0.1), ("limited", None)])
        self._expect(self._send(1, task, delay=delay), within + (delay or 0))
        self._scheduler.sleep(self._rng.uniform(0.01, 0.1))

    def _send(self, jobs, task="plain", seconds=0.0, delay=None):
        numbers = [next(self._numbers) for _ in range(jobs)]
        chosen = self._tasks[task].using(delay=delay)
        self._producer.enqueue_many([chosen.bind(number, seconds) for number in numbers])
        return numbers

    def _expect(self, numbers, within):
        deadline = self._scheduler.seconds + within
        while late := set(numbers) - self._started:
            detail = f"{len(late)} of {len(numbers)} jobs waited over {within:g} s, after {dict(self.counts)}"
            require(self._scheduler.seconds < deadline, "starts promptly", detail)
            self._scheduler.sleep(0.002)

    def _take_first(self):
        (member,) = [each for each in self._fleet if each.waiter in self._network.first_waiters()]
        self._fleet.remove(member)
        return member

    def _add_worker(self, knows_rare=False):
        self.counts["worker processes"] += 1
        member = Member(Process(f"worker-{self.counts['worker processes']}"))

        def work():
            app, _ = self._app(knows_rare)
            member.worker = Worker(app.core, Settings(concurrency=self._concurrency))
            member.worker.run()

        self._scheduler.spawn(work, member.process)
        self._fleet.append(member)
        return member

    def _app(self, knows_rare):
        url, namespace = self._address
        app = duly.App(url, namespace=namespace)
        app.core.client = self._network.connect(url, namespace, self._scheduler.clock)

        def handler(number: int, seconds: float) -> None:
            self._started.add(number)
            work_for(seconds)

        options = {"plain": {}, "limited": {"limit": duly.Limit(concurrency=100)}} | (
            {"rare": {}} if knows_rare else {}
        )
        return app, {name: app.task(handler, name=name, **each) for name, each in options.items()}
