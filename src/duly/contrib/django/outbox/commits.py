"""This module arranges for new outbox entries to be sent when the caller's transactions commit."""

from collections.abc import Callable, Sequence
from functools import partial

from django.db.backends.base.base import BaseDatabaseWrapper

from duly.contrib.django.core import ProjectCore
from duly.contrib.django.outbox.sender import PendingEntry, TransactionSender
from duly.contrib.django.outbox.table import OutboxTable
from duly.contrib.django.transactions import AfterCommit


def send_after(core: ProjectCore, awaited: list[BaseDatabaseWrapper], pending: Sequence[PendingEntry]) -> None:
    """Sends the entries once all the `awaited` connections have committed, and never if one rolls back.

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
    """Returns the sender of this connection's transaction, which the first call registers."""
    for _, callback, *_ in connection.run_on_commit:
        if type(sender := getattr(callback, "__self__", None)) is TransactionSender:
            return sender
    sender = TransactionSender(core, OutboxTable(connection.alias, core.client.namespace))
    _first_on_commit(connection, sender.send)
    connection.on_commit(sender.report)
    # Detach both callbacks from their savepoints. The sender checks for itself which rows were rolled back.
    connection.run_on_commit[0][0].clear()
    connection.run_on_commit[-1][0].clear()
    return sender


def _first_on_commit(connection: BaseDatabaseWrapper, callback: Callable[[], None]) -> None:
    """As `on_commit`, but ahead of the project's own callbacks, since Django drops all those after one that raises."""
    connection.on_commit(callback)
    connection.run_on_commit.insert(0, connection.run_on_commit.pop())
