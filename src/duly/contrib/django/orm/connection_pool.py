"""This module keeps jobs from failing because other jobs hold all the connections of Django's PostgreSQL pool.

That pool is sized for requests: by default it has 4 connections, and gives up on a caller after 30 s.
"""

import logging
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any, Final, cast

from django.db import connections
from psycopg_pool import ConnectionPool, PoolTimeout

from duly.client.tasks.current import current_job
from duly.runtime.threads import Wakeup, start_thread
from duly.worker.run import Run

_log: Final = logging.getLogger("duly.django")
_NO_LIMIT: Final = 100_000
_FIRST_TRY_SECONDS: Final = 0.001
_POLL: Final = 0.05


def fit_pool_to_jobs(alias: str) -> None:
    """Lets the pool grow as jobs need it, unless it was given a `max_size`, and makes jobs wait for a connection."""
    connection: Any = connections[alias]
    pool, options = connection.pool, connection.settings_dict["OPTIONS"]["pool"]
    if options is True or options.get("max_size") is None:
        pool.resize(pool.min_size, _NO_LIMIT)
    if "getconn" not in vars(pool):
        wrapper = _PoolWrapper(pool, alias)
        pool.getconn, pool.putconn = wrapper.getconn, wrapper.putconn


class _PoolWrapper:
    """A replacement for a pool's `getconn` and `putconn`. A job waits while some connection is likely to return."""

    def __init__(self, pool: ConnectionPool[Any], alias: str) -> None:
        self._get, self._put = pool.getconn, pool.putconn
        self._alias = alias
        self._borrowers: dict[Any, Run | None] = {}  # each connection in use, and the job that has it
        self._has_warned = False

    def getconn(self, timeout: float | None = None) -> Any:
        if (job := cast("Run | None", current_job.get(None))) is None or job.ended:
            return self._take(None, timeout)
        with suppress(PoolTimeout):
            return self._take(job, _FIRST_TRY_SECONDS)
        return self._wait(job)

    def putconn(self, conn: Any) -> None:
        self._borrowers.pop(conn, None)
        self._put(conn)

    def _take(self, job: Run | None, timeout: float | None) -> Any:
        taken = self._get(timeout)
        self._borrowers[taken] = job
        return taken

    def _expects_one_back(self, waiter: Run) -> bool:
        """Returns whether a connection is likely to be returned.

        A job that has ended has leaked its connection, and a job that waits for a result may be waiting for `waiter`.
        """
        borrowers = list(self._borrowers.values())
        return any(job is None or not (job is waiter or job.ended or job.waits) for job in borrowers)

    def _wait(self, job: Run) -> Any:
        """Waits for a connection. Another thread calls the pool, which loses one if its caller is interrupted."""
        future, arrived, was_cancelled, since = Future[Any](), Wakeup(), job.cancelled, monotonic()
        future.add_done_callback(lambda _: arrived.set())
        try:
            start_thread("pool", lambda: self._fetch(job, future))
            while not arrived.wait(_POLL):
                if job.cancelled and not was_cancelled:
                    raise PoolTimeout("the job was stopped while it waited for a connection")
                waited, since = monotonic() - since, monotonic()
                if not job.cancelled and self._expects_one_back(job):
                    job.excused += waited  # this wait does not count toward the job's timeout
            return future.result()
        except BaseException:
            if not future.cancel() and not future.exception():
                self.putconn(future.result())
            raise

    def _fetch(self, job: Run, future: Future[Any]) -> None:
        while not future.cancelled():
            try:
                taken = self._take(job, None)
            except Exception as error:
                if isinstance(error, PoolTimeout) and self._expects_one_back(job):
                    self._warn()
                    continue
                if future.set_running_or_notify_cancel():
                    future.set_exception(error)
            else:
                if future.set_running_or_notify_cancel():
                    future.set_result(taken)
                else:
                    self.putconn(taken)
            return

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "jobs are waiting long for a connection to the database %r, while others hold all %d. Raise the "
                "pool's max_size or the server's max_connections, or lower --concurrency.",
                self._alias,
                len(self._borrowers),
            )
