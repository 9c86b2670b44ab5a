"""Watches for news of jobs. However many are awaited, a process has one listener and one batched poll."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Final, TypeAlias
from weakref import WeakSet

from duly.model.errors import StoreError, StoreUnavailable
from duly.model.reads import JobsById
from duly.model.rows import FINISHED, Row
from duly.runtime.procedures import Request
from duly.runtime.threads import ForkAware, Wakeup, start_thread
from duly.store.batching.request_batcher import RequestBatcher
from duly.store.contract import ANYTHING, Store
from duly.store.listener_thread import ListenerThread

Lookup: TypeAlias = Row | StoreError | None
"""What ends a wait: the finished job, an error, or None if there is no such job."""
Waiter: TypeAlias = Callable[[Lookup], None]

_POLL: Final = 2.0
_LINGER: Final = 5.0
_IDS_PER_READ: Final = 1000


class Subscription:
    """A flag that some notifications set. It starts out set, and lasts for as long as its owner refers to it."""

    def __init__(self) -> None:
        self.is_set = True
        self.is_closed = False
        self._wake: Callable[[], object] | None = None

    def set(self) -> None:
        self.is_set = True
        if wake := self._wake:
            wake()

    @contextmanager
    def waking(self, wake: Callable[[], object]) -> Iterator[Callable[[], bool]]:
        """Have `wake` called when the flag is set, on another thread. Yield a function that reads the flag."""
        try:
            self._wake = wake
            yield lambda: self.is_set
        finally:
            self._wake = None


class ResultWatcher(ForkAware):
    """Calls waiters when their jobs finish, and passes notifications on to subscriptions. Thread-safe.

    Its thread starts with the first waiter, and ends a few seconds after the last. It reads a job when it is first
    awaited, and again when the store sends a notification for it. A poll covers notifications that are lost.
    """

    def __init__(self, store: Store, batcher: RequestBatcher) -> None:
        self._store = store
        self._batcher = batcher
        self.watch_forks()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._wakeup = Wakeup()
        self._thread: threading.Thread | None = None
        self._waiters: dict[str, list[Waiter]] = {}
        self._subscriptions: dict[str, WeakSet[Subscription]] = {}
        self._new: set[str] = set()
        self._heard: set[str] = set()
        self._idle_from = 0.0

    def add(self, id: str, waiter: Waiter) -> None:
        """Have `waiter` called once, on another thread: with the finished job, None if it is gone, or an error."""
        with self._lock:
            self._waiters.setdefault(id, []).append(waiter)
            self._new.add(id)
            self._keep_running()
        self._wakeup.set()

    def subscribe(self, notifications: Iterable[str]) -> Subscription:
        """Return a flag that each of these notifications sets. Some may be lost, so its owner must also poll."""
        subscription = Subscription()
        with self._lock:
            for notification in notifications:
                self._subscriptions.setdefault(notification, WeakSet()).add(subscription)
            self._keep_running()
        return subscription

    def discard(self, id: str, waiter: Waiter) -> None:
        with self._lock:
            if waiter in (waiters := self._waiters.get(id, [])):
                waiters.remove(waiter)
                if not waiters:
                    del self._waiters[id]

    def close(self) -> None:
        with self._lock:
            thread, ids, self._idle_from = self._thread, list(self._waiters), 0.0
            subscriptions, self._subscriptions = self._subscribed_to([ANYTHING]), {}
        for subscription in subscriptions:
            subscription.is_closed = True
            subscription.set()
        for id in ids:
            self._call_waiters(id, StoreError("the app was closed while this result was awaited."))
        if thread:
            self._wakeup.set()
            thread.join(_LINGER)

    def _keep_running(self) -> None:
        self._idle_from = monotonic() + _LINGER
        self._thread = self._thread or start_thread("results", self._run)

    def _subscribed_to(self, notifications: list[str]) -> list[Subscription]:
        names = self._subscriptions if ANYTHING in notifications else notifications
        return [subscription for name in names for subscription in self._subscriptions.get(name, ())]

    def _hear(self, notifications: list[str]) -> None:
        with self._lock:
            self._heard.update(each for each in notifications if each in self._waiters or each == ANYTHING)
            subscriptions = self._subscribed_to(notifications) if self._subscriptions else ()
        for subscription in subscriptions:
            subscription.set()
        if self._heard:
            self._wakeup.set()

    def _run(self) -> None:
        listening = ListenerThread(self._store, "results", self._hear)
        next_poll = monotonic() + _POLL
        while True:
            with self._lock:
                if not (self._waiters or self._subscriptions) and monotonic() > self._idle_from:
                    self._thread = None
                    break
                new, heard, self._new, self._heard = self._new, self._heard, set(), set()
                polled = set[str]()
                if ANYTHING in heard or monotonic() >= next_poll:
                    polled, next_poll = set(self._waiters), monotonic() + _POLL
                    self._subscriptions = {name: live for name, live in self._subscriptions.items() if live}
            self._read(list(new), watch=True)
            self._read(list(heard - new - {ANYTHING}), watch=False)
            self._read(list(polled - heard - new), watch=False, notes=False)  # notes may be large
            self._wakeup.wait(next_poll - monotonic())
        listening.stop()

    def _read(self, ids: list[str], watch: bool, notes: bool = True) -> None:
        """Read these jobs, and call the waiters of those that have finished.

        With `watch`, the store will send a notification when each finishes. Without `notes`, a finished job is only
        queued to be read in full.
        """
        for start in range(0, len(ids), _IDS_PER_READ):
            some = ids[start : start + _IDS_PER_READ]
            lookups: dict[str, Lookup]
            try:
                rows: list[Row] = self._batcher.call(Request(reads=[JobsById(some, watch=watch, notes=notes)])).reads[0]
                lookups = dict.fromkeys(some) | {row.id: row for row in rows}
            except StoreUnavailable:
                with self._lock:
                    self._new.update(id for id in ids[start:] if id in self._waiters)
                return
            except StoreError as error:
                lookups = dict.fromkeys(some, error)
            for id, lookup in lookups.items():
                if not isinstance(lookup, Row) or (notes and lookup.state in FINISHED):
                    self._call_waiters(id, lookup)
                elif lookup.state in FINISHED:
                    self._hear([id])

    def _call_waiters(self, id: str, lookup: Lookup) -> None:
        with self._lock:
            waiters = self._waiters.pop(id, [])
        for waiter in waiters:
            waiter(lookup)
