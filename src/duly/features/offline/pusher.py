"""Empties the spool into the store: when asked, and from a thread of its own."""

import threading
import time
from contextlib import suppress
from typing import Final

from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.features.offline.delivery import Delivery
from duly.features.offline.receipts import discard_receipts
from duly.features.offline.settings import Offline
from duly.features.offline.spool import Spool
from duly.model.errors import DulyError, StoreError, StoreUnavailable
from duly.runtime.procedures import together
from duly.runtime.threads import ForkAware, Wakeup, start_thread
from duly.store.batching.request_batcher import RETRY_TIMEOUT

_POLL: Final = 0.01


class Pusher(ForkAware):
    def __init__(self, core: Core, offline: Offline, spool: Spool) -> None:
        self._core = core
        self._offline = offline
        self._spool = spool
        self.store_is_down = False
        """Whether this process's last try met an outage."""
        self.after_fork(in_child=True)
        self.watch_forks()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._starting = threading.Lock()
            self._wakeup = Wakeup()
            self._thread: threading.Thread | None = None

    def push(self) -> int:
        """Waits for another pusher for as long as that one makes progress."""
        spool, head, deadline = self._spool, 0, 0.0
        while (pushed := self.try_to_push()) is None:
            if spool.head != head:
                head, deadline = spool.head, time.monotonic() + 3 * RETRY_TIMEOUT
            if time.monotonic() > deadline and head:
                raise StoreUnavailable(f"another process is pushing {spool.path}, and is not getting through.")
            time.sleep(_POLL)
        return pushed

    def try_to_push(self) -> int | None:
        """How many jobs it pushed. None if someone else is pushing."""
        if not self._spool.head:
            return 0
        with self._spool.pushing() as mine:
            return self._push_all() if mine else None

    def push_quietly(self, wait: bool = False) -> None:
        try:
            self.push() if wait else self.try_to_push()
        except StoreUnavailable as error:
            log.debug("the jobs in %s go on waiting: %s", self._spool.path, error)
        except Exception as error:
            why = error if isinstance(error, DulyError) else locate(error)
            log.error("cannot push the jobs in %s, which stay there: %s", self._spool.path, why)

    def start(self) -> bool:
        """Whether this call started the thread."""
        if self._thread or not self._offline.auto_sync:
            return False
        with self._starting:
            wakeup = self._wakeup
            self._thread = self._thread or start_thread("offline", lambda: self._run(wakeup))
        return True

    def hurry(self) -> None:
        self._wakeup.set()

    def close(self) -> None:
        with self._starting:
            thread, wakeup, self._thread, self._wakeup = self._thread, self._wakeup, None, Wakeup()
        wakeup.set()
        if thread is threading.current_thread():  # a listener is closing the app
            return
        if thread:
            thread.join()
        if self._offline.auto_sync:
            self.push_quietly(wait=True)
            if self._spool.head:
                log.warning("jobs stay in %s, for the next process that uses it to push", self._spool.path)

    def _run(self, wakeup: Wakeup) -> None:
        while self._wakeup is wakeup:
            wakeup.wait(self._offline.interval)
            if self._wakeup is wakeup:
                self.push_quietly()

    def _push_all(self) -> int:
        client, spool, events = self._core.client, self._spool, self._core.events
        if client.test_clock:  # real jobs must not end up in a test's store
            return 0
        delivery, pushed = Delivery(self._core), 0
        try:
            while spool.head:
                entries = spool.page()
                outcomes = client.run(together(delivery.deliver(each.planned_job, each.cancelled) for each in entries))
                self.store_is_down = False
                gone = spool.remove(entries)
                pushed += len(gone)
                if gone:
                    with suppress(StoreUnavailable):  # they expire
                        client.run(discard_receipts(each.planned_job.id for each in gone))
                for entry, outcome in zip(entries, outcomes, strict=True):
                    if outcome.state != "not stored":
                        entry.planned_job.announce(self._core)
        except StoreError as error:
            self.store_is_down = isinstance(error, StoreUnavailable)
            raise
        finally:
            if pushed:
                log.info("%d jobs that waited in %s are now in the store", pushed, spool.path)
                events.emit("offline.synced", count=pushed, remaining=spool.count())
        return pushed
