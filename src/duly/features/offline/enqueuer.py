"""Decides, for each enqueue, between the store and the spool."""

import os
import sys
import threading
from typing import Any

from duly.client.core import Core
from duly.client.enqueue.pipeline import commit_jobs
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
from duly.runtime.procedures import Procedure, off_loop
from duly.runtime.threads import ForkAware


class OfflineEnqueuer(ForkAware):
    """Inside `app.testing()` it stands aside: a test's jobs must not reach the real file, nor real jobs the test."""

    def __init__(self, core: Core, offline: Offline) -> None:
        self._core = core
        self._offline = offline
        self._open: tuple[Spool, Pusher] | None = None
        self.is_spooling = False
        self.after_fork(in_child=True)
        self.watch_forks()
        core.ports.offline = self
        core.hooks.plans_every_enqueue = True
        core.hooks.on_worker.append(self._worker_starts)

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._opening = threading.Lock()

    def commit(self, jobs: list[PendingJob]) -> Procedure[bool]:
        is_stored = yield from self._store_or_spool(jobs)
        self.is_spooling = not is_stored
        return is_stored

    def _store_or_spool(self, jobs: list[PendingJob]) -> Procedure[bool]:
        if self._core.client.test_clock:
            yield from commit_jobs(self._core, jobs)
            return True
        spool, pusher = self._open or (yield from off_loop(self._opened))
        try:
            if spool.head and self._offline.auto_sync and not pusher.store_is_down:
                yield from off_loop(pusher.try_to_push)  # here and now: a short-lived process has no later
            pusher.start()
            if not spool.head:
                pusher.store_is_down = False
                yield from commit_jobs(self._core, jobs)
                return True
        except StoreUnavailable as error:
            if not pusher.store_is_down:
                log.warning("new jobs will wait in %s: %s", spool.path, error)
            pusher.store_is_down = True
        # Some may be stored already. Their ids keep them from being stored twice.
        planned_jobs = [pack(each.plan, created_at(each.job.id)) for each in jobs if each.plan and each.created]
        pusher.start()
        yield from off_loop(lambda: spool.add(planned_jobs, self._offline.capacity))
        if not pusher.store_is_down:  # they only wait behind others, whose pusher may have just finished
            pusher.hurry()
        return False

    def handle(self, id: str, definition: Definition | None) -> Handle[Any]:
        return SpoolHandle(id, self._core, definition, find_spool=self.spool)

    def spool(self) -> Spool | None:
        """The spool, for someone who looks at it and may be waiting for it to empty."""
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
        """It pushes before it works, so that a burst has those jobs too; but not if that would block a loop."""
        if self._core.client.test_clock:
            return
        pusher = self._opened()[1]
        if self._offline.auto_sync and not sys.modules["asyncio"]._get_running_loop():
            pusher.push_quietly()
        pusher.start()
        pusher.hurry()
