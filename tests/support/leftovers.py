"""Helpers for tests of features: opening the caller's own transaction, and listing what is left in a store."""

import sqlite3
from contextlib import closing, contextmanager

from duly.model.clock import NEVER
from duly.model.reads import Messages
from duly.runtime.procedures import read
from duly.store.contract import Claim, Exchange
from support.rows import record_keys


@contextmanager
def callers_transaction(url):
    """Yield a connection in a transaction, which commits at the end of the block unless that raises."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection, connection:
            connection.execute("begin immediate")
            yield connection
    else:
        import psycopg

        with psycopg.connect(url) as connection:
            yield connection


def leftovers(app):
    """Return the records, unfinished jobs and keepers' messages in a store. No worker may be running."""
    client = app.core.client
    found = record_keys(app)
    found += [job for job in app.jobs() if job.state not in ("done", "dead", "cancelled")]
    kinds = app.core.hooks.keepers.keys() - {"forerunners"}  # its messages stay for as long as finished jobs do
    claim = Claim("nobody", kinds=list(kinds))
    with closing(client.store.connection()) as connection:
        reply = connection.exchange(Exchange(client.ids.next()[0], 1, 1, claim=claim, now=client.clock()))
    return found + ["a message"] * (reply.next_due != NEVER)


def everything_in(app):
    """Return a store's records, jobs and messages of every kind, for a test that expects all to have been pruned."""
    messages = app.core.client.run(read(Messages(100)))
    return [*record_keys(app), *app.jobs(), *((message.key, message.body) for message in messages)]
