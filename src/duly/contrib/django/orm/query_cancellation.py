"""This module cancels the queries of a job that must stop. A thread that waits in a query cannot be interrupted."""

import logging
import threading
import time
from collections.abc import Callable, Container
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Final

from django.db.backends.base.base import BaseDatabaseWrapper

from duly.client.error_text import locate
from duly.runtime.threads import start_thread

if TYPE_CHECKING:
    from duly.worker.run import Run

_log: Final = logging.getLogger("duly.django")
_POLL: Final = 0.02
_TIME_TO_UNWIND: Final = 1.0
_TIME_TO_CANCEL: Final = 3.0
_current: Final[ContextVar["JobQueries | None"]] = ContextVar("duly.django.queries", default=None)


class JobQueries:
    """The connections that one attempt has used, on any thread. Create it in the job's own context."""

    def __init__(self, run: "Run") -> None:
        self._run: Run | None = run
        self._wrappers: set[_ExecuteWrapper] = set()
        self._cleaning_up: set[_ExecuteWrapper] = set()
        self._lock = threading.Lock()
        _current.set(self)

    def add(self, wrapper: "_ExecuteWrapper") -> None:
        is_first = not self._wrappers
        self._wrappers.add(wrapper)
        if is_first and (run := self._run) and not run.cancelled:
            run.on_cancel(lambda: start_thread("queries", lambda: self._stop(run)))

    def before_query(self, wrapper: "_ExecuteWrapper") -> None:
        """Notes a query that begins after the handler was stopped. The first cancel spares such clean-up queries."""
        if (run := self._run) and run.cancelled and (run.interrupted or run.definition.is_async):
            with self._lock:
                self._cleaning_up.add(wrapper)

    def after_error(self) -> None:
        """Turns a cancelled query into the handler's interruption, which would otherwise arrive during its clean-up."""
        if (run := self._run) and run.is_forced and run.runner == threading.get_ident():
            from duly.worker.run import stop_lock
            from duly.worker.timeouts.thread_interrupts import Interrupted, absorb_interrupt

            with stop_lock:
                absorb_interrupt()
                was_interrupted, run.interrupted = run.interrupted, True
            if not was_interrupted:
                raise Interrupted

    def release(self) -> None:
        """Ends the attempt's use of its connections, before another job gets them. Waits for any cancel under way."""
        with self._lock:
            self._run = None
            self._wrappers.clear()

    def _stop(self, run: "Run") -> None:
        """Cancels the job's queries, on its own thread.

        If the handler then does not end, its transactions are rolled back every second, so that it holds no lock.
        """
        # A cancelled sync handler is only asked to stop, until its timeout or the worker's grace runs out.
        while self._run and not (run.ended or run.is_forced or run.definition.is_async):
            time.sleep(_POLL)
        self._for_each(_cancel, skip=self._cleaning_up)
        while self._run:
            has_ended = run.ended
            time.sleep(_TIME_TO_UNWIND)
            self._for_each(_roll_back)
            if has_ended:
                break

    def _for_each(self, action: Callable[[BaseDatabaseWrapper], None], skip: Container["_ExecuteWrapper"] = ()) -> None:
        with self._lock:
            for wrapper in list(self._wrappers):
                if wrapper.last_user is self and wrapper not in skip:
                    _try_or_warn(action, wrapper.connection)


class _ExecuteWrapper:
    """The execute wrapper of one connection. It records the job that used the connection last."""

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self.connection = connection
        self.last_user: JobQueries | None = None

    def __call__(self, execute: Callable[..., Any], *query: Any) -> Any:
        if (queries := _current.get()) is not self.last_user:
            self.last_user = queries
            if queries:
                queries.add(self)
        if queries is None:
            return execute(*query)
        queries.before_query(self)
        try:
            return execute(*query)
        except Exception:
            queries.after_error()
            raise
        except BaseException:  # the driver was interrupted, but the server was not
            _try_or_warn(_cancel, self.connection)
            raise


def watch_queries(connection: BaseDatabaseWrapper, **_: object) -> None:
    """Makes a new connection record which job used it last."""
    wrappers = connection.execute_wrappers
    if connection.vendor in ("postgresql", "sqlite") and not any(type(each) is _ExecuteWrapper for each in wrappers):
        wrappers.insert(0, _ExecuteWrapper(connection))  # `execute_wrapper()` takes the last one off as it ends


def _try_or_warn(action: Callable[[BaseDatabaseWrapper], None], connection: BaseDatabaseWrapper) -> None:
    try:
        action(connection)
    except Exception as error:
        if connection.connection is not None and not connection.closed_in_transaction:
            _log.warning("cannot cancel a job's query on the database %r: %s", connection.alias, locate(error))


def _cancel(connection: BaseDatabaseWrapper) -> None:
    if (driver := connection.connection) is None:
        return
    if connection.vendor == "sqlite":
        driver.interrupt()
    elif hasattr(driver, "cancel_safe"):  # psycopg's `cancel` holds the GIL while it connects
        driver.cancel_safe(timeout=_TIME_TO_CANCEL)
    else:
        driver.cancel()


def _roll_back(connection: BaseDatabaseWrapper) -> None:
    _cancel(connection)
    if connection.in_atomic_block and (driver := connection.connection):
        connection.needs_rollback = True  # Django then refuses the rest of the block's queries, and does not commit
        driver.rollback()
