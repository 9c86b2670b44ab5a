"""Senders and listeners for tests of the Redis store, and ways to wait out an outage with them."""

import threading
from contextlib import ExitStack, closing, suppress

import pytest

from duly.model.errors import StoreUnavailable
from duly.store.contract import ANYTHING
from duly.store.urls import open_store
from support.sender import Sender
from support.waiting import wait_until


class Clients(ExitStack):
    """Opens senders and listeners on a Redis store, and closes them when the test ends."""

    def __init__(self, namespace):
        super().__init__()
        self._namespace = namespace

    def sender(self, url):
        return self.enter_context(closing(Sender(open_store(url, self._namespace))))

    def listener(self, url):
        return self.enter_context(closing(open_store(url, self._namespace).listener("work")))

    def reconnecting_collector(self, url):
        return self.enter_context(closing(ReconnectingCollector(self.listener(url))))


@pytest.fixture(name="clients")
def clients_fixture(redis_server, namespace):
    """Asks for the shared server so that the test is skipped where Redis is not installed."""
    with Clients(namespace) as clients:
        yield clients


class ReconnectingCollector:
    """Collects notifications in order, and listens again after an outage, as a worker does."""

    def __init__(self, listener):
        self.notifications = listener.wait()
        assert self.notifications == [ANYTHING]
        self._listener = listener
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def close(self):
        self._closing.set()
        self._listener.interrupt()
        self._thread.join()

    def wait_until_listening_again(self, sender):
        """Wait until the collector has been told of a gap, and receives a new notification."""

        def heard():
            deliver(sender, wake=["again"])
            return "again" in self.notifications and ANYTHING in self.notifications[1:]

        wait_until(heard)

    def _listen(self):
        while not self._closing.wait(0.02):
            with suppress(StoreUnavailable):
                self.notifications += self._listener.wait()


def deliver(sender, *changes, **fields):
    """Sends one exchange again and again until the store answers."""
    exchange = sender.prepare(*changes, **fields)

    def answer():
        with suppress(StoreUnavailable):
            return sender.connection.exchange(exchange)

    reply = wait_until(answer, timeout=60)
    assert reply.refusals == {}
    return reply
