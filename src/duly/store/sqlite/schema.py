"""Brings a namespace's tables to the newest format."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from duly.store.scripts import load_script, pending_migrations
from duly.store.sqlite.exchange.sql import Sql

_MIGRATIONS = Path(__file__).with_name("migrations")


def stored_format(sql: Sql) -> int:
    meta = f"{sql.namespace}_meta"
    exists = sql.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (meta,)).fetchall()
    return int(sql.execute(f"SELECT format FROM {meta}").fetchall()[0][0]) if exists else 0


def pending(sql: Sql, where: str) -> list[tuple[int, Path]]:
    return pending_migrations(_MIGRATIONS, stored_format(sql), where)


def migrate(sql: Sql, where: str) -> None:
    """Call this inside a write transaction, so that processes that start together apply each file once."""
    for number, path in pending(sql, where):
        for statement in _statements(_step(sql.namespace, number, path)):
            sql.execute(statement)


def script(namespace: str, stored: int, where: str) -> str:
    """What `migrate` would do to a file in that format."""
    steps = [_step(namespace, number, path) for number, path in pending_migrations(_MIGRATIONS, stored, where)]
    return "\n".join(["BEGIN IMMEDIATE;\n", *steps, "COMMIT;\n"])


def _step(namespace: str, number: int, path: Path) -> str:
    return f"{load_script(path, namespace)}\nUPDATE {namespace}_meta SET format = {number};\n"


def _statements(script: str) -> Iterator[str]:
    """One at a time, because `executescript` would commit the transaction."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
