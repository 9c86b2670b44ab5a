"""Helpers for the tests of the PostgreSQL store."""

import secrets
from contextlib import ExitStack, closing

import psycopg

from duly.store.urls import open_store
from support.sender import Sender

# In PostgreSQL's protocol, the messages that follow a statement's arguments, and the one that ends a request.
DESCRIBE, SYNC = b"D\0\0\0\6P\0", b"S\0\0\0\4"


class Database(ExitStack):
    """A context manager for one namespace on a server. It closes all that is opened through it."""

    def __init__(self, server, namespace):
        super().__init__()
        self.server = server
        self.url = server.url
        self.namespace = namespace
        self.schema = f"duly_{namespace}"

    def store(self, url=None):
        return open_store(url or self.url, self.namespace)

    def sender(self, url=None):
        return self.enter_context(closing(Sender(self.store(url))))

    def connect(self, url=None, **options):
        """A connection such as the application's own."""
        return self.enter_context(closing(psycopg.connect(url or self.url, **options)))

    def sql(self, statement, url=None):
        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def create(self, options="", **settings):
        """The URL of a new database on the same server, with these defaults for its sessions."""
        name = f"db_{secrets.token_hex(6)}"
        self.sql(f"create database {name} {options}")
        for setting, value in settings.items():
            self.sql(f"alter database {name} set {setting} = '{value}'")
        return f"{self.server.url.rpartition('/')[0]}/{name}"

    def wait_events(self):
        """What the sessions that are blocked on a lock are waiting for."""
        return self.sql("select wait_event from pg_stat_activity where wait_event_type = 'Lock'")
