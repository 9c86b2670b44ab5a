"""This module tells which library a caller's connection comes from, without importing any of them."""

from functools import lru_cache
from typing import Final, Literal, TypeAlias

Kind: TypeAlias = Literal[
    "sqlite3", "aiosqlite", "psycopg", "psycopg async", "psycopg transaction", "psycopg2", "asyncpg",
    "sqlalchemy", "sqlalchemy async", "sqlalchemy source",
]  # fmt: skip

# Keyed by the top-level package and the name of a class, or of any of its bases.
_KINDS: Final[dict[tuple[str, str], Kind]] = {
    ("sqlite3", "Connection"): "sqlite3",
    ("aiosqlite", "Connection"): "aiosqlite",
    ("psycopg", "Connection"): "psycopg",
    ("psycopg", "AsyncConnection"): "psycopg async",
    ("psycopg", "BaseTransaction"): "psycopg transaction",
    ("psycopg2", "connection"): "psycopg2",
    ("asyncpg", "Connection"): "asyncpg",
    ("asyncpg", "PoolConnectionProxy"): "asyncpg",
    ("sqlalchemy", "Connection"): "sqlalchemy",
    ("sqlalchemy", "Session"): "sqlalchemy",
    ("sqlalchemy", "scoped_session"): "sqlalchemy",
    ("sqlalchemy", "AsyncConnection"): "sqlalchemy async",
    ("sqlalchemy", "AsyncSession"): "sqlalchemy async",
    ("sqlalchemy", "async_scoped_session"): "sqlalchemy async",
    ("sqlalchemy", "Engine"): "sqlalchemy source",
    ("sqlalchemy", "AsyncEngine"): "sqlalchemy source",
    ("sqlalchemy", "sessionmaker"): "sqlalchemy source",
    ("sqlalchemy", "async_sessionmaker"): "sqlalchemy source",
}

NEEDS_ASYNC_CALL: Final = "this is an async connection, so use the async form of the call, such as `await aenqueue()`."
CLOSED: Final = "this connection is closed. Pass an open one."


def kind_of(given: object) -> Kind | None:
    """Return the kind of a connection or session, or None if duly does not know its library."""
    return _kind_of_class(type(given))  # type: ignore[arg-type]


def class_name(given: object) -> str:
    return f"{type(given).__module__}.{type(given).__qualname__}"


@lru_cache(256)
def _kind_of_class(cls: type) -> Kind | None:
    names = ((base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__)
    return next((_KINDS[name] for name in names if name in _KINDS), None)
