"""This module makes exchanges inside the caller's own PostgreSQL transaction, whichever driver holds it."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Final
from weakref import WeakSet

from duly.model.errors import InvalidOption, StoreError
from duly.runtime.procedures import Procedure, adrive, drive, no_store, wait
from duly.store.contract import Exchange, Reply, Transaction
from duly.store.postgres.address import Address
from duly.store.postgres.drivers import Driver, Rows, SqlAlchemy, driver_of
from duly.store.postgres.encoding.replies import unpack
from duly.store.postgres.encoding.requests import pack_single_insert, pack_within
from duly.store.postgres.failures import statement_failure
from duly.store.postgres.notifier import pack_notifications
from duly.store.postgres.schema import Schema
from duly.store.postgres.wire import Value, Wire
from duly.store.transactions.libraries import class_name, kind_of
from duly.store.transactions.orm import ORM_KINDS, OrmTransaction

if TYPE_CHECKING:
    from sqlalchemy import Connection

# A serialization failure and a deadlock. They tell the caller to run the whole transaction again.
_FOR_THE_CALLER: Final = ("40001", "40P01")


class DatabaseIdentity:
    """The identity of the store's database, and the callers' connections that are known to lead to it.

    A database is known by its name and the microsecond at which its server started. That takes no privilege and no
    table to read, so asking cannot spoil a transaction, and it tells a database from a copy of it.
    """

    def __init__(self, address: Address, schema: Schema) -> None:
        self.address = address
        self.schema = schema
        self.verified: WeakSet[object] = WeakSet()
        self._identity: str | None = None

    def verify(self, connection: object, identity: str) -> None:
        """Accept a connection whose database has this identity, or raise `InvalidOption` if it is another database."""
        if identity != self._identity:  # not yet known, or the server has restarted
            # Tables are made over a connection of duly's own, so that they outlive a rollback of the caller's.
            with closing(Wire(self.address)) as wire:
                self.schema.inspect(wire)
                self.schema.migrate(wire)
                [(self._identity,)] = wire.run(self.schema.statements["identity"])
        if identity != self._identity:
            raise InvalidOption(
                f"this connection is not to {self.address.description}, where the jobs are kept, so a job cannot "
                f"commit with it. Pass a connection to that database, or give the app this database's URL."
            )
        self.verified.add(connection)

    def failure(self, sqlstate: str | None, message: str) -> StoreError:
        """Return the error for a failed statement, and forget what was verified."""
        self._identity = None  # so that the tables are looked for again
        self.verified.clear()
        return statement_failure(sqlstate, message, self.address.description)

    def through_sqlalchemy(self, connection: "Connection", exchange: Exchange) -> Reply:
        return PostgresTransaction(SqlAlchemy(connection), self).exchange(exchange)


class PostgresTransaction(Transaction):
    """The caller's transaction on a PostgreSQL connection."""

    def __init__(self, driver: Driver, database: DatabaseIdentity) -> None:
        self._driver = driver
        self._database = database

    def exchange(self, exchange: Exchange) -> Reply:
        return drive(self._exchange(exchange), no_store)

    async def aexchange(self, exchange: Exchange) -> Reply:
        return await adrive(self._exchange(exchange), no_store)

    def _exchange(self, exchange: Exchange) -> Procedure[Reply]:
        driver, database = self._driver, self._database
        if driver.session not in database.verified:
            verify = partial(database.verify, driver.session, (yield from self._run("identity", ()))[0][0])
            yield from wait(partial(driver.block_on, verify), partial(asyncio.to_thread, verify))
        if single := pack_single_insert(exchange):
            _, _, *job = single  # a caller's transaction has no sender
            [(now,)] = yield from self._run("insert_within", [*job, pack_notifications(exchange.wake)])
            if now is not None:
                return Reply(now)
        return unpack((yield from self._run("exchange", pack_within(exchange))), exchange).reply

    def _run(self, name: str, values: Sequence[Value]) -> Procedure[Rows]:
        driver, statement = self._driver, self._database.schema.statements[name]
        try:
            return (yield from wait(partial(driver.run, statement, values), partial(driver.arun, statement, values)))
        except driver.errors as error:
            sqlstate, message = driver.explain(error)
            if sqlstate in _FOR_THE_CALLER:
                raise
            raise self._database.failure(sqlstate, message) from None


def transaction_of(given: object, database: DatabaseIdentity) -> Transaction:
    where = database.address.description
    if kind_of(given) in ORM_KINDS:
        return OrmTransaction(given, "postgresql", where, database.through_sqlalchemy)
    if (driver := driver_of(given)) is None:
        raise InvalidOption(
            f"the jobs are kept in {where}, so `within` takes a connection to that database from psycopg, psycopg2 or "
            f"asyncpg, or a SQLAlchemy session or connection; got a {class_name(given)}."
        )
    return PostgresTransaction(driver, database)
