"""This module finds the connection behind a SQLAlchemy session, and leaves the rest to the store."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from duly.model.errors import InvalidOption
from duly.store.contract import Exchange, Reply, Transaction
from duly.store.transactions.libraries import CLOSED, NEEDS_ASYNC_CALL, class_name, kind_of

if TYPE_CHECKING:
    from sqlalchemy import Connection

Through: TypeAlias = Callable[["Connection", Exchange], Reply]

ORM_KINDS: Final = frozenset({"sqlalchemy", "sqlalchemy async", "sqlalchemy source"})


class OrmCaller(Transaction):
    """A base for transactions on a SQLAlchemy session or connection, sync or async.

    A session takes a new connection for each transaction, so the connection is looked up at each exchange.
    """

    def __init__(self, given: Any) -> None:
        kind = kind_of(given)
        if kind == "sqlalchemy source":
            raise InvalidOption(
                f"a {class_name(given)} has no transaction of its own. Pass the session or the connection that writes "
                f"your rows."
            )
        self._given = given
        self._is_async = kind == "sqlalchemy async"

    def exchange(self, exchange: Exchange) -> Reply:
        if self._is_async:
            raise InvalidOption(NEEDS_ASYNC_CALL)
        return self.through(_unscoped(self._given), exchange)

    async def aexchange(self, exchange: Exchange) -> Reply:
        if not self._is_async:
            return self.exchange(exchange)
        reply: Reply = await _unscoped(self._given).run_sync(self.through, exchange)
        return reply

    @abstractmethod
    def through(self, given: Any, exchange: Exchange) -> Reply:
        """Make the exchange on a sync session or connection. An async one is turned into that by `run_sync`."""


class OrmTransaction(OrmCaller):
    """The transaction of a SQLAlchemy session or connection whose database has the jobs."""

    def __init__(self, given: Any, dialect: str, where: str, through: Through) -> None:
        super().__init__(given)
        self._dialect = dialect
        self._where = where
        self._through = through

    def through(self, given: Any, exchange: Exchange) -> Reply:
        connection: Connection = connection_of(given) if hasattr(given, "get_bind") else given
        if connection.dialect.name != self._dialect:
            raise InvalidOption(
                f"this connection is to a {connection.dialect.name} database, but the jobs are kept in {self._where}. "
                f"A job can share a transaction only with rows in the same database."
            )
        if connection.closed:
            raise InvalidOption(CLOSED)
        if not connection.in_transaction():
            connection.begin()  # or the caller's commit() would find nothing to do
        return self._through(connection, exchange)


def has_begun(given: Any) -> bool:
    """Return whether a caller's session or SQLite connection is in a transaction, and so may hold the file's lock."""
    if kind_of(given) in ORM_KINDS:
        return bool(_unscoped(given).in_transaction())
    return bool(getattr(given, "in_transaction", False))


def _unscoped(given: Any) -> Any:
    """Return the session itself. A scoped session gives the one that belongs to this thread, task or request."""
    return given() if callable(given) else given


def connection_of(session: Any) -> "Connection":
    from sqlalchemy.exc import UnboundExecutionError

    try:
        connection: Connection = session.connection()
    except UnboundExecutionError:
        raise InvalidOption(
            "this session is bound to no single engine. Pass the connection to the database that has the jobs, as in "
            'session.connection(bind_arguments={"mapper": Order}).'
        ) from None
    return connection
