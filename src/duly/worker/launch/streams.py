"""Makes a worker's standard streams safe for handlers to print to."""

import errno
import io
import os
import sys
from contextlib import suppress
from typing import Any


def open_missing_streams() -> None:
    """Open /dev/null in place of each closed stream. A socket would otherwise get its number, and what is printed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def flush_each_line() -> None:
    """Make `print` show at once, also when the output is a file or a pipe."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        with suppress(OSError, ValueError):  # it is closed
            sys.stdout.reconfigure(line_buffering=True)


def survive_lost_output() -> None:
    """Keep `print` from failing a job once nobody reads the output, as when the terminal has closed."""
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        raw = _Output(old.fileno(), "w", closefd=False)
        raw.name = old.name
        buffer = raw if old.write_through else io.BufferedWriter(raw)
        new = io.TextIOWrapper(buffer, old.encoding, old.errors, line_buffering=True, write_through=old.write_through)
        new.mode = old.mode  # type: ignore[misc]
        setattr(sys, name, new)


class _Output(io.FileIO):
    """A file that discards what is written once its reader has gone."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            return memoryview(data).nbytes
