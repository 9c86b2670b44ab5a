"""Sets up a duly worker's processes as Celery sets up its own, and sends Celery's worker signals."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from threading import Thread
from typing import Any, Final

from celery import signals
from celery.app import trace
from celery.result import denied_join_result

from duly.client.core import Core
from duly.client.extend.events import log
from duly.contrib.celery import settings
from duly.runtime.procedures import Procedure
from duly.runtime.threads import start_thread
from duly.worker.launch import signals as process_signals
from duly.worker.launch.logs import keep_enabled

_LINE_FOR_EACH_TASK: Final = ("celery.app.trace", "celery.worker.strategy")


class Worker:
    """The sender of the worker signals. It has the few attributes of Celery's worker that receivers read.

    Celery forks its pool, so each process has what the start-up signals did in the parent. duly spawns its processes,
    so each sends those signals itself.
    """

    def __init__(self, celery: Any, core: Core, hostname: str) -> None:
        self.app = celery
        self.hostname = hostname
        self.pool_cls = "solo"  # for Django's clean-up, which would close a forked process's pool after each task
        self._core = core
        self._heartbeat: Thread | None = None

    def send_heartbeat(self) -> Procedure[None]:
        """Send `heartbeat_sent`, which liveness probes rely on. A slow receiver must not delay the worker's thread."""
        if signals.heartbeat_sent.receivers and not (self._heartbeat and self._heartbeat.is_alive()):
            self._heartbeat = start_thread("celery-heartbeat", lambda: signals.heartbeat_sent.send(sender=self))
        yield from ()

    @contextmanager
    def around_supervisor(self) -> Iterator[None]:
        self._start(sets_up_logging=True)
        with self._serving():
            yield

    def lifespan(self) -> Iterator[None]:
        if self._core.client.test_clock:  # Django's clean-up would close a test's connection
            yield
            return
        celery, is_supervised = self.app, process_signals.has_own_session
        self._start(sets_up_logging=is_supervised)
        celery.loader.init_worker_process()
        signals.worker_process_init.send(sender=self.hostname)
        is_green = settings.pool_of(celery) in ("gevent", "eventlet")
        with nullcontext() if is_supervised else self._serving(), nullcontext() if is_green else denied_join_result():
            yield
            signals.worker_process_shutdown.send(sender=self.hostname, pid=os.getpid(), exitcode=0)

    def _start(self, sets_up_logging: bool) -> None:
        celery = self.app
        trace.setup_worker_optimizations(celery, self.hostname)
        signals.celeryd_init.send(sender=self.hostname, instance=self, conf=celery.conf, options={})
        signals.worker_init.send(sender=self)
        if sets_up_logging:
            self._set_up_logging()
        signals.celeryd_after_setup.send(sender=self.hostname, instance=self, conf=celery.conf)

    def _set_up_logging(self) -> None:
        conf, level = self.app.conf, log.getEffectiveLevel()
        redirects = conf.worker_redirect_stdouts and process_signals.has_own_session
        self.app.log.setup(level, None, redirects, conf.worker_redirect_stdouts_level, hostname=self.hostname)
        keep_enabled()
        for logger in map(logging.getLogger, _LINE_FOR_EACH_TASK):
            if level == logging.INFO and not logger.level:  # as for duly's own jobs, those lines are for debugging
                logger.setLevel(logging.WARNING)

    @contextmanager
    def _serving(self) -> Iterator[None]:
        """Do what Celery does once for a worker, however many processes it has."""
        if ignored := settings.ignored_settings(self.app):
            log.warning("these Celery settings have no effect on duly: %s", ", ".join(ignored))
        signals.worker_ready.send(sender=self)
        try:
            yield
        finally:
            signals.worker_shutting_down.send(sender=self.hostname, sig="SIGTERM", how="Warm", exitcode=0)
            self.app.loader.shutdown_worker()
            signals.worker_shutdown.send(sender=self)
