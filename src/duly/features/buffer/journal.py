"""The SQLite file that lets a buffer's items outlive its process.

Any number of buffers may share one. Each holds a lock on a numbered file beside it for as long as it lives, and marks
its rows with that number. So rows whose number nobody has locked were left behind, and another buffer may adopt them.
"""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import Any, Final

from duly.client.serialization import codec
from duly.features.buffer.item import Item
from duly.model.clock import to_datetime, to_instant
from duly.model.errors import StoreError, StoreUnavailable
from duly.store.scripts import load_statements
from duly.store.sqlite.exchange.sql import as_json
from duly.store.sqlite.failures import translated
from duly.store.sqlite.lockfile import LOCK_TIMEOUT, LockFile, lock_now, share_like

_PRAGMAS: Final = ("page_size = 1024", "journal_mode = WAL", "journal_size_limit = 4194304", "fullfsync = ON")


class Journal:
    """One buffer's access to the file.

    Each method is one commit, and raises only `StoreError`s. It is not thread-safe.
    """

    def __init__(self, path: str, fsync: bool) -> None:
        self._path = path
        self._pragmas = (*_PRAGMAS, f"synchronous = {'FULL' if fsync else 'NORMAL'}")
        self._statements = load_statements(Path(__file__).with_name("journal.sql"), "")
        self._opened: ExitStack | None = None
        self._owner = 0  # this buffer's number
        self._ownership: int | None = None  # the descriptor of that number's lock
        self._has_inherited = False  # it has adopted the rows of that number's last owner

    def add(self, item: Item, data: bytes, tenant: str) -> None:
        self._run("add", item.id, self._number(), to_instant(item.time), data.decode(), tenant)

    def forget(self, ids: Sequence[str]) -> None:
        self._run("forget", as_json(ids))

    def count_retry(self, ids: Sequence[str], set_aside: Sequence[str]) -> None:
        self._run("count_retry", as_json(ids), as_json(set_aside))

    def put_back(self, ids: Sequence[str]) -> None:
        self._run("put_back", as_json(ids))

    def adopt(self) -> list[tuple[Item, bool, str]]:
        """Take over the items of one buffer that is gone, each with whether it was set aside, and its tenant.

        Call this until it returns nothing.
        """
        mine = self._number()
        if not self._has_inherited:
            rows, self._has_inherited = self._run("adopt", mine, mine), True
            if rows:
                return _items(rows)
        for (owner,) in self._run("owners"):
            if owner != mine and (lock := self._try_to_own(owner)) is not None:
                try:
                    if rows := self._run("adopt", mine, owner):
                        return _items(rows)
                finally:
                    os.close(lock)
        return []

    def disconnect(self) -> None:
        """Close the connection, which could lose commits if it stayed open across a fork.

        The rows stay this buffer's.
        """
        opened, self._opened = self._opened, None
        if opened is not None:
            opened.close()

    def close(self) -> None:
        """Disconnect, and give up this buffer's number. In a forked child, this leaves the parent's lock alone."""
        self.disconnect()
        if self._ownership is not None:
            os.close(self._ownership)
        self._ownership, self._has_inherited = None, False

    def _number(self) -> int:
        """Return this buffer's number. The first call takes the lowest one that is free."""
        if self._ownership is None:
            for self._owner in count(1):
                if (lock := self._try_to_own(self._owner)) is not None:
                    self._ownership = lock
                    break
        return self._owner

    def _try_to_own(self, owner: int) -> int | None:
        """Lock a number's file, and return its descriptor. None if another buffer has it."""
        path = f"{self._path}-owner-{owner}"
        try:
            with ExitStack() as stack:
                lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
                stack.callback(os.close, lock)
                lock_now(lock)
                share_like(self._path, path)
                stack.pop_all()
                return lock
        except BlockingIOError:
            return None
        except OSError as error:
            raise self._explained(error) from None

    def _run(self, statement: str, *parameters: object) -> list[Any]:
        try:
            if self._opened is None:
                self._open()
            else:
                self._write_lock.acquire()
            rows = self._execute(self._statements[statement], parameters).fetchall()
            self._write_lock.release()
            return rows
        except BaseException as error:
            self.disconnect()
            if isinstance(error, sqlite3.Error | OSError):
                raise self._explained(error) from None
            raise

    def _open(self) -> None:
        """Connect, and create or upgrade the table. This returns with the write lock held."""
        self._opened = opened = ExitStack()
        connection = sqlite3.connect(self._path, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False)
        self._execute = opened.enter_context(closing(connection)).cursor().execute
        self._write_lock = opened.enter_context(closing(LockFile(self._path)))
        self._write_lock.acquire()
        for pragma in self._pragmas:
            self._execute(f"PRAGMA {pragma}").fetchall()
        self._execute(self._statements["create"])
        if not self._execute(self._statements["has_tenants"]).fetchall():  # a file of format 1
            self._execute(self._statements["add_tenants"])

    def _explained(self, error: sqlite3.Error | OSError) -> StoreError:
        if not os.path.isdir(folder := os.path.dirname(self._path)):
            return StoreError(f"cannot open {self._path}: the folder {folder} does not exist. Create it first.")
        if isinstance(error, BlockingIOError) or getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY:
            return StoreUnavailable(f"{self._path} is locked by a process that is frozen, or by an open transaction.")
        return translated(error, self._path)


def _items(rows: list[Any]) -> list[tuple[Item, bool, str]]:
    return [
        (Item(id, codec.decode(data), to_datetime(time), retries), bool(failed), tenant)
        for id, data, time, retries, failed, tenant in sorted(rows)
    ]
