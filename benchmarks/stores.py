"""Throw-away stores. Run as a program, this is the proxy that puts one far away: stores.py URL."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from support.proxy import Proxy
from support.servers import PostgresServer, RedisServer

NEAR = ["sqlite", "redis", "postgres"]
FAR = ["redis-far", "postgres-far"]
TITLES = {"sqlite": "SQLite", "redis": "Redis", "postgres": "PostgreSQL"}
TITLES |= {far: f"{TITLES[far.removesuffix('-far')]}, 2 ms away" for far in FAR}


@contextmanager
def store(kind, **postgres_settings):
    """SQLite and PostgreSQL wait for the disk, as they do by default. Redis syncs its append-only file each second."""
    if kind in FAR:
        with store(kind.removesuffix("-far")) as url:
            command = [sys.executable, __file__, url]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:
                yield proxy.stdout.readline().strip()
    elif kind == "sqlite":
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/jobs.db"
    elif kind == "redis":
        with RedisServer("--appendfsync", "everysec") as server:
            yield server.url
    else:
        with PostgresServer(fsync="on", shared_buffers="128MB", **postgres_settings) as server:
            yield server.url


def _delay(url):
    """1 ms each way, until the parent closes the pipe."""
    with Proxy(SimpleNamespace(url=url, port=urlsplit(url).port), delay=0.001) as proxy:
        print(proxy.url, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    _delay(sys.argv[1])
