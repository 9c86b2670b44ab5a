"""This module checks the SQLite file, and the disk under it."""

import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Final

from duly.model.errors import InvalidOption
from duly.store.admin import StoreAdmin
from duly.store.caretaker import Finding
from duly.store.sqlite import schema
from duly.store.sqlite.exchange.sql import Sql
from duly.store.sqlite.failures import translated
from duly.store.sqlite.lockfile import LOCK_TIMEOUT

_MIB: Final = 2**20
_LARGEST_CHECKED: Final = 1024 * _MIB
_NETWORK_FILE_SYSTEMS: Final = (
    "nfs",
    "cifs",
    "smb",
    "9p",
    "ceph",
    "afs",
    "lustre",
    "fuse.sshfs",
    "fuse.glusterfs",
    "fuse.gcsfuse",
)
# What a file on each does not outlast.
_TEMPORARY_FILE_SYSTEMS: Final = {
    "tmpfs": "a restart of the machine",
    "ramfs": "a restart of the machine",
    "overlay": "its container",
}


class SqliteAdmin(StoreAdmin):
    """The format and health checks of a SQLite store."""

    def __init__(self, database: str, namespace: str, synchronous: str) -> None:
        self._database = database
        self._namespace = namespace
        self._synchronous = synchronous

    def stored_format(self) -> int:
        try:
            os.stat(self._database)
            with self._open() as connection:
                return schema.stored_format(Sql(connection, self._namespace))
        except FileNotFoundError:
            return 0
        except (sqlite3.Error, OSError) as error:
            raise translated(error, self._database) from None

    def migration_sql(self, stored: int, roles: Sequence[str] | None) -> str:
        if roles:
            raise InvalidOption(
                "SQLite has no roles to grant anything to. The file's permissions decide who may use it."
            )
        return schema.script(self._namespace, stored, self._database)

    def examine(self) -> list[Finding]:
        try:
            return [self._durability(), self._file_system(), self._disk_space(), *self._log_size(), *self._integrity()]
        except (sqlite3.Error, OSError) as error:
            raise translated(error, self._database) from None

    def _durability(self) -> Finding:
        if self._synchronous == "full":
            return Finding("ok", "durability", "Each commit is synced to the disk.")
        text = "With synchronous=normal, a power cut can lose the last jobs."
        return Finding("warning", "durability", text, "Remove ?synchronous=normal from the URL.")

    def _file_system(self) -> Finding:
        import psutil  # type: ignore[import-untyped,unused-ignore]

        mounts = [m for m in psutil.disk_partitions(all=True) if Path(self._database).is_relative_to(m.mountpoint)]
        kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else "an unknown kind"
        if kind.startswith(_NETWORK_FILE_SYSTEMS):
            text = f"The file is on a network file system ({kind}), where SQLite can corrupt it."
            return Finding("problem", "file system", text, "Move it to a local disk, or use PostgreSQL or Redis.")
        if kind in _TEMPORARY_FILE_SYSTEMS:
            text = f"The file is on {kind}, so it does not outlast {_TEMPORARY_FILE_SYSTEMS[kind]}."
            return Finding("warning", "file system", text, "Move it to a disk, or to a mounted volume.")
        return Finding("ok", "file system", f"The file is on {kind}.")

    def _disk_space(self) -> Finding:
        free = shutil.disk_usage(os.path.dirname(self._database)).free
        size = os.path.getsize(self._database)
        text = f"The file takes {size / _MIB:,.1f} MiB, and its disk has {free / _MIB:,.0f} MiB free."
        if free < max(256 * _MIB, size // 5):
            return Finding("warning", "room", text, "Free some space: on a full disk, enqueueing fails.")
        return Finding("ok", "room", text)

    def _log_size(self) -> Iterator[Finding]:
        log = Path(f"{self._database}-wal")
        if log.exists() and (size := log.stat().st_size) > 256 * _MIB:
            text = f"The write-ahead log has grown to {size / _MIB:,.0f} MiB, which slows every read."
            yield Finding("warning", "log", text, "End the program that keeps a read transaction open on the file.")

    def _integrity(self) -> Iterator[Finding]:
        if os.path.getsize(self._database) > _LARGEST_CHECKED:  # the check reads every page
            return
        with self._open() as connection:
            [(report,)] = connection.execute("PRAGMA quick_check(1)").fetchall()
        if report == "ok":
            yield Finding("ok", "integrity", "SQLite's quick_check finds no damage.")
        else:
            fix = "Stop every process that uses it. Restore a backup, or run sqlite3's .recover on a copy."
            yield Finding("problem", "integrity", f"The file is damaged: {' '.join(report.split())}", fix)

    def _open(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(f"{Path(self._database).as_uri()}?mode=rw", timeout=LOCK_TIMEOUT, uri=True))
