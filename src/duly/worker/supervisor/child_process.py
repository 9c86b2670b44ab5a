"""One child of a supervisor."""

import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from math import inf
from time import monotonic
from typing import Final

from msgspec import json

from duly.client.core import Core
from duly.client.extend.events import log
from duly.client.tasks.naming import module_name
from duly.runtime.gevent_support import start_program
from duly.worker.launch.environment import LaunchEnvironment
from duly.worker.leases import heartbeat_interval, new_worker
from duly.worker.settings import Settings
from duly.worker.supervisor.held_gil import KillReason
from duly.worker.supervisor.process_limits import ProcessLimits
from duly.worker.supervisor.protocol import FINISHED, INTERRUPTED, LOADED, REFUSED, RETIRING, ChildConfig, ChildStatus
from duly.worker.timeouts import timeout_table

TICK: Final = 0.5  # how often children are measured, if their number or size is minded
_LONGEST_GAP: Final = 6.0  # between two looks; after a longer one, the supervisor itself must have been frozen
_SILENCE_TO_GUARD: Final = 3.0
_GUARD: Final = "import os, sys; os.read(0, 1) or os.killpg(int(sys.argv[1]), 9)"


class ChildProcess:
    """It is spawned, not forked, so it shares no thread, lock or connection with its parent."""

    def __init__(
        self,
        core: Core,
        target: str,
        settings: Settings,
        limits: ProcessLimits,
        environment: LaunchEnvironment,
        is_first: bool,
    ) -> None:
        with ExitStack() as ours, ExitStack() as theirs:
            self._socket, line = socket.socketpair()
            ours.enter_context(self._socket).setblocking(True)
            theirs.enter_context(line)
            self._table = timeout_table.create(settings.concurrency)
            ours.callback(os.close, self._table)
            terminal = os.dup(0)
            theirs.callback(os.close, terminal)
            self._process = environment.start("duly.worker.supervisor.child", [line.fileno(), self._table, terminal])
            self._files = ours.pop_all()
        self.info = new_worker(settings.queues, settings.concurrency, self._process.pid)
        self._heard: set[bytes] = set()
        self._unfinished_line = b""
        self._guard: subprocess.Popen[bytes] | None = None
        self.began = self._looked = monotonic()
        self.status: ChildStatus | None = None
        """As of its last pulse."""
        self.is_leaving = False
        """Its supervisor has retired it or started its replacement, and will start no other when it ends."""
        self.silence = 0.0
        """For how many seconds it has been neither frozen nor able to run Python code."""
        self.kill_reason: KillReason | None = None
        """Why its supervisor has killed it, if it has."""
        modules = [module_name(definition.function) for definition in core.tasks.values()]
        client, level = core.client, log.getEffectiveLevel()
        # The URL may hold a password, so it goes over the socket, where `ps` does not show it.
        app = (
            target,
            list(dict.fromkeys(modules)),
            environment.import_path(),
            client.url,
            client.namespace,
            client.folder,
        )
        status_interval = min(
            heartbeat_interval(core.lease),
            TICK if limits.min_processes < limits.max_processes or limits.max_memory else inf,
        )
        self._send(
            json.encode(ChildConfig(*app, settings, self.info, level, status_interval, limits.max_memory, is_first))
        )

    @property
    def has_loaded(self) -> bool:
        return LOADED in self._heard and REFUSED not in self._heard

    @property
    def has_finished(self) -> bool:
        return FINISHED in self._heard

    @property
    def is_retiring(self) -> bool:
        return RETIRING in self._heard

    @property
    def is_frozen(self) -> bool:
        """Stopped by a signal or ended, as opposed to busy in C code."""
        import psutil  # type: ignore[import-untyped,unused-ignore]  # macOS has no os.waitid before Python 3.13

        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
        return self._process.poll() is not None

    @property
    def has_unread_message(self) -> bool:
        """Whether it has said something that `wait` has yet to hear."""
        return self._listen(0)

    def timed_attempts(self) -> list[timeout_table.TimedAttempt]:
        return timeout_table.read(self._table)

    def wait(self, timeout: float) -> int | None:
        """Its exit code, once it has one. Returns early when it says something."""
        code = self._process.poll()  # first, so that its last words are heard
        if self._listen(timeout if code is None else 0):
            with suppress(ConnectionError):
                if said := self._socket.recv(1024):
                    self._hear(said)
                    self._looked, self.silence = monotonic(), 0.0
                    self._end_guard()
                    return None
            with suppress(subprocess.TimeoutExpired):
                return self._process.wait(timeout)
        before, self._looked = self._looked, monotonic()
        self.silence = 0.0 if self.is_frozen else self.silence + min(self._looked - before, _LONGEST_GAP)
        if self.has_loaded and self.silence > _SILENCE_TO_GUARD:
            self._start_guard()
        return code

    def stop(self, grace: float) -> None:
        self._send(str(grace).encode())

    def retire(self) -> None:
        """It takes nothing new, and its jobs may take as long as they need. A later `stop` still counts."""
        self.stop(inf)

    def suspend(self) -> None:
        self._start_guard()
        self._signal_group(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_group(signal.SIGCONT)

    def kill(self, kill_reason: KillReason) -> None:
        """The programs that its jobs have started go with it, since those jobs will run again."""
        self.kill_reason = self.kill_reason or kill_reason
        if self._process.returncode is None:
            self._signal_group(signal.SIGKILL)

    def close(self) -> None:
        if INTERRUPTED in self._heard:  # those jobs will run again, and must not overlap their own programs
            self._signal_group(signal.SIGTERM)
        self._end_guard()
        self._files.close()

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group of zombies
            os.killpg(self._process.pid, number)

    def _start_guard(self) -> None:
        """A child that runs no Python code cannot notice that its supervisor is killed. The guard then kills it."""
        command = [sys.executable, "-ISc", _GUARD, str(self._process.pid)]
        with suppress(OSError):
            self._guard = self._guard or start_program(command, stdin=subprocess.PIPE)

    def _end_guard(self) -> None:
        guard, self._guard = self._guard, None
        if guard:
            guard.communicate(b"!")

    def _listen(self, timeout: float) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(timeout * 1000))

    def _hear(self, said: bytes) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + said).split(b"\n")
        for line in lines:
            if line.startswith(b"{"):
                self.status = json.decode(line, type=ChildStatus)
            else:
                self._heard.add(line + b"\n")

    def _send(self, line: bytes) -> None:
        with suppress(OSError):
            self._socket.sendall(line + b"\n")
