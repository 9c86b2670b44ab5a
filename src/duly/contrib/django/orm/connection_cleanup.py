"""This module closes the ORM's connections around each job, as Django does around each request."""

from typing import TYPE_CHECKING, cast

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.db import connections
from django.db.backends.signals import connection_created

from duly.client.core import Core
from duly.client.extend.middleware import Steps
from duly.client.tasks.current import CurrentJob
from duly.contrib.django.orm.query_cancellation import JobQueries, watch_queries

if TYPE_CHECKING:
    from duly.worker.run import Run


def prepare_connections(core: Core) -> None:
    """Sets up query cancellation and the connection pools, as a worker starts."""
    if core.client.test_clock:
        return
    connection_created.connect(watch_queries)
    for alias in connections:
        if connections.settings[alias]["OPTIONS"].get("pool") and connections[alias].vendor == "postgresql":
            from duly.contrib.django.orm.connection_pool import fit_pool_to_jobs

            fit_pool_to_jobs(alias)


def clean_up_connections(job: CurrentJob) -> Steps:
    """The middleware that closes old or broken connections before and after a handler."""
    run = cast("Run", job)
    if run.owner.core.client.test_clock:  # the connections are the test's own
        yield
    elif run.definition.is_async:
        yield from _with_own_thread(JobQueries(run))
    else:
        _close_connections(only_old=True)
        queries = JobQueries(run)
        try:
            yield
        finally:
            queries.release()
            _close_connections(only_old=not run.cancelled)  # an interrupted connection may be in any state


def _with_own_thread(queries: JobQueries) -> Steps:
    """Gives an async job's ORM calls their own thread, as under ASGI. On a shared one, a slow query would stall all."""

    def finish() -> None:
        queries.release()
        _close_connections(only_old=False)

    context = ThreadSensitiveContext()
    yield context.__aenter__()  # type: ignore[no-untyped-call]
    try:
        yield
    finally:
        try:
            if context in SyncToAsync.context_to_thread_executor:  # the thread exists, and is about to end
                yield sync_to_async(finish)()
        finally:
            yield context.__aexit__(None, None, None)  # type: ignore[no-untyped-call]


def _close_connections(only_old: bool) -> None:
    for connection in connections.all(initialized_only=True):
        connection.queries_log.clear()
        if connection.in_atomic_block:  # a job left the block open, and Django would never reconnect this object
            del connections[connection.alias]
            connection.close()
        elif only_old:
            connection.close_if_unusable_or_obsolete()
        else:
            connection.close()
