"""This module makes checkpoints, which copy the write-ahead log into the database file, only when that is safe.

Up to SQLite 3.51.2, a checkpoint that races another connection's write can corrupt the database. SQLite's automatic
checkpoints run just after a commit, when any writer may begin. So duly turns them off, on its own connections and on
those that callers pass to `within`, and makes each checkpoint while it holds both the lock file and the write lock.
"""

import os
import sqlite3
import threading
import time
from contextlib import closing, suppress
from typing import Final

from duly.runtime.threads import ForkAware, start_thread
from duly.store.sqlite.lockfile import LOCK_TIMEOUT, LockFile

LONGEST_LOG: Final = 8 * 2**20
"""SQLite cuts the log back to this many bytes when it starts over, so a longer one is due for a checkpoint."""

_PAUSE: Final = 0.05  # between tries, since a reader can keep the log from starting over for a long time
_next_try: dict[str, float] = {}


def checkpoint(connection: sqlite3.Connection, database: str) -> None:
    """Make a checkpoint, unless one was just tried. Hold the lock file, and have no transaction open."""
    if time.monotonic() >= _next_try.get(database, 0.0):
        connection.execute("BEGIN IMMEDIATE")
        _copy_log(database)
        connection.execute("ROLLBACK")
        _next_try[database] = time.monotonic() + _PAUSE


def take_over(connection: sqlite3.Connection, database: str) -> None:
    """Turn off the checkpoints of a caller's connection, and start one if it is due, since there may be no worker."""
    connection.execute("PRAGMA wal_autocheckpoint = 0").close()
    with suppress(OSError):
        if os.path.getsize(f"{database}-wal") > LONGEST_LOG:
            connection.execute(f"PRAGMA journal_size_limit = {LONGEST_LOG}").close()
            _background.start(database)


def _copy_log(database: str) -> None:
    """Copy the log on a second connection, as the one with the write lock cannot. A failure only leaves it longer."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(database, timeout=0)) as connection:
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


class _BackgroundCheckpoint(ForkAware):
    """A thread that makes one checkpoint. It gets the write lock once the caller's transaction has ended."""

    def __init__(self) -> None:
        self._running = threading.Lock()
        self.watch_forks()

    def start(self, database: str) -> None:
        if not self._running.locked() and time.monotonic() >= _next_try.get(database, 0.0):
            start_thread("checkpoint", lambda: self._run(database))

    def _run(self, database: str) -> None:
        with (
            self._running,
            suppress(OSError, sqlite3.Error),
            closing(LockFile(database)) as lock,
            closing(sqlite3.connect(database, timeout=LOCK_TIMEOUT, isolation_level=None)) as connection,
        ):
            lock.acquire()
            checkpoint(connection, database)

    def before_fork(self) -> None:
        self._running.acquire()  # a SQLite connection must not cross a fork

    def after_fork(self, in_child: bool) -> None:
        self._running.release()


_background: Final = _BackgroundCheckpoint()
