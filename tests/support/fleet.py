"""Workers that share a store and a test's clock, and that a test can interrupt or kill between any two exchanges."""

from contextlib import ExitStack
from contextvars import Context
from threading import current_thread, main_thread

from duly.worker.maintenance.recovery import recover_ended_worker


class Killed(BaseException):
    """Ends a worker in the middle of an exchange. Its argument is the worker's id."""


class _Process:
    """An app in test mode. Each has its own caches and connections, as a process would."""

    def __init__(self, program, url, now):
        self.program, self._stack = program, ExitStack()
        self._stack.enter_context(program.app)
        self.jobs = self._stack.enter_context(program.app.testing(url, now=now))
        self.close = self._stack.close
        self.is_working = False


class Fleet:
    """Two workers, and a `client` that runs no job. `make_program` returns a new object with an `app` for each.

    `interrupt(worker_id)` is called just before and just after each of a worker's claims, which also carry its outcomes
    and its keepers' reads and commits. It may use the client, call `work` or `take_jobs_from`, or raise `Killed`.
    """

    def __init__(self, make_program, url, now, interrupt):
        self._make_program, self._url, self._interrupt = make_program, url, interrupt
        self._client = _Process(make_program(), url, now)
        self.client = self._client.program
        self._workers = [self._start(), self._start()]

    @property
    def now(self):
        return self._client.jobs.now

    def work(self, seconds, which=0):
        """Let a worker run jobs while the clock moves, unless it is the one that has been interrupted."""
        worker = self._workers[which]
        if worker.is_working:
            return
        worker.is_working = True
        try:
            worker.jobs.advance(seconds)
        except Killed as killed:
            self.take_jobs_from(*killed.args)
            self._workers[which] = self._start()
            worker.close()
        finally:
            worker.is_working = False
            self.skip(0)

    def skip(self, seconds):
        """Move the clock while no worker does anything."""
        clocks = [process.jobs for process in (self._client, *self._workers)]
        instant = max(jobs.instant for jobs in clocks) + round(seconds * 1e6)
        for jobs in clocks:
            jobs.instant = instant

    def take_jobs_from(self, worker_id):
        """Recover a worker's jobs, as happens once its lease has run out. In test mode, no worker does that."""
        core = self.client.app.core
        core.client.run(recover_ended_worker(core, worker_id))

    def close(self):
        for process in (self._client, *self._workers):
            process.close()

    def _start(self):
        worker = _Process(self._make_program(), self._url, self.now)
        worker.program.app.core.client.store.interceptor = self._intercept
        return worker

    def _intercept(self, exchange, send):
        self.skip(0)
        if exchange.claim is None or current_thread() is not main_thread():
            return send(exchange)
        Context().run(self._interrupt, exchange.claim.worker_id)
        exchange.now = self._client.jobs.instant
        reply = send(exchange)
        Context().run(self._interrupt, exchange.claim.worker_id)
        return reply
