"""The faults that the torture test injects."""

import os
import signal
import time
from collections.abc import Container
from typing import NamedTuple

from duly.store.postgres.wire import SILENCE_TIMEOUT
from support.waiting import wait_until
from torture import mix
from torture.fleet import TIMEOUT


class InjectedFault(NamedTuple):
    """One fault that was injected, with the processes whose jobs it may have caused to run again."""

    fault: str
    began: float
    ended: float
    victims: Container[int]


class Faults:
    """Injects faults. Each fault is a method that returns the affected processes once the fault is over."""

    def __init__(self, fleet, store, random):
        self._fleet, self._store, self._random = fleet, store, random
        self._faults = [self.child_killed, self.supervisor_killed, self.worker_killed, self.producer_killed]
        self._faults += [self.worker_frozen, self.store_away]
        if store.proxy:
            self._faults += [self.connections_cut, self.replies_lost, self.connections_silenced]

    def shuffled(self):
        """Return each fault once, in a random order."""
        return self._random.sample(self._faults, len(self._faults))

    def inject(self, fault):
        began = time.monotonic()
        victims = fault()
        return InjectedFault(fault.__name__.replace("_", " "), began, time.monotonic(), frozenset(victims))

    def child_killed(self):
        worker = self._random.choice(self._fleet.killable)
        child = self._fleet.at_work(worker, "handler")
        victims = worker.children  # with any processes that the child runs for crashed jobs
        os.kill(child, signal.SIGKILL)
        return victims

    def supervisor_killed(self):
        def kill(worker):
            worker.signal(signal.SIGKILL)
            wait_until(lambda: not worker.pids, TIMEOUT, "the children of a killed supervisor to end")

        return self._replace(self._fleet.killable, "handler", kill, self._fleet.start_worker)

    def worker_killed(self):
        return self._replace(self._fleet.killable, "handler", lambda worker: worker.kill(), self._fleet.start_worker)

    def producer_killed(self):
        return self._replace(self._fleet.producers, "producer", lambda each: each.kill(), self._fleet.start_producer)

    def worker_frozen(self):
        worker = self._random.choice(self._fleet.workers)
        self._fleet.at_work(worker, "handler")
        worker.signal_all(signal.SIGSTOP)  # at any moment, even within a commit
        victims = worker.pids
        time.sleep(mix.LEASE + self._random.uniform(0.5, 1))
        worker.thaw()
        return victims

    def store_away(self):
        """A server is killed and started again. SQLite's write lock is held."""
        with self._store.away():
            time.sleep(self._random.uniform(0, 1) + (0 if self._store.proxy else mix.LEASE))
        return self._every_worker()

    def connections_cut(self):
        for _ in range(5):
            self._store.proxy.cut()
            time.sleep(self._random.uniform(0, 0.1))
        return []

    def replies_lost(self):
        for _ in range(5):
            self._store.proxy.drop_next_reply(containing=b"torture.workload")
            time.sleep(self._random.uniform(0.05, 0.15))
        return []

    def connections_silenced(self):
        """Silence every connection, and one in mid-request, which leaves the server waiting for the rest."""
        self._store.proxy.strand_next_request(b"torture.workload", before=self._store.mid_request)
        time.sleep(0.3)
        self._store.proxy.silence()
        time.sleep(SILENCE_TIMEOUT)
        return self._every_worker()

    def _replace(self, processes, role, end, start):
        index = self._random.randrange(len(processes))
        self._fleet.at_work(processes[index], role)
        victims = processes[index].pids
        end(processes[index])
        processes[index] = start()
        return victims

    def _every_worker(self):
        """Return all workers' processes, since an outage that outlasts a lease can affect any."""
        return [pid for worker in self._fleet.workers for pid in worker.pids]
