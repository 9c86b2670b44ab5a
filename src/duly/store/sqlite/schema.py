"""This module migrates a namespace's SQLite tables to the newest format."""

import sqlite3
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from duly.store.scripts import load_script, pending_migrations
from duly.store.sqlite.exchange.sql import Sql

_MIGRATIONS = Path(__file__).with_name("migrations")


def stored_format(sql: Sql) -> int:
    meta = f"{sql.namespace}_meta"
    exists = sql.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (meta,)).fetchall()
    return int(sql.execute(f"SELECT format FROM {meta}").fetchall()[0][0]) if exists else 0


@cache
def newest_format() -> int:
    return pending_migrations(_MIGRATIONS, 0, "")[-1][0]


def pending(sql: Sql, where: str) -> list[tuple[int, Path]]:
    return pending_migrations(_MIGRATIONS, stored_format(sql), where)


def migrate(sql: Sql, where: str) -> None:
    """Apply the pending migrations. Call it in a write transaction, so that racing processes apply each only once."""
    for number, path in pending(sql, where):
        for statement in _statements(_step(sql.namespace, number, path)):
            sql.execute(statement)


def script(namespace: str, stored: int, where: str) -> str:
    """Return the SQL that `migrate` would run on a file in format `stored`."""
    steps = [_step(namespace, number, path) for number, path in pending_migrations(_MIGRATIONS, stored, where)]
    return "\n".join(["BEGIN IMMEDIATE;\n", *steps, "COMMIT;\n"])


def _step(namespace: str, number: int, path: Path) -> str:
    return f"{load_script(path, namespace)}\nUPDATE {namespace}_meta SET format = {number};\n"


def _statements(script: str) -> Iterator[str]:
    """Split a script into statements, because `executescript` would commit the transaction."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
