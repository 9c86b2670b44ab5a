"""This package is the SQLite store: one file, shared by the processes of one machine.

Read `connection.py` first. It opens and locks the file, and has `exchange/` run the SQL. `transaction.py` does the same
on the caller's own connection, and `writer/` moves a worker's writes to a child process.
"""

import os
import sqlite3
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote

from duly.model.errors import InvalidOption, StoreError
from duly.store.contract import Channel, Connection, Listener, Store, Transaction
from duly.store.sqlite.connection import SqliteConnection
from duly.store.sqlite.notifications import SqliteListener
from duly.store.sqlite.writer.routing import RoutingConnection, SharedWriter

if TYPE_CHECKING:
    from duly.store.admin import StoreAdmin


class SqliteStore(Store):
    """One namespace in a SQLite file. `database` is the file's real path."""

    has_server = False

    def __init__(self, database: str, namespace: str, synchronous: str) -> None:
        self.description = f"sqlite:///{database}"
        self._database = database
        self._namespace = namespace
        self._synchronous = synchronous
        self._writer = SharedWriter(database, namespace, synchronous)

    def connection(self) -> Connection:
        if sqlite3.sqlite_version_info < (3, 37):
            raise StoreError(f"duly needs SQLite 3.37 or later, and this Python has {sqlite3.sqlite_version}.")
        return RoutingConnection(SqliteConnection(self._database, self._namespace, self._synchronous), self._writer)

    def listener(self, channel: Channel, waiter: str = "") -> Listener:
        return SqliteListener(self._database, self._namespace, channel, waiter)

    def admin(self) -> "StoreAdmin":
        from duly.store.sqlite.admin import SqliteAdmin

        return SqliteAdmin(self._database, self._namespace, self._synchronous)

    def within(self, transaction: object) -> Transaction:
        from duly.store.sqlite.transaction import transaction_of

        return transaction_of(transaction, self._database, self._namespace)


def from_url(url: str, namespace: str) -> Store:
    address, _, query = url.partition("://")[2].partition("?")
    if address.lstrip("/") in ("", ":memory:"):
        raise InvalidOption(
            "a SQLite URL must name a file, as in sqlite:///jobs.db: a store in memory would lose its jobs. "
            "For a throw-away store, use `with app.testing()`."
        )
    if not address.startswith("/"):
        raise InvalidOption(
            "a SQLite URL has three slashes before a relative path (sqlite:///jobs.db) and four before an absolute "
            "one (sqlite:////var/lib/jobs.db); this one has two."
        )
    if f"{namespace}_".startswith("sqlite_"):
        raise InvalidOption(f"SQLite keeps the namespace {namespace!r} for itself. Choose another.")
    options = {name.lower(): value.lower() for name, value in parse_qsl(query, keep_blank_values=True)}
    synchronous = options.pop("synchronous", "full")
    if options or synchronous not in ("full", "normal"):
        raise InvalidOption(
            "a SQLite URL takes one parameter, ?synchronous=full (the default) or ?synchronous=normal; "
            f"got {next(iter(options), f'synchronous={synchronous}')}."
        )
    return SqliteStore(os.path.realpath(os.path.expanduser(unquote(address[1:]))), namespace, synchronous)
