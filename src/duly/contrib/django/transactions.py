"""This module tells which of Django's connections are in a transaction, and runs work after they commit."""

from collections.abc import Callable
from typing import Any, TypeAlias

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

OnCommit: TypeAlias = Callable[[BaseDatabaseWrapper, Callable[[], None]], None]


def django_connection(given: Any) -> BaseDatabaseWrapper | None:
    """Returns `given` as a Django connection, or None if it is not one. A proxy gives this thread's connection."""
    if type(given) is ConnectionProxy:
        given = given._connections[given._alias]
    return given if isinstance(given, BaseDatabaseWrapper) else None


def is_open(connection: BaseDatabaseWrapper) -> bool:
    """Returns whether the connection is in a transaction: an `atomic()` block, or a manual one with autocommit off."""
    return connection.in_atomic_block or (connection.connection is not None and not connection.autocommit)


def is_atomic(connection: BaseDatabaseWrapper) -> bool:
    """Returns whether the connection is in an `atomic()` block. Those of `TestCase` do not count: they never commit."""
    return any(not block._from_testcase for block in connection.atomic_blocks)  # type: ignore[attr-defined]


def atomic_connections() -> list[BaseDatabaseWrapper]:
    return [each for each in connections.all(initialized_only=True) if each.in_atomic_block and is_atomic(each)]


class AfterCommit:
    """An action that runs once, when all these connections have committed, and never if one rolls back.

    With `all_but`, it runs when that many are still open, and it is given those.
    """

    def __init__(
        self,
        awaited: list[BaseDatabaseWrapper],
        action: Callable[[list[BaseDatabaseWrapper]], object],
        on_commit: OnCommit,
        all_but: int = 0,
    ) -> None:
        self._action = action
        self._all_but = all_but
        self._awaited = {connection: self._callback_for(connection) for connection in awaited}
        for connection, callback in self._awaited.items():
            on_commit(connection, callback)

    def emulate_commits(self) -> bool:
        """Treats the end of the outermost `atomic()` as the commit, in a `TestCase`. Returns whether it still waits."""
        if self._was_rolled_back():
            return False
        for connection, callback in list(self._awaited.items()):
            if not is_atomic(connection):
                callback()
        return bool(self._awaited)

    def _was_rolled_back(self) -> bool:
        """Detects a rollback by the missing callback, which Django drops with its transaction or savepoint."""
        awaited = self._awaited.items()
        return not all(any(entry[1] is callback for entry in each.run_on_commit) for each, callback in awaited)

    def _callback_for(self, connection: BaseDatabaseWrapper) -> Callable[[], None]:
        def committed() -> None:
            is_time = self._awaited.pop(connection, None) and len(self._awaited) == self._all_but
            if is_time and not self._was_rolled_back():
                self._action(list(self._awaited))

        return committed
