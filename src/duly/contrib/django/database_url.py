"""This module turns an entry of `settings.DATABASES` into a store's URL."""

import os
from collections.abc import Mapping
from typing import Any, Final
from urllib.parse import quote, unquote, urlencode, urlsplit

from django.db import connections

from duly.model.errors import InvalidOption

_LOGIN: Final = {"USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}
# Django or psycopg acts on these, and libpq never sees them.
_NOT_FOR_LIBPQ: Final = {
    "assume_role", "autocommit", "connection_factory", "context", "cursor_factory", "isolation_level", "pool",
    "prepare_threshold", "row_factory", "server_side_binding",
}  # fmt: skip


def has_url(alias: str) -> bool:
    """Returns whether a database could be a store: it must be PostgreSQL, or SQLite in a file."""
    connection = connections[alias]
    if connection.vendor == "sqlite":
        name = os.fspath(connection.settings_dict["NAME"] or ":memory:")
        return ":memory:" not in name and "mode=memory" not in name
    return connection.vendor == "postgresql"


def url_of(alias: str) -> str:
    connection = connections[alias]
    if not has_url(alias):
        raise InvalidOption(
            f"duly cannot keep jobs in the database {alias!r}, which is neither PostgreSQL nor a SQLite file. Give "
            'its entry in TASKS a store, as in "OPTIONS": {"url": "redis://localhost:6379/0"}.'
        )
    return (sqlite_url if connection.vendor == "sqlite" else postgres_url)(connection.settings_dict)


def sqlite_url(database: Mapping[str, Any]) -> str:
    name = os.fspath(database["NAME"])
    path = unquote(urlsplit(name).path) if name.startswith("file:") else name
    return f"sqlite:///{quote(os.path.abspath(path))}"


def postgres_url(database: Mapping[str, Any]) -> str:
    """Returns the URL. All settings go in its query, where a socket's folder or many hosts need no special form."""
    options = database.get("OPTIONS", {})
    parameters = {name: value for name, value in options.items() if name not in _NOT_FOR_LIBPQ and value is not None}
    parameters |= {name: database[key] for key, name in _LOGIN.items() if database.get(key)}
    if role := options.get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        parameters["options"] = f"{parameters.get('options', '')} -c role={escaped}".strip()
    return f"postgresql:///{quote(database.get('NAME') or '', safe='')}?{urlencode(parameters, quote_via=quote)}"
