"""Chooses between the store and the spool for each enqueue."""

import os
import sys
import threading
from typing import Any

from duly.client.core import Core
from duly.client.enqueue.pipeline import commit_jobs
from duly.client.error_text import describe
from duly.client.extend.events import log
from duly.client.extend.plan import PendingJob
from duly.client.jobs.handle import Handle
from duly.client.tasks.definition import Definition
from duly.features.offline.handle import SpoolHandle
from duly.features.offline.planned_job import pack
from duly.features.offline.pusher import Pusher
from duly.features.offline.settings import Offline
from duly.features.offline.spool import Spool
from duly.model.errors import DulyError, StoreUnavailable
from duly.model.ids import created_at
from duly.model.notes import Error
from duly.runtime.procedures import Procedure, off_loop
from duly.runtime.threads import ForkAware


class OfflineEnqueuer(ForkAware):
    """The provider of `ports.offline`. It opens the spool and its pusher at first use. Thread-safe.

    Inside `app.testing()` it never uses the spool: a test's jobs must not reach the real file, nor real jobs the test's
    store.
    """

    def __init__(self, core: Core, offline: Offline) -> None:
        self._core = core
        self._offline = offline
        self._open: tuple[Spool, Pusher] | None = None
        self.is_spooling = False
        self.watch_forks()
        core.ports.offline = self
        core.hooks.plans_every_enqueue = True
        core.hooks.on_worker.append(self._worker_starts)

    def _reset(self) -> None:
        self._opening = threading.Lock()

    @property
    def outage(self) -> Error | None:
        return self._open[1].outage if self._open else None

    def commit(self, jobs: list[PendingJob]) -> Procedure[bool]:
        is_stored = yield from self._store_or_spool(jobs)
        self.is_spooling = not is_stored
        return is_stored

    def _store_or_spool(self, jobs: list[PendingJob]) -> Procedure[bool]:
        """Store the jobs and return True, unless the store is unavailable or earlier jobs still wait."""
        if self._core.client.test_clock:
            yield from commit_jobs(self._core, jobs)
            return True
        spool, pusher = self._open or (yield from off_loop(self._opened))
        try:
            if spool.head and self._offline.auto_sync and not pusher.outage:
                yield from off_loop(pusher.try_to_push)  # now, since a short-lived process may not push later
            pusher.start()
            if not spool.head:
                pusher.outage = None
                yield from commit_jobs(self._core, jobs)
                return True
        except StoreUnavailable as error:
            if not pusher.outage:
                log.warning("new jobs will wait in %s: %s", spool.path, error)
            pusher.outage = describe(error)
        # Some may be stored already. Their ids keep them from being stored twice.
        planned_jobs = [pack(each.plan, created_at(each.job.id)) for each in jobs if each.plan and each.created]
        pusher.start()
        yield from off_loop(lambda: spool.add(planned_jobs, self._offline.capacity))
        if not pusher.outage:  # these only wait behind earlier jobs, which may have just been pushed
            pusher.hurry()
        return False

    def handle(self, id: str, definition: Definition | None) -> Handle[Any]:
        return SpoolHandle(id, self._core, definition, find_spool=self.spool)

    def spool(self) -> Spool | None:
        """Return the spool, or None in a test. The pusher is started, as the caller may be waiting for it."""
        if self._core.client.test_clock:
            return None
        spool, pusher = self._opened()
        if pusher.start():
            pusher.hurry()
        return spool

    def push(self) -> int:
        if self._core.client.test_clock:
            return 0
        pusher = self._opened()[1]
        pusher.start()
        return pusher.push()

    def close(self) -> None:
        """Push what waits, even if this process has not used the spool, and close it."""
        has_work = self._offline.auto_sync and not self._core.client.test_clock and os.path.exists(self._offline.path)
        if self._open is None and has_work:
            try:
                self._opened()
            except DulyError as error:
                log.error("%s", error)
        if self._open:
            spool, pusher = self._open
            pusher.close()
            spool.close()

    def _opened(self) -> tuple[Spool, Pusher]:
        with self._opening:
            if self._open is None:
                client = self._core.client
                spool = Spool(self._offline.path, client.store.description, client.namespace)
                self._open = spool, Pusher(self._core, self._offline, spool)
            return self._open

    def _worker_starts(self) -> None:
        """Push before the worker claims, so that a burst has those jobs too, unless that blocks a loop."""
        if self._core.client.test_clock:
            return
        pusher = self._opened()[1]
        if self._offline.auto_sync and not sys.modules["asyncio"]._get_running_loop():
            pusher.push_quietly()
        pusher.start()
        pusher.hurry()
