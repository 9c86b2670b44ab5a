"""Real, throw-away servers on loopback, which a test may stop, kill and start again."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from pathlib import Path

from support.waiting import wait_until

HOST = "127.0.0.1"


def reserve_port():
    """Return a socket that holds a free port until it is closed.

    The socket never listens, so a server can bind the port too, while no other process is given it between restarts.
    """
    reservation = socket.socket()
    reservation.bind((HOST, 0))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return reservation


class Server(ABC):
    """A server process, as a context manager. Its `port` and `folder` stay the same through any number of restarts."""

    package: str
    """The Debian package that has its programs."""
    stop_signal: signal.Signals
    process = None

    @classmethod
    @abstractmethod
    def program(cls):
        """The path of the server's program, or None if it is not installed."""

    @property
    @abstractmethod
    def url(self): ...

    @abstractmethod
    def _launch(self, log):
        """Start the program, and return its `Popen`."""

    @abstractmethod
    def _serves(self): ...

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=f"duly-{self.package}-")))
            self.port = stack.enter_context(reserve_port()).getsockname()[1]
            stack.callback(self.stop)
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        """Start on the same port and data as before, and return once it serves."""
        assert not self.running, f"{self.package} is already running"
        with open(self.folder / "log", "a") as log:
            self.process = self._launch(log)
        wait_until(lambda: not self.running or self._serves(), timeout=60, what=f"{self.package} to start")
        assert self.running, f"{self.package} did not start:\n{self.log}"

    def stop(self):
        """Shut down in good order, without waiting for clients."""
        if self.running:
            self.process.send_signal(self.stop_signal)
            self.process.send_signal(signal.SIGCONT)  # a test may have frozen it
            try:
                self.process.wait(10)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self):
        """SIGKILL the server and its children, as a crash would."""
        if not self.running:
            return
        # PostgreSQL's children each lead a process group of their own. A frozen parent starts no more of them.
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        children = [pid for pid, parent in _living_processes().items() if parent == self.process.pid]
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        wait_until(lambda: _living_processes().keys().isdisjoint(children))


def _living_processes():
    """The parent of each process that has not ended."""
    parents = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(FileNotFoundError, ProcessLookupError):
            state, parent, *_ = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
            if state != b"Z":
                parents[int(pid)] = int(parent)
    return parents


class RedisServer(Server):
    """A Redis server. `options` follow the defaults on its command line: `RedisServer("--maxmemory", "8mb")`."""

    package = "redis-server"
    stop_signal = signal.SIGTERM

    def __init__(self, *options):
        self._options = [str(option) for option in options]

    @classmethod
    def program(cls):
        return shutil.which("redis-server")

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def _launch(self, log):
        address = ["--bind", HOST, "--port", str(self.port)]
        # Each write reaches the kernel before its reply leaves, so a killed server loses nothing even with no fsync.
        persistence = ["--dir", self.folder, "--save", "", "--appendonly", "yes", "--appendfsync", "no"]
        command = [self.program(), *address, *persistence, *self._options]
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _serves(self):
        try:
            with socket.create_connection((HOST, self.port), timeout=5) as probe:
                probe.sendall(b"PING\r\n")
                return not probe.recv(100).startswith(b"-LOADING")
        except OSError:
            return False


class PostgresServer(Server):
    """A PostgreSQL server. `settings` override the defaults: `PostgresServer(max_connections=5)`."""

    package = "postgresql"
    stop_signal = signal.SIGINT

    def __init__(self, **settings):
        self._settings = {"fsync": "off", "max_connections": 200, "shared_buffers": "64MB"} | settings

    @classmethod
    def program(cls):
        versions = Path("/usr/lib/postgresql").glob("*/bin/postgres")  # Debian keeps these off the PATH
        return max(versions, key=lambda path: float(path.parts[-3]), default=shutil.which("postgres"))

    @property
    def url(self):
        return f"postgresql://postgres@{HOST}:{self.port}/postgres"

    @property
    def data(self):
        return self.folder / "data"

    def _first_command(self):
        """Return the command that makes the data folder. Like most real databases, it sorts text by a locale."""
        text = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]
        return "initdb", "-U", "postgres", "-A", "trust", *text

    def _launch(self, log):
        program = Path(self.program()).resolve()
        how = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(self.folder, "postgres", "postgres")
            how |= {"user": "postgres", "group": "postgres", "extra_groups": []}
        if not self.data.exists():
            tool, *options = self._first_command()
            made = subprocess.run([program.with_name(tool), "-D", self.data, "--no-sync", *options], **how)
            assert made.returncode == 0, f"{tool} failed:\n{self.log}"
        # After a crash the old file still says "ready".
        (self.data / "postmaster.pid").unlink(missing_ok=True)
        settings = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": ""} | self._settings
        return subprocess.Popen([program, "-D", self.data, *(f"--{k}={v}" for k, v in settings.items())], **how)

    def _serves(self):
        with suppress(FileNotFoundError):
            return (self.data / "postmaster.pid").read_text().split()[-1:] in (["ready"], ["standby"])
        return False


class PostgresStandby(PostgresServer):
    """A copy of `primary` that streams its changes."""

    def __init__(self, primary):
        super().__init__()
        self._primary = primary

    def _first_command(self):
        return "pg_basebackup", "--dbname", self._primary.url, "--write-recovery-conf", "--checkpoint=fast"


SERVERS = {"redis": RedisServer, "postgres": PostgresServer}
