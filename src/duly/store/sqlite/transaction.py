"""This module makes exchanges through the caller's own SQLite connection.

They never touch the lock file: the caller may already hold SQLite's write lock, so the two locks could deadlock.
"""

import os
import sqlite3
from functools import partial
from typing import TYPE_CHECKING, Any

from duly.model.clock import system_clock
from duly.model.errors import InvalidOption
from duly.store.contract import Exchange, Reply, Transaction
from duly.store.sqlite import checkpoints, schema
from duly.store.sqlite.exchange.commit import LARGEST_INLINE_BODY, Commit
from duly.store.sqlite.exchange.reads import answer_reads
from duly.store.sqlite.exchange.single_insert import insert_job
from duly.store.sqlite.exchange.sql import Sql
from duly.store.sqlite.failures import translated
from duly.store.transactions.libraries import CLOSED, NEEDS_ASYNC_CALL, class_name, kind_of
from duly.store.transactions.orm import ORM_KINDS, OrmTransaction

if TYPE_CHECKING:
    from sqlalchemy import Connection


def transaction_of(given: Any, database: str, namespace: str) -> Transaction:
    """Wrap a connection from sqlite3 or aiosqlite, or a SQLAlchemy session or connection."""
    kind = kind_of(given)
    if kind == "sqlite3":
        return SqliteTransaction(given, database, namespace)
    if kind == "aiosqlite":
        return AiosqliteTransaction(given, database, namespace)
    if kind in ORM_KINDS:
        return OrmTransaction(given, "sqlite", database, partial(_through_sqlalchemy, database, namespace))
    raise InvalidOption(
        f"this app stores its jobs in the SQLite file {database}, so `within` takes a connection to that file from "
        f"sqlite3 or aiosqlite, or a SQLAlchemy session or connection; got a {class_name(given)}."
    )


def _through_sqlalchemy(database: str, namespace: str, connection: "Connection", exchange: Exchange) -> Reply:
    pooled = connection.connection
    transaction = transaction_of(pooled.driver_connection, database, namespace)
    if not connection.dialect.is_async:
        return transaction.exchange(exchange)
    adapted: Any = pooled.dbapi_connection
    reply: Reply = adapted.run_async(lambda _: transaction.aexchange(exchange))
    return reply


class AiosqliteTransaction(Transaction):
    """A transaction on an aiosqlite connection.

    The whole exchange runs in one trip to the connection's thread. aiosqlite has no public way to do that.
    """

    def __init__(self, connection: Any, database: str, namespace: str) -> None:
        try:
            self._inner = SqliteTransaction(connection._conn, database, namespace)
        except ValueError:
            raise InvalidOption(CLOSED) from None
        self._connection = connection

    def exchange(self, exchange: Exchange) -> Reply:
        raise InvalidOption(NEEDS_ASYNC_CALL)

    async def aexchange(self, exchange: Exchange) -> Reply:
        reply: Reply = await self._connection._execute(self._inner.exchange, exchange)
        return reply


class SqliteTransaction(Transaction):
    """A transaction on a sqlite3 connection. A savepoint keeps a failed exchange from spoiling it."""

    def __init__(self, connection: sqlite3.Connection, database: str, namespace: str) -> None:
        self._connection = connection
        self._database = database
        self._namespace = namespace

    def exchange(self, exchange: Exchange) -> Reply:
        try:
            sql = Sql(self._connection, self._namespace)
            self._check_file(sql)
            checkpoints.take_over(sql.connection, self._database)
            if not self._connection.in_transaction and _begins_implicitly(self._connection):
                sql.execute("BEGIN IMMEDIATE")
            if reply := self._try_single_insert(sql, exchange):
                return reply
            sql.execute("SAVEPOINT duly")
            try:
                return self._exchange(sql, exchange)
            except BaseException:
                if self._connection.in_transaction:
                    sql.execute("ROLLBACK TO duly")
                raise
            finally:
                if self._connection.in_transaction:
                    sql.execute("RELEASE duly")
        except sqlite3.Error as error:
            raise translated(error, self._database) from None

    def _try_single_insert(self, sql: Sql, exchange: Exchange) -> Reply | None:
        """Store one new job without a savepoint, or return None. The caller's transaction must be open."""
        if self._connection.in_transaction and (writes := exchange.single_insert(LARGEST_INLINE_BODY)):
            job, put = writes
            if not put and _take_lock(sql):
                now = exchange.now or system_clock()
                return Reply(now) if insert_job(sql, job, exchange.stamp, now) else None
        return None

    def _exchange(self, sql: Sql, exchange: Exchange) -> Reply:
        def start_over() -> None:
            sql.execute("ROLLBACK TO duly")
            schema.migrate(sql, self._database)

        if not _take_lock(sql):
            schema.migrate(sql, self._database)
        now = exchange.now or system_clock()
        commit = Commit(sql, exchange.stamp, now)
        refusals = commit.apply(exchange.changes, start_over)
        commit.finish()
        reads, cut = answer_reads(sql, exchange.reads, now, exchange.budget)
        return Reply(now, refusals, reads, cut=cut)

    def _check_file(self, sql: Sql) -> None:
        path = os.fsdecode(sql.execute("PRAGMA database_list").fetchall()[0][2])
        if path != self._database and os.path.realpath(path) != self._database:
            raise InvalidOption(
                f"this connection is to {path or 'a database in memory'}, but the app stores its jobs in "
                f"{self._database}. A job can share a transaction only with rows in the same file."
            )


def _take_lock(sql: Sql) -> bool:
    """Take SQLite's write lock, and return whether the tables are in the newest format.

    It must come before any read: a transaction that has read cannot wait for another writer, and would fail at once.
    """
    try:
        return not sql.run("take_lock", (schema.newest_format(),))
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:  # that code means that the tables do not exist yet
            raise
        return False


def _begins_implicitly(connection: sqlite3.Connection) -> bool:
    """Return whether the caller's own INSERT would open a transaction. If so, the job's must open one too."""
    return connection.isolation_level is not None and getattr(connection, "autocommit", None) is not True
