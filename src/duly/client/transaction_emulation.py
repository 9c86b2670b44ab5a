"""Lets `within` and `complete` follow a SQLAlchemy session in a test, although the test's store is a separate file."""

import sqlite3
from contextlib import closing
from typing import Any

from duly.client.store_client import StoreClient
from duly.model.clock import Clock
from duly.model.errors import InvalidOption
from duly.model.writes import Insert
from duly.store.contract import Exchange, Reply, Transaction
from duly.store.transactions.libraries import kind_of
from duly.store.transactions.orm import ORM_KINDS, OrmCaller, connection_of

_NEEDS_THE_DATABASE = (
    "this test keeps its jobs in a private store, which can follow a SQLAlchemy session but not a bare connection. "
    "Keep them in the test's database instead: app.testing(url), or @pytest.mark.duly(url=url) with duly_jobs, where "
    "url is like sqlite:///test.db or postgresql://localhost/test."
)


class PrivateStoreClient(StoreClient):
    """A client for a test's private SQLite file, which stands in for the store of `real`."""

    def __init__(self, url: str, real: StoreClient, test_clock: Clock) -> None:
        super().__init__(url, real.namespace, test_clock)
        self.real = real

    def transaction_of(self, given: object) -> Transaction:
        is_orm = kind_of(given) in ORM_KINDS
        if is_orm or kind_of(given) is None:
            self.real.transaction_of(given)  # raises for what the real store would refuse
        if not is_orm:
            raise InvalidOption(_NEEDS_THE_DATABASE)
        return _EmulatedTransaction(given, self)


class _EmulatedTransaction(OrmCaller):
    """A transaction of the private store that commits or rolls back when a SQLAlchemy session does."""

    def __init__(self, given: object, client: StoreClient) -> None:
        super().__init__(given)
        self._client = client

    def through(self, given: Any, exchange: Exchange) -> Reply:
        if not hasattr(given, "get_bind"):
            raise InvalidOption(_NEEDS_THE_DATABASE)
        connection_of(given)  # begins its transaction
        if self._client not in given.info:
            given.info[self._client] = _PendingExchanges(given, self._client)
        uncommitted: _PendingExchanges = given.info[self._client]
        return uncommitted.add(exchange)


class _PendingExchanges:
    """The exchanges that one session has made and not yet committed.

    Each is tried out and rolled back, so that no lock is held between calls. When the session commits, they are all
    applied.
    """

    def __init__(self, session: Any, client: StoreClient) -> None:
        from sqlalchemy import event

        self._store = client.store
        self._exchanges: list[tuple[Any, Exchange]] = []  # each with the transaction or savepoint that it depends on
        event.listen(session, "after_commit", self._committed)
        event.listen(session, "after_transaction_end", self._ended)
        self._session = session

    def add(self, exchange: Exchange) -> Reply:
        is_plain = not exchange.reads and all(type(change) is Insert for change in exchange.changes)
        earlier = [] if is_plain else [each for _, each in self._exchanges]
        reply = self._apply([*earlier, exchange], commit=False)
        if exchange.changes:
            self._exchanges.append((_innermost(self._session), exchange))
        return reply

    def _committed(self, session: Any) -> None:
        if (ended := _innermost(session)).nested:
            self._exchanges = [(ended.parent if owner is ended else owner, each) for owner, each in self._exchanges]
        elif self._exchanges:
            self._apply([each for _, each in self._exchanges], commit=True)
            self._exchanges = []

    def _ended(self, session: Any, ended: Any) -> None:
        self._exchanges = [(owner, each) for owner, each in self._exchanges if owner is not ended]

    def _apply(self, exchanges: list[Exchange], commit: bool) -> Reply:
        with closing(sqlite3.connect(self._store.description.removeprefix("sqlite:///"))) as connection:
            transaction = self._store.within(connection)
            replies = [transaction.exchange(each) for each in exchanges]
            if commit:
                connection.commit()
        return replies[-1]


def _innermost(session: Any) -> Any:
    return session.get_nested_transaction() or session.get_transaction()
