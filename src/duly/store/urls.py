"""This module turns a URL into a store."""

import re
from collections.abc import Callable
from importlib import import_module
from inspect import iscoroutinefunction
from typing import Final

from duly.model.errors import InvalidOption
from duly.store.contract import Store
from duly.store.credentials import Credentials

# The package for each scheme, keyed by the part of the scheme before any + or -.
_PACKAGES: Final = {
    **dict.fromkeys(("sqlite", "sqlite3"), "sqlite"),
    **dict.fromkeys(("redis", "rediss", "valkey", "valkeys", "unix", "sentinel"), "redis"),
    **dict.fromkeys(("rediscache", "rediscluster", "redisscluster"), "redis"),
    **dict.fromkeys(("postgres", "postgresql", "pgsql", "psql", "jdbc:postgresql"), "postgres"),
    **dict.fromkeys(("postgis", "timescale", "timescaledb", "timescalegis"), "postgres"),
}
_URL: Final = re.compile(r"((?:jdbc:)?[a-z][a-z0-9+_-]*)://(.*)", re.IGNORECASE | re.DOTALL)
_LIBPQ_SETTINGS: Final = re.compile(r"(?:.*\s)?(?:host|hostaddr|dbname|service|user)\s*=.*", re.DOTALL)
_DRIVERS: Final = {"hiredis", "psycopg"}
_EXAMPLES: Final = "sqlite:///jobs.db, redis://localhost:6379/0 or postgresql://localhost/shop"


def is_url(text: str) -> bool:
    """Return whether the text has the form of a store's address: a URL, or libpq's `host=... dbname=...`."""
    return bool(_URL.fullmatch(text := _unquoted(text)) or _LIBPQ_SETTINGS.fullmatch(text))


def open_store(url: str, namespace: str, credentials: Credentials | None = None) -> Store:
    """Check the arguments, and have `from_url` in the right store's package make the store. This does no I/O."""
    if not isinstance(namespace, str) or not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", namespace):
        raise InvalidOption(
            f"namespace must be a lower-case letter and then up to 39 more letters, digits or underscores, such as "
            f'"shop_jobs"; got {namespace!r}.'
        )
    if not isinstance(url, str):
        raise InvalidOption(f"the store's URL must be a string, such as {_EXAMPLES}; got a {type(url).__name__}.")
    if credentials is not None and (not callable(credentials) or iscoroutinefunction(credentials)):
        raise InvalidOption(
            "credentials must be a plain function, not an async one, that returns a password, or a user name and a "
            f"password; got a {type(credentials).__name__}."
        )
    # No message shows more than the scheme of a URL, because the password of a malformed one could be anywhere.
    if found := _URL.fullmatch(url := _unquoted(url)):
        scheme = found[1].lower()
        url = f"{scheme}://{found[2]}"
    elif _LIBPQ_SETTINGS.fullmatch(url):
        scheme = "postgresql"
    else:
        raise InvalidOption(f"the store's URL does not start with a scheme. Write it like {_EXAMPLES}.")
    package = _PACKAGES.get(re.split("[+-]", scheme)[0])
    if package is None:
        raise InvalidOption(f"duly has no store for {scheme}:// URLs. Write one like {_EXAMPLES}.")
    try:
        from_url: Callable[..., Store] = import_module(f"duly.store.{package}").from_url
    except ModuleNotFoundError as error:
        if error.name not in _DRIVERS:
            raise
        raise InvalidOption(
            f"{scheme}:// URLs need duly's `{package}` extra. Install duly[{package}]: "
            f'in a clone of duly, that is pip install ".[{package}]".'
        ) from None
    return from_url(url, namespace) if package == "sqlite" else from_url(url, namespace, credentials)


def _unquoted(url: str) -> str:
    """Strip spaces and quotes, which survive in values that come from an environment file."""
    url = url.strip()
    return url[1:].removesuffix(url[0]) if url.startswith(("'", '"')) else url
