"""This module carries notifications between processes on SQLite. Each listener has a named pipe beside the database."""

import errno
import os
import re
import select
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Final

from duly.store.contract import ANYTHING, Channel, Listener
from duly.store.sqlite.failures import translated
from duly.store.sqlite.lockfile import LockFile, share_like

_POLL_INTERVAL_MS: Final = 50
_PIPE_BYTES: Final = 1 << 16
_ENTRY: Final = re.compile(r"(\w+) (work|results) ([0-9a-f]{12})")


def _pipe_path(database: str, name: str) -> str:
    return f"{database}-wake-{name}"


def _open_to_write(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)


class Notifier:
    """The sender of notifications. It writes to the pipes of the listeners that the lock file lists."""

    def __init__(self, database: str, namespace: str) -> None:
        self._database = database
        self._namespace = namespace
        self._listeners = b""
        self._pipes: dict[str, list[int]] = {}

    def _open_pipes(self, listeners: bytes) -> None:
        self.close()
        self._listeners = listeners
        for namespace, channel, name in _ENTRY.findall(listeners.decode(errors="replace")):
            if namespace == self._namespace:
                with suppress(OSError):  # its process has died
                    pipe = _open_to_write(_pipe_path(self._database, name))
                    self._pipes.setdefault(channel, []).append(pipe)

    def notify(self, listeners: bytes, channel: Channel, notifications: Sequence[str]) -> None:
        """Send notifications on a channel. `listeners` is the current text of the lock file."""
        if listeners != self._listeners:
            self._open_pipes(listeners)
        if channel not in self._pipes:
            return
        # Only a write of up to PIPE_BUF bytes is sure not to mingle with another process's.
        parts = [b""]
        for notification in notifications:
            line = f"{notification}\n".encode()
            if len(parts[-1]) + len(line) > select.PIPE_BUF:
                parts.append(b"")
            parts[-1] += line
        for pipe in self._pipes[channel]:
            with suppress(OSError):  # the listener is gone, or its pipe is full, which it will notice
                for part in parts:
                    os.write(pipe, part)

    def close(self) -> None:
        for pipes in self._pipes.values():
            for pipe in pipes:
                os.close(pipe)
        self._listeners, self._pipes = b"", {}


class SqliteListener(Listener):
    """A listener that reads its own named pipe, and also polls the write-ahead log for callers' commits."""

    def __init__(self, database: str, namespace: str, channel: Channel) -> None:
        self._database = database
        self._channel = channel
        name = os.urandom(6).hex()
        self._entry = f"{namespace} {channel} {name}"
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
            elif self._channel == "work" and self._log_has_changed():
                return [ANYTHING]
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
