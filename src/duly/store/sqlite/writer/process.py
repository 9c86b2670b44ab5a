"""This module starts the writer process, and sends it exchanges."""

import logging
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from duly.model.clock import system_clock
from duly.model.errors import StoreUnavailable
from duly.model.writes import Move
from duly.runtime.gevent_support import for_any_thread, start_program
from duly.store.contract import Connection, Exchange, Reply
from duly.store.sqlite.writer.channel import READY, packed, receive, send

_TIME_TO_START: Final = 20.0
_TIME_TO_EXIT: Final = 1.0

_log: Final = logging.getLogger("duly")


class WriterProcess(Connection):
    """The worker's handle on its writer process. Thread-safe."""

    def __init__(self, arguments: tuple[str, ...]) -> None:
        self._arguments = arguments
        self.is_unusable = bool(getattr(sys, "frozen", False))  # the executable of a frozen app is not Python
        self._lock = threading.RLock()
        self._child: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._has_answered = False
        self._unanswered = threading.RLock()  # held by the thread that sent the latest exchange, until its reply

    def is_ready(self, may_start: bool) -> bool:
        """Return whether the process takes exchanges. This may start it, but never waits for it."""
        if self._has_answered or self.is_unusable:
            return self._has_answered
        with self._lock:
            try:
                if self._child is None and may_start:
                    self._start()
                if self._child and not self._has_answered:
                    self._poll_for_ready(self._child[1])
            except OSError as error:
                self.close()
                self.is_unusable = True
                text = "cannot start a process to write to SQLite (%s); a job that holds the GIL may hold up others"
                _log.warning(text, error)
            return self._has_answered

    def exchange(self, exchange: Exchange) -> Reply:
        """Send an exchange and wait for its reply. Other threads may send theirs meanwhile, to keep the writer busy."""
        # This process's clock counts, in case a test has patched it.
        exchange = replace(exchange, changes=packed(exchange.changes, Move), now=exchange.now or system_clock())
        channel = None
        earlier = unanswered = threading.RLock()
        with unanswered:
            try:
                with self._lock:
                    channel = self._ready_channel()
                    earlier, self._unanswered = self._unanswered, unanswered
                    send(channel, exchange)
                with earlier:  # replies come in order
                    answer: Reply | Exception = receive(channel)
            except BaseException as error:
                if channel:
                    with suppress(OSError):
                        channel.shutdown(socket.SHUT_RDWR)  # no other thread waits on it any longer
                    with earlier, self._lock:
                        if self._child and self._child[1] is channel:
                            self.close()
                if isinstance(error, OSError | EOFError):
                    raise StoreUnavailable("the process that writes to SQLite for this worker has ended.") from None
                raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        """End the process and wait for it, so that nothing it was sent can commit later."""
        with self._lock:
            child, self._child, self._has_answered = self._child, None, False
            if child:
                process, channel = child
                channel.close()
                try:
                    process.wait(_TIME_TO_EXIT)
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()

    def disown(self) -> None:
        """Forget the process, in a forked child. It is the parent's to use, and to wait for."""
        if self._child:
            self._child[0].returncode = 0
            self._child[1].close()

    def _ready_channel(self) -> socket.socket:
        while not self.is_ready(may_start=True):
            if self.is_unusable:
                self.is_unusable = False  # only a writer process can answer a resend, so it is tried again
                raise StoreUnavailable("the process that writes to SQLite for this worker cannot be started.")
            time.sleep(0.005)
        assert self._child is not None
        return self._child[1]

    def _start(self) -> None:
        ours, theirs = map(for_any_thread, socket.socketpair())
        ours.setblocking(False)
        folders = [str(Path(__file__).parents[4]), *filter(os.path.isabs, map(str, sys.path))]
        with theirs:
            try:
                process = start_program(
                    [sys.executable, "-S", "-P", "-m", "duly.store.sqlite.writer", *self._arguments],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)},
                )
            except BaseException:
                ours.close()
                raise
        self._child, self._start_by = (process, ours), time.monotonic() + _TIME_TO_START
        self._unanswered = threading.RLock()  # held by the last thread to send to this process, until it has its reply

    def _poll_for_ready(self, channel: socket.socket) -> None:
        with suppress(BlockingIOError):
            if channel.recv(1) != READY:
                raise ChildProcessError("it ended at once")
            channel.setblocking(True)
            self._has_answered = True
        if not self._has_answered and time.monotonic() > self._start_by:
            raise TimeoutError("it does not answer")
