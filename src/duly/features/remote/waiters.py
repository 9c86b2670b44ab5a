"""Wakes the long polls that are waiting in this process. A new job wakes one of them, however many could take it."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeAlias

from duly.features.remote.types import RemoteWorker
from duly.store.contract import ANYTHING, JOBS_NOTIFICATION
from duly.worker.claiming.lanes import LINES_NOTIFICATION

Wants: TypeAlias = tuple[frozenset[str], frozenset[tuple[str, int]]]


def wants_of(worker: RemoteWorker) -> Wants:
    """Return what a worker waits for: the notifications that may mean a job for it, and its tasks."""
    notifications = frozenset([ANYTHING, LINES_NOTIFICATION, *(JOBS_NOTIFICATION + queue for queue in worker.queues)])
    return notifications, frozenset(worker.tasks.items())


class Waiter:
    """One long poll. It sets a fresh `woken` before each claim, so that it misses no notification before it waits."""

    def __init__(self) -> None:
        self.woken: Future[None] = Future()


class Waiters:
    """Groups the waiters that want the same jobs. Only a group's first is woken, and it wakes the next as it leaves."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the garbage collector may end an abandoned claim at any moment
        self._groups: dict[Wants, dict[Waiter, None]] = {}

    @contextmanager
    def joined(self, worker: RemoteWorker) -> Iterator[Waiter]:
        """Add a waiter for `worker`, until the block ends."""
        wants, waiter = wants_of(worker), Waiter()
        with self._lock:
            group = self._groups.setdefault(wants, {})
            group[waiter] = None
        try:
            yield waiter
        finally:
            with self._lock:
                was_first = next(iter(group)) is waiter
                del group[waiter]
                if not group:
                    del self._groups[wants]
                elif was_first:
                    _wake_first(group)

    def on_notifications(self, notifications: list[str]) -> None:
        with self._lock:
            for (wanted, _), group in list(self._groups.items()):
                if group and not wanted.isdisjoint(notifications):
                    _wake_first(group)


def _wake_first(group: dict[Waiter, None]) -> None:
    if not (woken := next(iter(group)).woken).done():
        woken.set_result(None)
