"""This module carries notifications between processes on SQLite. Each listener has a named pipe beside the database."""

import errno
import os
import re
import select
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Final

from duly.store.contract import ANYTHING, BROADCAST, UNANNOUNCED, Channel, Listener
from duly.store.sqlite.exchange.sql import Sql
from duly.store.sqlite.failures import translated
from duly.store.sqlite.lockfile import LockFile, share_like

_POLL_INTERVAL_MS: Final = 50
_PIPE_BYTES: Final = 1 << 16
_ENTRY: Final = re.compile(r"(\w+) (work|waiter|results) ([0-9a-z]+)")


def _pipe_path(database: str, name: str) -> str:
    return f"{database}-wake-{name}"


def _open_to_write(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)


class Notifier:
    """The sender of notifications. It writes to the pipes of the listeners that the lock file lists.

    Each method takes the lock file's current text as `listeners`.
    """

    def __init__(self, database: str, namespace: str) -> None:
        self._database = database
        self._namespace = namespace
        self._listeners = b""
        self._pipes: defaultdict[str, dict[str, int]] = defaultdict(dict)  # by the listener's kind, and its name

    def notify_results(self, listeners: bytes, notifications: Sequence[str]) -> None:
        self._open_pipes(listeners)
        _write(list(self._pipes["results"].values()), notifications)

    def notify_workers(self, listeners: bytes, notifications: Sequence[str], sql: Sql) -> None:
        self._open_pipes(listeners)
        waiters = self._pipes["waiter"]
        if len(waiters) > 1 and not any(each.startswith(BROADCAST) for each in notifications):
            names = [key.rpartition(":")[2] for key in sql.row("first_waiters")[0].split("\n")]
            waiters = {name: waiters[name] for name in names if name in waiters}
        _write([*waiters.values(), *self._pipes["work"].values()], notifications)

    def close(self) -> None:
        for pipes in self._pipes.values():
            for pipe in pipes.values():
                os.close(pipe)
        self._listeners = b""
        self._pipes.clear()

    def _open_pipes(self, listeners: bytes) -> None:
        if listeners == self._listeners:
            return
        self.close()
        self._listeners = listeners
        for namespace, kind, name in _ENTRY.findall(listeners.decode(errors="replace")):
            if namespace == self._namespace and name not in self._pipes[kind]:
                with suppress(OSError):  # its process has died
                    self._pipes[kind][name] = _open_to_write(_pipe_path(self._database, name))


def _write(pipes: list[int], notifications: Sequence[str]) -> None:
    # Only a write of up to PIPE_BUF bytes is sure not to mingle with another process's.
    parts = [b""]
    for notification in notifications if pipes else ():
        line = f"{notification}\n".encode()
        if len(parts[-1]) + len(line) > select.PIPE_BUF:
            parts.append(b"")
        parts[-1] += line
    for pipe in pipes:
        with suppress(OSError):  # the listener is gone, or its pipe is full, which it will notice
            for part in parts:
                os.write(pipe, part)


class SqliteListener(Listener):
    """A listener that reads its own named pipe, and also polls the write-ahead log for callers' commits."""

    def __init__(self, database: str, namespace: str, channel: Channel, waiter: str) -> None:
        self._database = database
        self._kind = "waiter" if waiter else channel
        name = waiter or os.urandom(6).hex()
        self._entry = f"{namespace} {self._kind} {name}"
        self._path = _pipe_path(database, name)
        self._pipe: int | None = None
        self._pipe_lock = threading.Lock()
        self._interrupted = False
        self._log_time = 0

    def wait(self) -> list[str]:
        if self._interrupted:
            return []
        if self._pipe is None:
            try:
                self._register()
            except OSError as error:
                self.close()
                raise translated(error, self._database) from None
            return [ANYTHING]
        while not self._interrupted:
            if self._poll.poll(_POLL_INTERVAL_MS):
                text = os.read(self._pipe, _PIPE_BYTES)
                notifications = list(filter(None, text.decode(errors="replace").split("\n")))
                if len(text) > _PIPE_BYTES // 2:  # it may have been full
                    return [*notifications, ANYTHING]
                if notifications:
                    return notifications
            elif self._kind != "results" and self._log_has_changed():
                return [UNANNOUNCED if self._kind == "waiter" else ANYTHING]
        return []

    def _log_has_changed(self) -> bool:
        """Return whether the log has been written to. That is the only sign of a commit by a caller's transaction."""
        before = self._log_time
        with suppress(OSError):
            self._log_time = os.stat(f"{self._database}-wal").st_mtime_ns
        return self._log_time != before

    def _register(self) -> None:
        """Make the pipe, add it to the lock file's list, and drop dead listeners from that list."""
        os.mkfifo(self._path, 0o600)
        with self._pipe_lock:
            self._pipe = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
        self._poll = select.poll()
        self._poll.register(self._pipe, select.POLLIN)
        self._log_has_changed()
        with closing(LockFile(self._database)) as lock:
            share_like(self._database, self._path)
            lock.edit_listeners(lambda entries: [*filter(self._is_alive, entries), self._entry])

    def _is_alive(self, entry: str) -> bool:
        """Return whether a listed listener still reads its pipe. If it does not, delete the pipe."""
        if not (parts := _ENTRY.fullmatch(entry)):
            return False
        path = _pipe_path(self._database, parts[3])
        try:
            os.close(_open_to_write(path))
        except OSError as error:
            if error.errno not in (errno.ENXIO, errno.ENOENT):
                return True
            with suppress(OSError):
                os.unlink(path)
            return False
        return True

    def interrupt(self) -> None:
        self._interrupted = True
        with self._pipe_lock, suppress(BlockingIOError):
            if self._pipe is not None:
                os.write(self._pipe, b"\n")

    def close(self) -> None:
        """Close and delete the pipe. The next listener to register drops this one from the list."""
        with self._pipe_lock:
            if self._pipe is not None:
                os.close(self._pipe)
                self._pipe = None
        with suppress(OSError):
            os.unlink(self._path)
