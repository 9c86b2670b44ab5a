"""This module manages the lock file beside the database. Writers lock it, and it lists the listeners.

SQLite's own busy handler backs off so far that a steady writer would starve the others. Checkpoints are made under this
lock too; `checkpoints.py` says why.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final

with suppress(ImportError):  # so that duly can be imported where there is none
    import fcntl

LOCK_TIMEOUT: Final = 2.0
_LONGEST_PAUSE: Final = 0.001


class LockFile:
    """An open handle on a database's lock file."""

    def __init__(self, database: str) -> None:
        path = f"{database}-lock"
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        share_like(database, path)

    def acquire(self) -> None:
        """Take the lock, or raise `BlockingIOError`. It polls, as a frozen process could block `flock` for ever."""
        pause, deadline = 0.00005, None
        while True:
            try:
                return lock_now(self._fd)
            except BlockingIOError:
                deadline = deadline or time.monotonic() + LOCK_TIMEOUT
                if time.monotonic() > deadline:
                    raise
            time.sleep(pause)
            pause = min(pause * 1.2, _LONGEST_PAUSE)

    def release(self) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_UN)

    def listeners(self) -> bytes:
        """Return the file's text: a line for each listener. Half-written text is read again at the next commit."""
        return os.pread(self._fd, size, 0) if (size := os.lseek(self._fd, 0, os.SEEK_END)) else b""

    def edit_listeners(self, edit: Callable[[list[str]], list[str]]) -> None:
        self.acquire()
        try:
            lines = edit(self.listeners().decode(errors="replace").splitlines())
            text = "".join(f"{line}\n" for line in lines).encode()
            os.pwrite(self._fd, text, 0)
            os.ftruncate(self._fd, len(text))
        finally:
            self.release()

    def close(self) -> None:
        os.close(self._fd)


def lock_now(descriptor: int) -> None:
    """Lock an open file, or raise `BlockingIOError` at once if it is locked."""
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def share_like(database: str, path: str) -> None:
    """Give one of duly's files the database's owner and permissions, as SQLite does, so that users can share it."""
    if not os.path.exists(database):  # whoever creates it calls this again
        return
    wanted, ours = os.stat(database), os.stat(path)
    if os.geteuid() == 0:
        os.chown(path, wanted.st_uid, wanted.st_gid)
    if os.geteuid() in (0, ours.st_uid):
        os.chmod(path, wanted.st_mode & 0o666)
