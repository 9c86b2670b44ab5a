"""This module runs one statement over a caller's connection. It holds all that differs from one driver to the next."""

import asyncio
import re
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.rows import tuple_row

from duly.model.errors import InvalidOption
from duly.store.postgres.wire import Value
from duly.store.transactions.libraries import CLOSED, NEEDS_ASYNC_CALL, kind_of

if TYPE_CHECKING:
    from sqlalchemy import Connection

Rows: TypeAlias = Sequence[Any]


class Driver:
    """An adapter for a caller's connection.

    A statement has the placeholders $1, $2 and so on, each once and in order. Whether it is prepared follows the
    connection's own setting, which its owner has suited to any pooler.
    """

    session: object
    """An object that lasts as long as the connection to the server, and can be referred to weakly."""

    errors: tuple[type[Exception], ...]
    is_closed: bool

    def run(self, statement: str, values: Sequence[Value]) -> Rows:
        raise InvalidOption(NEEDS_ASYNC_CALL)

    async def arun(self, statement: str, values: Sequence[Value]) -> Rows:
        return self.run(statement, values)

    def block_on(self, work: Callable[[], None]) -> None:
        """Do blocking work from `run`'s context, without blocking an event loop that is behind it."""
        work()

    def explain(self, error: Any) -> tuple[str | None, str]:
        """Return the SQLSTATE and the primary message of one of `errors`."""
        if diagnosis := getattr(error, "diag", None):
            return diagnosis.sqlstate, diagnosis.message_primary or str(error)
        return getattr(error, "sqlstate", None), getattr(error, "message", None) or str(error)


class _Utf8Loader(Loader):
    """A psycopg loader that decodes text as UTF-8, whatever the connection's encoding."""

    format = psycopg.pq.Format.BINARY

    def load(self, data: Buffer) -> str:
        return str(data, "utf-8")


class _PsycopgBase(Driver):
    """What psycopg's sync and async connections share."""

    errors = (psycopg.Error,)

    def __init__(self, connection: Any) -> None:
        self.session = self._connection = connection
        self.is_closed = bool(connection.closed)

    def _cursor(self, factory: Any) -> Any:
        cursor = factory(self._connection, row_factory=tuple_row)
        if self._connection.pgconn.parameter_status(b"client_encoding") == b"SQL_ASCII":  # names would come as bytes
            cursor.adapters.register_loader("text", _Utf8Loader)
        return cursor


class Psycopg(_PsycopgBase):
    """The adapter for a `psycopg.Connection`."""

    def run(self, statement: str, values: Sequence[Value]) -> Rows:
        with self._cursor(psycopg.RawCursor) as cursor:
            rows: Rows = cursor.execute(statement, values, binary=True).fetchall()
        return rows


class AsyncPsycopg(_PsycopgBase):
    """The adapter for a `psycopg.AsyncConnection`."""

    async def arun(self, statement: str, values: Sequence[Value]) -> Rows:
        async with self._cursor(psycopg.AsyncRawCursor) as cursor:
            await cursor.execute(statement, values, binary=True)
            rows: Rows = await cursor.fetchall()
        return rows


class Psycopg2(Driver):
    """The adapter for a psycopg2 connection."""

    def __init__(self, connection: Any) -> None:
        if connection.async_:
            raise InvalidOption("psycopg2's asynchronous connections are not supported. Use psycopg or asyncpg.")
        self.session = self._connection = connection
        self.errors = (connection.Error,)
        self.is_closed = bool(connection.closed)

    def run(self, statement: str, values: Sequence[Value]) -> Rows:
        plain = sys.modules["psycopg2.extensions"].cursor  # the connection's own may give dicts
        with self._connection.cursor(cursor_factory=plain) as cursor:
            cursor.execute(_with_percents(statement), values)
            return _with_bytes(cursor.fetchall())


class Asyncpg(Driver):
    """The adapter for an asyncpg connection, or for a pool's proxy of one."""

    def __init__(self, connection: Any) -> None:
        asyncpg = sys.modules["asyncpg"]
        self._connection = connection
        self.session = getattr(connection, "_con", connection)  # a pool lends a new stand-in each time
        self.errors = (asyncpg.PostgresError, asyncpg.InterfaceError, OSError)
        self.is_closed = self.session is None or connection.is_closed()

    async def arun(self, statement: str, values: Sequence[Value]) -> Rows:
        rows: Rows = await self._connection.fetch(statement, *values)
        return rows


class _Session:
    """A stand-in for `Driver.session`, which SQLAlchemy keeps for as long as the real connection lasts."""


class SqlAlchemy(Driver):
    """The adapter for a SQLAlchemy connection.

    It does not use the driver underneath, since only SQLAlchemy knows when to send BEGIN or to drop a dead connection.
    """

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self.session = connection.info.setdefault("duly", _Session())
        self.errors = (sys.modules["sqlalchemy.exc"].DBAPIError,)

    def run(self, statement: str, values: Sequence[Value]) -> Rows:
        if self._connection.dialect.paramstyle != "numeric_dollar":
            statement = _with_percents(statement)
        return _with_bytes(self._connection.exec_driver_sql(statement, tuple(values)).all())

    def block_on(self, work: Callable[[], None]) -> None:
        if self._connection.dialect.is_async:
            adapted: Any = self._connection.connection.dbapi_connection
            adapted.run_async(lambda _: asyncio.to_thread(work))
        else:
            work()

    def explain(self, error: Any) -> tuple[str | None, str]:
        error.hide_parameters = True  # they are a job's data, and the error may go on to the caller
        original = error.orig
        return super().explain(original if hasattr(original, "diag") else original.__cause__ or original)


_DRIVERS: dict[str | None, Callable[[Any], Driver]] = {
    "psycopg": Psycopg,
    "psycopg async": AsyncPsycopg,
    "psycopg2": Psycopg2,
    "asyncpg": Asyncpg,
}


def driver_of(given: Any) -> Driver | None:
    """Return the adapter for a connection from psycopg, psycopg2 or asyncpg, or None for anything else."""
    if (kind := kind_of(given)) == "psycopg transaction":
        return driver_of(given.connection)
    driver = _DRIVERS[kind](given) if kind in _DRIVERS else None
    if driver and driver.is_closed:
        raise InvalidOption(CLOSED)
    return driver


@lru_cache(256)
def _with_percents(statement: str) -> str:
    return re.sub(r"\$\d+", "%s", statement)


def _with_bytes(rows: Rows) -> Rows:
    """Return the rows with bytes in place of the memoryviews that psycopg2 gives for a bytea."""
    return [tuple([bytes(cell) if type(cell) is memoryview else cell for cell in row]) for row in rows]
