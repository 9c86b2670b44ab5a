"""This module sends store requests through Django's connections, so that jobs can commit with the caller's rows."""

from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Final, TypeVar

from asgiref.sync import sync_to_async
from django.db import DatabaseError, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from duly.client.store_client import StoreCallbacks, StoreClient
from duly.contrib.django.config import Config
from duly.contrib.django.outbox.table import OutboxTable
from duly.contrib.django.transactions import AfterCommit, django_connection, is_atomic, is_open
from duly.model.clock import Clock
from duly.model.errors import InvalidOption, StoreError, StoreUnavailable
from duly.runtime.procedures import Answer, Procedure, Request, drive

T = TypeVar("T")

_OUTAGE_SECONDS: Final = 5.0


class ProjectStoreClient(StoreClient):
    """A store client that can use Django's transactions, and that never deadlocks with them on SQLite."""

    def __init__(
        self,
        config: Config,
        url: str,
        namespace: str,
        test_clock: Clock | None = None,
        callbacks: StoreCallbacks | None = None,
    ) -> None:
        super().__init__(url, namespace, test_clock, callbacks)
        self._config = config
        self._test_commits: list[AfterCommit] = []
        self._down_until, self._down_message = 0.0, ""
        self.store_alias = None if test_clock else config.home
        """The alias of the database that holds the jobs. It is None in a test, or if the store is elsewhere."""

    def run(self, procedure: Procedure[T], transaction: object = None) -> T:
        if self._test_commits:
            self.emulate_commits()
        if transaction is None:
            return drive(procedure, self.call_without_deadlock)
        if connection := django_connection(transaction):
            return drive(procedure, partial(self.call_through, connection))
        return super().run(procedure, transaction)

    def arun(self, procedure: Procedure[T], transaction: object = None) -> Awaitable[T]:
        """Runs a procedure on the async ORM's thread, the only one that can see a transaction around this call."""
        if transaction is None or django_connection(transaction):
            return sync_to_async(self.run)(procedure, transaction)
        return super().arun(procedure, transaction)

    def store_transaction(self) -> BaseDatabaseWrapper | None:
        """Returns this thread's connection to the jobs' database, if it is in a transaction."""
        return connection if self.store_alias and is_open(connection := connections[self.store_alias]) else None

    def call_through(self, connection: BaseDatabaseWrapper, request: Request) -> Answer:
        """Sends a request in the connection's transaction, or directly if it has none open."""
        if connection.alias != self.store_alias:
            return self._emulate_transaction(connection, request)
        if not is_open(connection):
            return self.batcher.call(request)
        connection.validate_no_broken_transaction()
        try:
            with connection.wrap_database_errors:  # so that a serialization failure is the ORM's own error
                return self._within(connection.connection).call(request)
        except (StoreError, DatabaseError):
            if connection.in_atomic_block:  # as after a failed query: the database may have undone the caller's rows
                connection.set_rollback(True)
            raise

    def locking_connection(self) -> BaseDatabaseWrapper | None:
        """Returns this thread's connection, if its open transaction has the only write lock of a store on SQLite."""
        return None if self.store.has_server else self.store_transaction()

    def call_without_deadlock(self, request: Request) -> Answer:
        """Sends a request, through `locking_connection` if there is one: any other would wait for ever."""
        connection = self.locking_connection()
        return self.call_through(connection, request) if connection else self._call(request)

    def call_unless_down(self, request: Request) -> Answer:
        """Sends a request for jobs that can wait in the outbox. It fails at once if the store was down a moment ago."""
        self.raise_if_down()
        try:
            return self.call_without_deadlock(request)
        except StoreUnavailable as error:
            self._down_until, self._down_message = monotonic() + _OUTAGE_SECONDS, str(error)
            raise

    def raise_if_down(self) -> None:
        """Repeats an outage's error for a few seconds, so that web requests do not each wait for the store."""
        if monotonic() < self._down_until:
            raise StoreUnavailable(self._down_message)

    def outbox_tables(self) -> list[OutboxTable]:
        """Returns the tables in which jobs of this store may wait. A test's store has none."""
        aliases = [] if self.test_clock else [alias for alias in connections if alias != self.store_alias]
        return [table for alias in aliases if (table := OutboxTable(alias, self.namespace)).is_allowed]

    def after_test_commit(self, awaited: list[BaseDatabaseWrapper], action: Callable[[], object]) -> None:
        """Runs `action` once the connections commit. Callbacks keep their order, for `captureOnCommitCallbacks`."""
        self._test_commits.append(AfterCommit(awaited, lambda _: action(), BaseDatabaseWrapper.on_commit))

    def emulate_commits(self) -> None:
        """Runs the actions of `after_test_commit` whose `atomic()` blocks have ended. A `TestCase` never commits."""
        pending, self._test_commits = self._test_commits, []
        self._test_commits[:0] = [each for each in pending if each.emulate_commits()]

    def _emulate_transaction(self, connection: BaseDatabaseWrapper, request: Request) -> Answer:
        """Holds a request until the commit. This serves `complete` in a test, whose store is not in the database."""
        if connection.alias != self._config.home:
            raise InvalidOption(
                f"the jobs are not kept in the database {connection.alias!r}, so nothing of theirs can commit with it. "
                f"Leave `url` out of OPTIONS in TASKS to keep them there."
            )
        if not is_atomic(connection):
            return self.batcher.call(request)
        self.after_test_commit([connection], partial(self.batcher.call, request))
        return Answer(self.clock(), 0, {}, [])
