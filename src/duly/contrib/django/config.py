"""This module reads duly's part of `settings.TASKS`, and turns an entry of `settings.DATABASES` into a store's URL."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from inspect import signature
from typing import Any, Final
from urllib.parse import quote, unquote, urlencode, urlsplit

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.module_loading import import_string

from duly.app import App
from duly.client import checks
from duly.model.errors import InvalidOption
from duly.store.urls import open_store

_APP_OPTIONS: Final = signature(App).parameters.keys() - {"url"}
_ALL_OPTIONS: Final = {"url", "database", "task_defaults", *_APP_OPTIONS}
_LOGIN: Final = {"USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}
# Django or psycopg acts on these, and libpq never sees them.
_NOT_FOR_LIBPQ: Final = {
    "assume_role", "autocommit", "connection_factory", "context", "cursor_factory", "isolation_level", "pool",
    "prepare_threshold", "row_factory", "server_side_binding",
}  # fmt: skip


@dataclass(frozen=True)
class Config:
    """duly's settings in a Django project. `options` is the `OPTIONS` of its entry in `TASKS`."""

    options: Mapping[str, Any] = field(repr=False)
    backends: list[str]
    """The aliases in `TASKS` that use duly's backend."""

    @property
    def app_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name in _APP_OPTIONS}

    @property
    def task_defaults(self) -> Mapping[str, Any]:
        """The default options of tasks. Retries are off: a task written for `django.tasks` may not expect any."""
        return {"retry": 0, **self.options.get("task_defaults", {})}

    @cached_property
    def url(self) -> str:
        return self.options.get("url") or _url_of(self.options.get("database") or DEFAULT_DB_ALIAS)

    @cached_property
    def home(self) -> str | None:
        """The alias of the project's database that holds the jobs, or None if the store is elsewhere."""
        alias: str | None = self.options.get("database")
        if alias or not self.options.get("url"):
            return alias or DEFAULT_DB_ALIAS
        store = open_store(self.url, "duly").description
        # A description begins with "sqlite" or "postgresql", as the names of these vendors do.
        candidates = [each for each in connections if connections[each].vendor.startswith(store[:6]) and _has_url(each)]
        return next((each for each in candidates if open_store(_url_of(each), "duly").description == store), None)


def read_config() -> Config:
    entries: Mapping[str, Any] = getattr(settings, "TASKS", {})  # Django 5.2 has no default
    backends = [alias for alias, entry in entries.items() if _is_duly_backend(entry["BACKEND"])]
    options, *others = [given for alias in backends if (given := entries[alias].get("OPTIONS"))] or [{}]
    if any(each != options for each in others):
        raise ImproperlyConfigured(
            "a project has one duly store, but two entries of TASKS give it different OPTIONS. Keep those of one."
        )
    if unknown := options.keys() - _ALL_OPTIONS:
        raise ImproperlyConfigured(str(checks.unknown_option(unknown.pop(), "OPTIONS in TASKS", _ALL_OPTIONS)))
    if (alias := options.get("database")) and alias not in connections:
        raise ImproperlyConfigured(f"OPTIONS in TASKS names the database {alias!r}, which is not in DATABASES.")
    return Config(options, backends)


def _is_duly_backend(path: str) -> bool:
    if path == "duly.contrib.django.Backend":  # its entry has duly's options even where there is no `django.tasks`
        return True
    return not path.startswith(("django.", "django_tasks.")) and getattr(import_string(path), "stores_in_duly", False)


def _has_url(alias: str) -> bool:
    """Returns whether a database could be a store: it must be PostgreSQL, or SQLite in a file."""
    connection = connections[alias]
    if connection.vendor == "sqlite":
        name = os.fspath(connection.settings_dict["NAME"] or ":memory:")
        return ":memory:" not in name and "mode=memory" not in name
    return connection.vendor == "postgresql"


def _url_of(alias: str) -> str:
    connection = connections[alias]
    if not _has_url(alias):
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
