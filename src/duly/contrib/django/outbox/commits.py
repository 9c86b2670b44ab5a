"""Ties new entries to the commits that they wait for."""

from collections.abc import Callable, Sequence
from functools import partial

from django.db.backends.base.base import BaseDatabaseWrapper

from duly.contrib.django.core import ProjectCore
from duly.contrib.django.outbox.sender import PendingEntry, TransactionSender
from duly.contrib.django.outbox.table import OutboxTable
from duly.contrib.django.transactions import AfterCommit


def send_after(core: ProjectCore, awaited: list[BaseDatabaseWrapper], pending: Sequence[PendingEntry]) -> None:
    """Send these once each of the connections has committed, and never if one rolls back.

    They are written to the database that commits last, as soon as all the others have committed. So a row that anyone
    else can see needs no further check.
    """
    client = core.client
    if client.test_clock:
        sender = TransactionSender(core, None)
        sender.add(pending)
        client.after_test_commit(awaited, sender.send_and_report)
    elif len(awaited) == 1:
        _sender_for(core, awaited[0]).add(pending)
    else:
        AfterCommit(awaited, partial(send_after, core, pending=pending), _first_on_commit, all_but=1)


def _sender_for(core: ProjectCore, connection: BaseDatabaseWrapper) -> TransactionSender:
    """The one of this connection's transaction. Its callbacks belong to no savepoint, as it checks its rows itself."""
    for _, callback, *_ in connection.run_on_commit:
        if type(sender := getattr(callback, "__self__", None)) is TransactionSender:
            return sender
    sender = TransactionSender(core, OutboxTable(connection.alias, core.client.namespace))
    _first_on_commit(connection, sender.send)
    connection.on_commit(sender.report)
    connection.run_on_commit[0][0].clear()
    connection.run_on_commit[-1][0].clear()
    return sender


def _first_on_commit(connection: BaseDatabaseWrapper, callback: Callable[[], None]) -> None:
    """As `on_commit`, but ahead of the project's own callbacks, since Django drops all those behind one that raises."""
    connection.on_commit(callback)
    connection.run_on_commit.insert(0, connection.run_on_commit.pop())
