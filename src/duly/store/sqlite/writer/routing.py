"""This module keeps a job that holds the GIL from blocking every other process that writes to the file.

A transaction takes several statements, and Python gives up the GIL during each. If a handler then keeps it, in a long
call to C code, the file stays locked for as long. So while handlers may run, a child process does the writing.
"""

import threading
import time
from typing import TYPE_CHECKING, Final

from duly.runtime.gil import local_workers
from duly.runtime.threads import ForkAware
from duly.store.contract import Connection, Exchange, Reply
from duly.store.sqlite.connection import SqliteConnection, is_write

if TYPE_CHECKING:
    from duly.store.sqlite.writer.process import WriterProcess

_TIME_FOR_QUICK_JOBS: Final = 0.003
_PAUSE: Final = 0.0002


class SharedWriter(ForkAware):
    """The one writer process that a store's connections share. It is imported and made only when first needed."""

    def __init__(self, database: str, namespace: str, synchronous: str) -> None:
        self._arguments = database, namespace, synchronous
        self._process: WriterProcess | None = None
        self._making = threading.Lock()
        self.watch_forks()

    @property
    def process(self) -> "WriterProcess":
        if self._process is None:
            from duly.store.sqlite.writer.process import WriterProcess

            with self._making:
                self._process = self._process or WriterProcess(self._arguments)
        return self._process

    def close(self) -> None:
        if self._process:
            self._process.close()

    def after_fork(self, in_child: bool) -> None:
        if in_child and self._process:
            self._process.disown()
            self._process = None


class RoutingConnection(Connection):
    """A connection that writes by itself while no handler may run, and otherwise through the writer process."""

    def __init__(self, own: SqliteConnection, writer: SharedWriter) -> None:
        self._own = own
        self._writer = writer
        self._last: tuple[str, int, Connection] = ("", 0, own)

    def exchange(self, exchange: Exchange) -> Reply:
        sender, sequence, route = self._last
        if exchange.sequence != sequence or exchange.sender != sender:  # a resend must go where its receipt is
            delegates = local_workers.may_run_handlers() and is_write(exchange) and self._wait_for_writer()
            route = self._writer.process if delegates else self._own
            self._last = exchange.sender, exchange.sequence, route
        return route.exchange(exchange)

    def close(self) -> None:
        self._own.close()
        if not local_workers:  # connections are also closed before each fork, which the writer can outlast
            self._writer.close()

    def _wait_for_writer(self) -> bool:
        """Wait until the writer process is ready. Return False if it cannot start, or if the handlers end first.

        So a worker whose jobs are few and quick never starts the process.
        """
        process, start_at = self._writer.process, time.monotonic() + _TIME_FOR_QUICK_JOBS
        while not process.is_ready(may_start=time.monotonic() > start_at):
            if process.is_unusable or not local_workers.may_run_handlers():
                return False
            time.sleep(_PAUSE)
        return True
