"""This package is the PostgreSQL store. An exchange is one call of a SQL function, whose source is in `routines/`.

Read `connection.py` first. It has `encoding/` pack the exchange, and sends it over a `Wire`. `transaction.py` does the
same through the caller's own connection, and `schema.py` installs the tables and routines.

The routines are stored in the database, so even a new name needs a migration. They say `holder` for a worker id,
`patience` for a lock timeout, `floor` for a claim cursor, and `announce` for sending notifications. A `bell` is a row
that says that a keeper has new messages, and a `tally` is a change to the counts that is yet to be added up.
"""

from typing import TYPE_CHECKING

from duly.store.contract import Channel, Connection, Listener, Store, Transaction
from duly.store.credentials import Credentials
from duly.store.postgres.address import Address, parse_url
from duly.store.postgres.connection import PostgresConnection
from duly.store.postgres.listener import PostgresListener
from duly.store.postgres.schema import Schema
from duly.store.postgres.transaction import DatabaseIdentity, transaction_of

if TYPE_CHECKING:
    from duly.store.admin import StoreAdmin


class PostgresStore(Store):
    """One namespace, which is a schema in a PostgreSQL database."""

    works_in_parallel = True

    def __init__(self, address: Address, namespace: str) -> None:
        self.description = address.description
        self._address = address
        self._schema = Schema(namespace)
        self._database = DatabaseIdentity(address, self._schema)

    def connection(self) -> Connection:
        return PostgresConnection(self._address, self._schema)

    def listener(self, channel: Channel, waiter: str = "") -> Listener:
        return PostgresListener(self._address, self._schema, channel, waiter)

    def admin(self) -> "StoreAdmin":
        from duly.store.postgres.admin import PostgresAdmin

        return PostgresAdmin(self._address, self._schema)

    def within(self, transaction: object) -> Transaction:
        return transaction_of(transaction, self._database)


def from_url(url: str, namespace: str, credentials: Credentials | None = None) -> Store:
    return PostgresStore(parse_url(url, credentials), namespace)
