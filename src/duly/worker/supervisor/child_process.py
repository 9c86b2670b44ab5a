"""The supervisor's handle on one of its child processes."""

import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from math import inf
from time import monotonic
from typing import Any, Final

from msgspec import json

from duly.runtime.gevent_support import start_program
from duly.worker.launch.environment import LaunchEnvironment
from duly.worker.leases import new_worker
from duly.worker.settings import Settings
from duly.worker.supervisor.held_gil import KillReason
from duly.worker.supervisor.protocol import ChildConfig, ChildStatus, Notice
from duly.worker.timeouts import timeout_table

_LONGEST_GAP: Final = 6.0  # between two checks; after a longer one, the supervisor itself must have been frozen
_SILENCE_BEFORE_REAPER: Final = 3.0
_REAPER: Final = "import os, sys; os.read(0, 1) or os.killpg(int(sys.argv[1]), 9)"
_decode: Final = json.Decoder(Notice | ChildStatus).decode


class ChildProcess:
    """Starts one worker process, reads its messages, and stops or kills it.

    The child is spawned, not forked, so it shares no thread, lock or connection with its parent. It does nothing until
    it is sent its config.
    """

    def __init__(self, environment: LaunchEnvironment, settings: Settings) -> None:
        with ExitStack() as ours, ExitStack() as theirs:
            self._socket, other_end = socket.socketpair()
            ours.enter_context(self._socket).setblocking(True)
            theirs.enter_context(other_end)
            self._table = timeout_table.create(settings.concurrency)
            ours.callback(os.close, self._table)
            terminal = os.dup(0)
            theirs.callback(os.close, terminal)
            descriptors = [other_end.fileno(), self._table, terminal]
            self._process = environment.start("duly.worker.supervisor.child", descriptors)
            self._files = ours.pop_all()
        self.info = new_worker(settings.queues, settings.concurrency, self._process.pid)
        self.notices: set[Notice] = set()
        self._unfinished_line = b""
        self._meter: Any = None
        self._reaper: subprocess.Popen[bytes] | None = None
        self.began = self._checked_at = monotonic()
        self.status = ChildStatus()
        """The child's latest status report."""
        self.is_leaving = False
        """Whether the child has been retired or replaced, so that no other is to be started when it ends."""
        self.silence = 0.0
        """For how many seconds the child has sent nothing although it is not frozen: C code must be holding its GIL."""
        self.kill_reason: KillReason | None = None

    @property
    def has_loaded(self) -> bool:
        return "loaded" in self.notices and "refused" not in self.notices

    @property
    def is_frozen(self) -> bool:
        """Whether the child has been stopped by a signal or has ended, as opposed to being busy in C code."""
        import psutil  # type: ignore[import-untyped,unused-ignore]  # macOS has no os.waitid before Python 3.13

        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
        return self._process.poll() is not None

    def cpu_use(self) -> float:
        """Return how many cores the child has used since the last call. This works even while C code holds its GIL."""
        import psutil

        with suppress(psutil.Error):
            self._meter = self._meter or psutil.Process(self._process.pid)
            return float(self._meter.cpu_percent() / 100)
        return 0.0

    @property
    def has_unread_message(self) -> bool:
        return self._is_readable(0)

    def timed_attempts(self) -> list[timeout_table.TimedAttempt]:
        return timeout_table.read(self._table)

    def wait(self, timeout: float) -> int | None:
        """Wait for a message or for the child's end. Return its exit code, or None while it is running."""
        code = self._process.poll()  # before the read, so that the child's last messages are not missed
        if self._is_readable(timeout if code is None else 0):
            with suppress(ConnectionError):
                if data := self._socket.recv(1024):
                    self._parse(data)
                    self._checked_at, self.silence = monotonic(), 0.0
                    self._end_reaper()
                    return None
            with suppress(subprocess.TimeoutExpired):
                return self._process.wait(timeout)
        before, self._checked_at = self._checked_at, monotonic()
        self.silence = 0.0 if self.is_frozen else self.silence + min(self._checked_at - before, _LONGEST_GAP)
        if self.has_loaded and self.silence > _SILENCE_BEFORE_REAPER:
            self._start_reaper()
        return code

    def send(self, message: ChildConfig | str) -> None:
        with suppress(OSError):
            self._socket.sendall(json.encode(message) + b"\n")

    def stop(self, grace: float) -> None:
        self.send(str(grace))  # as text, since JSON has no infinity

    def retire(self) -> None:
        """Let the child finish its jobs, however long they take, and claim no more. A later `stop` still applies."""
        self.stop(inf)

    def suspend(self) -> None:
        self._start_reaper()
        self._signal_group(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_group(signal.SIGCONT)

    def kill(self, kill_reason: KillReason) -> None:
        """Kill the child, and the programs that its jobs have started, since those jobs will run again."""
        self.kill_reason = self.kill_reason or kill_reason
        if self._process.returncode is None:
            self._signal_group(signal.SIGKILL)

    def close(self) -> None:
        if "interrupted" in self.notices:  # those jobs will run again, and must not overlap their own programs
            self._signal_group(signal.SIGTERM)
        self._end_reaper()
        self._files.close()

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group of zombies
            os.killpg(self._process.pid, number)

    def _start_reaper(self) -> None:
        """Start a tiny process that kills the child if the supervisor dies. A silent child could not notice that."""
        command = [sys.executable, "-ISc", _REAPER, str(self._process.pid)]
        with suppress(OSError):
            self._reaper = self._reaper or start_program(command, stdin=subprocess.PIPE)

    def _end_reaper(self) -> None:
        reaper, self._reaper = self._reaper, None
        if reaper:
            reaper.communicate(b"!")

    def _is_readable(self, timeout: float) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(timeout * 1000))

    def _parse(self, data: bytes) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        for message in map(_decode, lines):
            if isinstance(message, ChildStatus):
                self.status = message
            else:
                self.notices.add(message)
