"""This module turns errors of SQLite and of the file system into `StoreError`s that say what to do."""

import errno
import os
import sqlite3

from duly.model.errors import StoreError, StoreFull, StoreUnavailable


def translated(error: sqlite3.Error | OSError, database: str) -> StoreError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    number = getattr(error, "errno", None)
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL) or number == errno.EWOULDBLOCK:
        return StoreUnavailable(
            f"{database} is locked by another connection's open transaction. If that transaction is your own, enqueue "
            "inside it with task.within(connection).enqueue(...), or commit first."
        )
    if code == sqlite3.SQLITE_FULL or number in (errno.ENOSPC, errno.EDQUOT):
        return StoreFull(f"the disk that holds {database} is full. Free some space; jobs already stored are safe.")
    if code == sqlite3.SQLITE_IOERR:
        return StoreUnavailable(f"cannot read or write {database} ({error}). Check that its disk has room and works.")
    if not os.path.isdir(folder := os.path.dirname(database)):
        return StoreError(
            f"cannot open {database}: the folder {folder} does not exist. Create it, or correct the URL: a relative "
            "path follows three slashes, and an absolute path four."
        )
    return StoreError(f"cannot use {database}: {error}.")
