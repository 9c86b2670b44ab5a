"""The spool is the local SQLite file of jobs that wait for the store.

Beside it is a lock file. Whoever pushes holds its lock. Its eight bytes, which every process maps into memory, are the
number of the first job in the spool, or 0. So an enqueue learns that nothing waits without a system call.
"""

import mmap
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Final

from msgspec import DecodeError, Struct, msgpack

from duly.features.offline.planned_job import PlannedJob
from duly.features.offline.settings import OfflineFull
from duly.model.errors import DulyError, InvalidOption
from duly.runtime.threads import ForkAware
from duly.store.scripts import check_format, load_statements
from duly.store.sqlite.lockfile import lock_now, share_like

_FORMAT: Final = 1
_BUSY_TIMEOUT: Final = 10.0
_JOBS_PER_PAGE: Final = 500
_BYTES_PER_PAGE: Final = 8 * 2**20
# No write-ahead log: a spool is seldom written, and it can then be moved or copied as one file.
_PRAGMAS: Final = ("auto_vacuum = FULL", "journal_mode = TRUNCATE", "synchronous = FULL", "fullfsync = ON")


class Entry(Struct):
    """A job in the spool. `number` is its place in the order of arrival."""

    number: int
    cancelled: bool
    planned_job: PlannedJob


class Spool(ForkAware):
    """A process's access to the spool. Any number of threads and processes may share the file."""

    def __init__(self, path: str, store: str, namespace: str) -> None:
        self.path = path
        self._statements = load_statements(Path(__file__).with_name("spool.sql"), "")
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._push_locks: set[int] = set()
        self.watch_forks()
        with ExitStack() as failing:
            failing.callback(self.close)
            with self._using() as connection:
                self._claim(connection, store, namespace)
                self._head = self._map_head()
            self.remove([])  # a power cut may have left the head out of date
            failing.pop_all()

    @property
    def head(self) -> int:
        """The number of the first job, or 0 if none waits.

        It may be too low, or above 0 for an empty spool, until the next `remove`. It is never too high.
        """
        return self._head[0]

    def add(self, planned_jobs: Sequence[PlannedJob], capacity: int) -> None:
        """Add all these jobs, or raise `OfflineFull` and add none."""
        rows = [(planned_job.id, msgpack.encode(planned_job)) for planned_job in planned_jobs]
        with self._using() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            if (waiting := self._value("count")) + len(rows) > capacity:
                raise OfflineFull(
                    f"{self.path} holds {waiting:,} jobs that wait for the store, and has no room for {len(rows):,} "
                    f"more. Bring the store back, or raise Offline(capacity={capacity:_})."
                )
            connection.executemany(self._statements["add"], rows)
            self._head[0] = self._value("head")

    def remove(self, entries: Sequence[Entry]) -> list[Entry]:
        """Remove these entries, and return those that went. One cancelled since it was read stays for another push."""
        with self._using() as connection:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                gone = [each for each in entries if self._run("remove", each.number, each.cancelled).rowcount]
            with connection:  # if the head moved first, a kill in between would hide the jobs from everyone
                connection.execute("BEGIN IMMEDIATE")
                self._head[0] = self._value("head")
        return gone

    def page(self, after: int = 0) -> list[Entry]:
        """Return the first entries whose numbers are above `after`."""
        entries, size = [], 0
        with self._using(), closing(self._run("entries", after, _JOBS_PER_PAGE)) as rows:
            for number, cancelled, planned_job in rows:
                entries.append(Entry(number, bool(cancelled), msgpack.decode(planned_job, type=PlannedJob)))
                if (size := size + len(planned_job)) > _BYTES_PER_PAGE:
                    break
        return entries

    def count(self) -> int:
        with self._using():
            return self._value("count")

    def number(self, id: str) -> int:
        """Return a job's number, or 0 if it is not here."""
        with self._using():
            return self._value("number", id)

    def cancel(self, id: str) -> bool | None:
        """Mark a job as cancelled. Return False if it already was, and None if it is not here."""
        with self._using():
            return True if self._run("cancel", id).rowcount else False if self._value("number", id) else None

    @contextmanager
    def pushing(self) -> Iterator[bool]:
        """Try to take the push lock for the block, and yield whether that worked. A kill frees the lock."""
        with self._using():
            self._push_locks.add(descriptor := self._open_lock_file())
        try:
            try:
                lock_now(descriptor)
                has_lock = True
            except BlockingIOError:
                has_lock = False
            yield has_lock
        finally:
            with self._lock:
                if descriptor in self._push_locks:
                    self._push_locks.remove(descriptor)
                    os.close(descriptor)

    def close(self) -> None:
        """Close the connection. The next use opens it again."""
        with self._lock:
            self._disconnect()

    def before_fork(self) -> None:
        self._lock.acquire()
        self._disconnect()

    def after_fork(self, in_child: bool) -> None:
        while in_child and self._push_locks:  # or the lock would outlive the parent
            os.close(self._push_locks.pop())
        self._lock.release()

    def _claim(self, connection: sqlite3.Connection, store: str, namespace: str) -> None:
        """Create the tables and mark the file as this store's. Raises if it belongs to another."""
        connection.executescript(self._statements["create"])
        self._run("claim", store, namespace, _FORMAT)
        [(its_store, its_namespace, its_format)] = self._run("owner").fetchall()
        check_format(its_format, _FORMAT, self.path)
        if (its_store, its_namespace) != (store, namespace):
            raise InvalidOption(
                f"{self.path} belongs to the namespace {its_namespace} at {its_store}, and holds "
                f"{self._value('count'):,} of its jobs. Give this app, {namespace} at {store}, a file of its own."
            )

    def _open_lock_file(self) -> int:
        return os.open(f"{self.path}-lock", os.O_RDWR | os.O_CREAT, 0o600)

    def _map_head(self) -> "memoryview[int]":
        with open(self._open_lock_file(), "r+b") as file:
            share_like(self.path, f"{self.path}-lock")
            if os.fstat(file.fileno()).st_size < 8:
                file.truncate(8)
            return memoryview(mmap.mmap(file.fileno(), 8)).cast("q")

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        """Lock and yield the connection, which is opened if need be. SQLite's errors become a `DulyError`."""
        with self._lock:
            try:
                if self._connection is None:
                    self._connection = sqlite3.connect(
                        self.path, timeout=_BUSY_TIMEOUT, isolation_level=None, check_same_thread=False
                    )
                    for pragma in _PRAGMAS:
                        self._connection.execute(f"PRAGMA {pragma}").fetchall()
                yield self._connection
            except (sqlite3.Error, OSError, DecodeError) as error:
                self._disconnect()
                there = os.path.isdir(os.path.dirname(self.path))
                why = error if there else "its folder does not exist. Create it, or correct the path"
                raise DulyError(f"cannot use the offline file {self.path}: {why}.") from None

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _run(self, name: str, *parameters: object) -> sqlite3.Cursor:
        assert self._connection is not None
        return self._connection.execute(self._statements[name], parameters)

    def _value(self, name: str, *parameters: object) -> int:
        rows: list[Any] = self._run(name, *parameters).fetchall()
        return int(rows[0][0]) if rows else 0
