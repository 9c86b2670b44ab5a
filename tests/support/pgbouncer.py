"""A real PgBouncer in front of a PostgreSQL server.

A test file that wants the fixture imports it: `from support.pgbouncer import pgbouncer  # noqa: F401`.
"""

import os
import shutil
import signal
import socket
import subprocess

import pytest

from support.missing import skip_or_fail
from support.servers import HOST, Server


class PgBouncer(Server):
    """A PgBouncer process, as a context manager. It takes PgBouncer's settings: `pool_mode="session"`."""

    package = "pgbouncer"
    stop_signal = signal.SIGTERM

    def __init__(self, server, **settings):
        self._server = server
        # Taking the server connections in turn exposes anything that relies on a session.
        self._settings = {"pool_mode": "transaction", "server_round_robin": 1, "max_client_conn": 500} | settings

    @classmethod
    def program(cls):
        return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

    @classmethod
    def require(cls):
        """Skip the test if PgBouncer is not installed, or fail it if DULY_REQUIRE_SERVERS is 1."""
        if cls.program() is None:
            skip_or_fail("pgbouncer is not installed. To test it too, run: sudo apt-get install pgbouncer")

    @property
    def url(self):
        return f"postgresql://postgres@{HOST}:{self.port}/postgres"

    def _launch(self, log):
        address = {"listen_addr": HOST, "listen_port": self.port, "unix_socket_dir": "", "so_reuseport": 0}
        settings = address | {"auth_type": "trust", "auth_file": "users.txt"} | self._settings
        lines = ["[databases]", f"* = host={HOST} port={self._server.port}", "[pgbouncer]"]
        (self.folder / "pgbouncer.ini").write_text("\n".join([*lines, *(f"{k} = {v}" for k, v in settings.items())]))
        (self.folder / "users.txt").write_text('"postgres" ""\n')
        how = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        if os.geteuid() == 0:  # PgBouncer refuses to run as root
            for path in (self.folder, *self.folder.iterdir()):
                shutil.chown(path, "postgres", "postgres")
            how |= {"user": "postgres", "group": "postgres", "extra_groups": []}
        return subprocess.Popen([self.program(), "pgbouncer.ini"], **how)

    def _serves(self):
        try:
            socket.create_connection((HOST, self.port), timeout=5).close()
        except OSError:
            return False
        return True


@pytest.fixture
def pgbouncer(postgres_server):
    """A PgBouncer in transaction mode, in front of the shared server."""
    PgBouncer.require()
    with PgBouncer(postgres_server) as pooler:
        yield pooler
