"""This module reads duly's part of `settings.TASKS`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from inspect import signature
from typing import Any, Final

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.module_loading import import_string

from duly.app import App
from duly.client import checks
from duly.contrib.django.database_url import has_url, url_of
from duly.store.urls import open_store

_APP_OPTIONS: Final = signature(App).parameters.keys() - {"url"}
_ALL_OPTIONS: Final = {"url", "database", "task_defaults", *_APP_OPTIONS}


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
        return self.options.get("url") or url_of(self.options.get("database") or DEFAULT_DB_ALIAS)

    @cached_property
    def home(self) -> str | None:
        """The alias of the project's database that holds the jobs, or None if the store is elsewhere."""
        alias: str | None = self.options.get("database")
        if alias or not self.options.get("url"):
            return alias or DEFAULT_DB_ALIAS
        store = _describe_store(self.url)
        # A description begins with "sqlite" or "postgresql", as the names of these vendors do.
        same_vendor = [each for each in connections if connections[each].vendor.startswith(store[:6]) and has_url(each)]
        return next((each for each in same_vendor if _describe_store(url_of(each)) == store), None)


def read_config() -> Config:
    entries: Mapping[str, Any] = settings.TASKS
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
    return not path.startswith("django.") and getattr(import_string(path), "stores_in_duly", False)


def _describe_store(url: str) -> str:
    return open_store(url, "duly").description
