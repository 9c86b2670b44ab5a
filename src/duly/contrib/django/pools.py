"""Keeps a worker's jobs from failing because their neighbours hold the connections of Django's pool.

That pool is sized for requests: by default it has 4 connections, and gives up on a caller after 30 s.
"""

import logging
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Final
from weakref import WeakSet

from django.db import connections
from psycopg_pool import ConnectionPool, PoolTimeout

from duly.client.current import CurrentJob, current_job
from duly.store.threads import Bell, start_thread

_log: Final = logging.getLogger("duly.django")
_NO_LIMIT: Final = 100_000
_INSTANT: Final = 0.001
_POLL: Final = 0.1


def fit_pool_to_jobs(alias: str) -> None:
    """Let the pool grow with the jobs that need it, unless it was given a `max_size`. Jobs wait their turn for it."""
    connection: Any = connections[alias]
    pool, options = connection.pool, connection.settings_dict["OPTIONS"]["pool"]
    if options is True or options.get("max_size") is None:
        pool.resize(pool.min_size, _NO_LIMIT)
    if "getconn" not in vars(pool):
        lender = _Lender(pool, alias)
        pool.getconn, pool.putconn = lender.getconn, lender.putconn


class _Lender:
    """Stands in for a pool's two methods. A job waits for as long as other connections are out, and so may return."""

    def __init__(self, pool: ConnectionPool[Any], alias: str) -> None:
        self._get, self._put = pool.getconn, pool.putconn
        self._alias = alias
        self._lent: WeakSet[Any] = WeakSet()
        self._has_warned = False

    def getconn(self, timeout: float | None = None) -> Any:
        if (job := current_job.get(None)) is None:
            return self._take(timeout)
        with suppress(PoolTimeout):
            return self._take(_INSTANT)
        return self._wait(job)

    def putconn(self, conn: Any) -> None:
        self._lent.discard(conn)
        self._put(conn)

    def _take(self, timeout: float | None) -> Any:
        self._lent.add(taken := self._get(timeout))
        return taken

    def _wait(self, job: CurrentJob) -> Any:
        """Another thread stands in the pool's queue, which would lose a connection to a waiter that is interrupted."""
        outcome, arrived, was_cancelled = Future[Any](), Bell(), job.cancelled
        outcome.add_done_callback(lambda _: arrived.ring())
        try:
            start_thread("pool", lambda: self._fetch(outcome))
            while not arrived.wait(_POLL):
                if job.cancelled and not was_cancelled:
                    raise PoolTimeout("the job was stopped while it waited for a connection")
            return outcome.result()
        except BaseException:
            if not outcome.cancel() and not outcome.exception():
                self.putconn(outcome.result())
            raise

    def _fetch(self, outcome: Future[Any]) -> None:
        while not outcome.cancelled():
            try:
                taken = self._take(None)
            except Exception as error:
                if isinstance(error, PoolTimeout) and self._lent:
                    self._warn()
                    continue
                if outcome.set_running_or_notify_cancel():
                    outcome.set_exception(error)
            else:
                if outcome.set_running_or_notify_cancel():
                    outcome.set_result(taken)
                else:
                    self.putconn(taken)
            return

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "jobs are waiting long for a connection to the database %r, while others hold all %d. Raise the "
                "pool's max_size or the server's max_connections, or lower --concurrency.",
                *(self._alias, len(self._lent)),
            )
