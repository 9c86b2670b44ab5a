"""Moves the spool's jobs to the store, when asked and at intervals."""

import threading
import time
from contextlib import suppress
from typing import Final

from duly.client.core import Core
from duly.client.error_text import describe, locate
from duly.client.extend.events import log
from duly.features.offline.delivery import Delivery
from duly.features.offline.receipts import discard_receipts
from duly.features.offline.settings import Offline
from duly.features.offline.spool import Spool
from duly.model.errors import DulyError, StoreError, StoreUnavailable
from duly.model.notes import Error
from duly.runtime.procedures import together
from duly.runtime.threads import ForkAware, Wakeup, start_thread
from duly.store.batching.request_batcher import RETRY_TIMEOUT

_POLL: Final = 0.01


class Pusher(ForkAware):
    """Empties the spool, on the caller's thread or on its own. Of all threads and processes, one pushes at a time."""

    def __init__(self, core: Core, offline: Offline, spool: Spool) -> None:
        self._core = core
        self._offline = offline
        self._spool = spool
        self.outage: Error | None = None
        """The store's error, if it was unavailable when this process last tried it."""
        self.watch_forks()

    def _reset(self) -> None:
        self._starting = threading.Lock()
        self._wakeup = Wakeup()
        self._thread: threading.Thread | None = None

    def push(self) -> int:
        """Push every job, and return how many. This waits for another pusher for as long as that one makes progress."""
        spool, head, deadline = self._spool, 0, 0.0
        while (pushed := self.try_to_push()) is None:
            if spool.head != head:
                head, deadline = spool.head, time.monotonic() + 3 * RETRY_TIMEOUT
            if time.monotonic() > deadline and head:
                raise StoreUnavailable(f"another process is pushing {spool.path}, and is not getting through.")
            time.sleep(_POLL)
        return pushed

    def try_to_push(self) -> int | None:
        """Push every job, and return how many. Return None at once if someone else is pushing."""
        if not self._spool.head:
            return 0
        with self._spool.pushing() as has_lock:
            return self._push_all() if has_lock else None

    def push_quietly(self, wait: bool = False) -> None:
        """Push, and log any error instead of raising it."""
        try:
            if wait:
                self.push()
            else:
                self.try_to_push()
        except StoreUnavailable as error:
            log.debug("the jobs in %s go on waiting: %s", self._spool.path, error)
        except Exception as error:
            why = error if isinstance(error, DulyError) else locate(error)
            log.error("cannot push the jobs in %s, which stay there: %s", self._spool.path, why)

    def start(self) -> bool:
        """Start the thread, if `auto_sync` is on. Return whether this call started it."""
        if self._thread or not self._offline.auto_sync:
            return False
        with self._starting:
            wakeup = self._wakeup
            self._thread = self._thread or start_thread("offline", lambda: self._run(wakeup))
        return True

    def hurry(self) -> None:
        """Make the thread push now, and not at its next interval."""
        self._wakeup.set()

    def close(self) -> None:
        """Stop the thread, and push for the last time."""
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
        """Push at each interval, until `close` replaces the wakeup."""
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
                self.outage = None
                gone = spool.remove(entries)
                pushed += len(gone)
                if gone:
                    with suppress(StoreUnavailable):  # they expire anyway
                        client.run(discard_receipts(each.planned_job.id for each in gone))
                for entry, outcome in zip(entries, outcomes, strict=True):
                    if outcome.state != "not stored":
                        entry.planned_job.announce(self._core)
        except StoreError as error:
            self.outage = describe(error) if isinstance(error, StoreUnavailable) else None
            raise
        finally:
            if pushed:
                log.info("%d jobs that waited in %s are now in the store", pushed, spool.path)
                events.emit("offline.synced", count=pushed, remaining=spool.count())
        return pushed
