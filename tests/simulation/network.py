"""Stands between each process and the store, and injects the faults of networks and machines into exchanges."""

from math import inf
from types import SimpleNamespace
from unittest.mock import patch

from greenlet import getcurrent
from msgspec.structs import replace

from duly.client import store_client
from duly.model.errors import StoreUnavailable
from duly.model.writes import Delete, Put
from duly.store.contract import ANYTHING, BROADCAST, WAITER_KEY, Listener
from duly.store.urls import open_store
from simulation.threads import Event

LEASE = 3


class Network:
    """Carries exchanges and notifications. Unless `is_healthy`, it also loses them, and kills or freezes senders."""

    def __init__(self, scheduler, rng, observer, counts, latency=None):
        self.is_healthy = False
        self._scheduler = scheduler
        self._rng = rng
        self._observer = observer
        self._counts = counts
        self._down_until = 0.0
        self._listeners = []
        self._waiters = {}  # when each waiter's record expires, by its key
        self.loses_notifications = False
        self.notified = set()
        """The names of the waiters that have been notified."""
        self._connections = []
        self._latency = latency or rng.choice([0.0002, 0.002, 0.02])
        # Each seed has its own mix, and lacks some faults altogether: one that is rare is not drowned by the others.
        most = {self._lose: 0.05, self._kill: 0.01, self._freeze: 0.01, self._stall: 0.02, self._outage: 0.002}
        self._faults = [(fault, chance * rng.choice([0, 0.3, 1, 2])) for fault, chance in most.items()]

    def connect(self, url, namespace, clock):
        """Return a process's store client. On SQLite all share one connection, so statements are prepared once."""
        store = open_store(url, namespace)
        own = store.connection

        def connection():
            if store.has_server or not self._connections:
                self._connections.append(own())
            return SimpleNamespace(exchange=self._connections[-1].exchange, close=lambda: None)

        store.connection, store.interceptor = connection, self._carry
        store.listener = lambda channel, waiter: _SimulatedListener(self._listeners, waiter)
        with patch.object(store_client, "open_store", lambda *address: store):
            return store_client.StoreClient(url, namespace, clock)

    def close(self):
        for connection in self._connections:
            connection.close()

    def _carry(self, exchange, send):
        self._counts["exchanges"] += 1
        self._travel("request")
        reply = send(replace(exchange, now=self._scheduler.clock(), wake=()))
        self._observer.observe(getcurrent().process, exchange, reply)
        self._track_waiters(exchange)
        if exchange.wake and not self.loses_notifications:
            self._notify(exchange.wake)
        self._travel("reply")
        return reply

    def first_waiters(self):
        """Return the name of the first waiter of each group."""
        keys = [key.split(":") for key in sorted(self._waiters, reverse=True)]
        return list({group: name for _, group, _, name in keys}.values())

    def _track_waiters(self, exchange):
        now = self._scheduler.seconds
        for write in exchange.changes:
            if type(write) is Put and write.key.startswith(WAITER_KEY):
                self._waiters[write.key] = now - write.expires / 1e6
            elif type(write) is Delete:
                self._waiters.pop(write.key, None)
        if exchange.prune:
            self._waiters = {key: expires for key, expires in self._waiters.items() if expires > now}

    def _notify(self, notifications):
        """Choose the listeners as `Store.listener` says that a store does."""
        is_broadcast, chosen = any(each.startswith(BROADCAST) for each in notifications), ["", *self.first_waiters()]
        for listener in self._listeners:
            if (is_broadcast or listener.waiter in chosen) and (self.is_healthy or self._rng.random() > 0.05):
                self.notified.add(listener.waiter)
                listener.notify(notifications)

    def _travel(self, leg):
        self._scheduler.sleep(self._latency * self._rng.random())
        if self._scheduler.seconds < self._down_until:
            raise StoreUnavailable("the store is down.")
        for fault, chance in () if self.is_healthy else self._faults:
            if self._rng.random() < chance:
                fault(leg)

    def _lose(self, leg):
        self._counts["lost requests" if leg == "request" else "lost replies"] += 1
        self._scheduler.sleep(self._rng.choice([0, 0, 0, 0.1, 3]) * self._rng.random())
        raise StoreUnavailable("the connection was cut.")

    def _kill(self, leg):
        self._counts["kills"] += 1
        getcurrent().process.killed = True
        self._scheduler.sleep(inf)

    def _freeze(self, leg):
        """Suspend the process until its lease has lapsed, and often its claims on keepers too."""
        self._counts["pauses past the lease"] += 1
        getcurrent().process.frozen_until = self._scheduler.seconds + LEASE * self._rng.uniform(1, 3)
        self._scheduler.sleep(0)

    def _stall(self, leg):
        self._counts["slow exchanges"] += 1
        self._scheduler.sleep(self._rng.random() * 0.5)

    def _outage(self, leg):
        if self.is_healthy:  # the faults stopped while this exchange was held up by another
            return
        self._counts["outages"] += 1
        self._down_until = self._scheduler.seconds + self._rng.uniform(0.1, 2 * LEASE)
        raise StoreUnavailable("the store is down.")


class _SimulatedListener(Listener):
    """A listener that waits on the scheduler. A store's own blocks on a socket, which the scheduler cannot see."""

    def __init__(self, listeners, waiter):
        self.waiter = waiter
        self._notifications, self._notified, self._interrupted = [ANYTHING], Event(), False
        self._notified.set()
        listeners.append(self)

    def notify(self, notifications):
        self._notifications += notifications
        self._notified.set()

    def wait(self):
        if not self._interrupted:
            self._notified.wait()
        self._notified.clear()
        notifications, self._notifications = self._notifications, []
        return notifications

    def interrupt(self):
        self._interrupted = True
        self._notified.set()

    def close(self):
        pass
