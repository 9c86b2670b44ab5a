"""This module saves and restores a whole store as text, with the store's own tools and none of duly's."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from formats.sample import NAMESPACE
from support.servers import PostgresServer

FOLDER = Path(__file__).parent


class SqliteDump:
    """A SQLite file as SQL statements."""

    name = "sqlite.sql"

    def __init__(self, url):
        self._file = url.removeprefix("sqlite:///")

    def save(self):
        with closing(sqlite3.connect(self._file)) as connection:
            return "".join(f"{statement}\n" for statement in connection.iterdump())

    def restore(self, text):
        with closing(sqlite3.connect(self._file)) as connection:
            connection.executescript(text)


class RedisDump:
    """A Redis namespace as one JSON command on each line. In its strings, each character stands for one byte."""

    name = "redis.jsonl"

    def __init__(self, url):
        import redis

        self._client = redis.Redis.from_url(url, encoding="latin-1", decode_responses=True)

    def save(self):
        with self._client as client:
            keys = sorted(client.scan_iter(f"duly:{{{NAMESPACE}}}:*"))
            return "".join(f"{json.dumps(command)}\n" for key in keys for command in self._commands(key))

    def restore(self, text):
        with self._client as client:
            for key in client.scan_iter(f"duly:{{{NAMESPACE}}}:*"):  # from an earlier test
                client.delete(key)
            for line in text.splitlines():
                client.execute_command(*json.loads(line))

    def _commands(self, key):
        client = self._client
        match client.type(key):
            case "hash":
                return [["HSET", key, *pair] for pair in sorted(client.hgetall(key).items())]
            case "zset":
                return [["ZADD", key, score, member] for member, score in client.zrange(key, 0, -1, withscores=True)]
            case "set":
                return [["SADD", key, member] for member in sorted(client.smembers(key))]
            case other:
                raise NotImplementedError(f"{key} is a {other}")


class PostgresDump:
    """A PostgreSQL schema as `pg_dump` writes it."""

    name = "postgres.sql"

    def __init__(self, url):
        self._url = url

    def save(self):
        text = self._run("pg_dump", f"--schema=duly_{NAMESPACE}", "--no-owner")
        # Without comments, and the settings and commands that only some versions know.
        return re.sub(r"(?m)^(--.*|\\(un)?restrict .*|SET transaction_timeout.*|)\n", "", text)

    def restore(self, text):
        clear = f"SET client_min_messages = warning;\nDROP SCHEMA IF EXISTS duly_{NAMESPACE} CASCADE;\n"
        self._run("psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", input=clear + text)

    def _run(self, program, *arguments, input=None):
        command = [Path(PostgresServer.program()).resolve().with_name(program), *arguments, self._url]
        return subprocess.run(command, input=input, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


DUMPS = {"sqlite": SqliteDump, "redis": RedisDump, "postgres": PostgresDump}
