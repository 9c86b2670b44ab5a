"""Each store, reached through its own driver: how to make it unavailable, how large it is, and what it holds."""

import sqlite3
from contextlib import ExitStack, closing, contextmanager

from support.postgres import DESCRIBE
from support.proxy import Proxy
from support.servers import PostgresServer, RedisServer


class Sqlite(ExitStack):
    """A SQLite file, which is unavailable while its write lock is held."""

    proxy = None

    def __init__(self, folder):
        super().__init__()
        self._file = folder / "jobs.db"
        self.url = self.direct_url = f"sqlite:///{self._file}"

    @contextmanager
    def away(self):
        with closing(sqlite3.connect(self._file, timeout=60)) as connection:
            connection.execute("begin immediate")
            yield

    def size(self):
        """SQLite reuses its log, and trims it only down to `journal_size_limit`. So only what is past that counts."""
        log = self._file.with_name("jobs.db-wal").stat().st_size
        return self._file.stat().st_size + max(0, log - 32 * 2**20)

    def remains(self):
        with closing(sqlite3.connect(self._file)) as connection:
            return _filled(connection, ["duly_jobs", "duly_bodies", "duly_messages", "duly_inboxes"])


class ServerStore(ExitStack):
    """A store on a server, which producers and workers reach through a proxy."""

    def __init__(self, server):
        super().__init__()
        self._server = self.enter_context(server)
        self.proxy = self.enter_context(Proxy(server))
        self.url, self.direct_url = self.proxy.url, server.url

    @contextmanager
    def away(self):
        self._server.kill()
        yield
        self._server.start()


class Redis(ServerStore):
    """A Redis server that syncs every write."""

    mid_request = b"torture.workload"
    _LASTING = frozenset({"meta", "senders", "records", "record-keys", "expiries"})

    def __init__(self, folder):
        import redis

        super().__init__(RedisServer("--appendfsync", "always"))
        self._connect = lambda: redis.Redis.from_url(self.direct_url, decode_responses=True)

    def size(self):
        with self._connect() as client:
            return client.info("memory")["used_memory_dataset"]

    def remains(self):
        with self._connect() as client:
            return [key for key in client.scan_iter() if key.rpartition(":")[2] not in self._LASTING]


class Postgres(ServerStore):
    """A PostgreSQL server that syncs every commit."""

    mid_request = DESCRIBE

    def __init__(self, folder):
        import psycopg

        # A day's jobs pass in minutes here. Autovacuum's usual nap of a minute would be most of the run.
        super().__init__(PostgresServer(fsync="on", autovacuum_naptime=1, max_wal_size="128MB"))
        self._connect = lambda: psycopg.connect(self.direct_url)

    def size(self):
        with self._connect() as connection:
            tables = "pg_class where relkind = 'r' and relnamespace = 'duly'::regnamespace"
            return int(connection.execute(f"select sum(pg_total_relation_size(oid)) from {tables}").fetchone()[0])

    def remains(self):
        with self._connect() as connection:
            return _filled(connection, ["duly.all_jobs", "duly.messages", "duly.bells", "duly.keepers"])


def _filled(connection, tables):
    rows = {table: connection.execute(f"select count(*) from {table}").fetchone()[0] for table in tables}
    return [f"{count} rows in {table}" for table, count in rows.items() if count]


STORES = {"sqlite": Sqlite, "redis": Redis, "postgres": Postgres}
