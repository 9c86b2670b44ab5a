"""The conformance suite runs on every store, and knows each only through `duly.store.contract`."""

from contextlib import ExitStack, closing

import pytest

from duly.store.urls import open_store
from support.notifications import NotificationCollector
from support.sender import Sender


@pytest.fixture
def store(url, namespace):
    return open_store(url, namespace)


@pytest.fixture
def connect(url, namespace):
    """A maker of senders that share nothing in memory, as if each were in a process of its own."""
    with ExitStack() as stack:
        yield lambda url=url, namespace=namespace: stack.enter_context(closing(Sender(open_store(url, namespace))))


@pytest.fixture
def sender(connect):
    return connect()


@pytest.fixture
def listen(url, namespace):
    with ExitStack() as stack:
        yield lambda channel, namespace=namespace, waiter="": stack.enter_context(
            NotificationCollector(open_store(url, namespace).listener(channel, waiter))
        )
