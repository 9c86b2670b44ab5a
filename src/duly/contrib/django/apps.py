"""This module sets duly up as Django starts, and has the system check of its settings."""

from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules

from duly.contrib.django.project_app import project_app
from duly.contrib.django.testing.isolation import is_testing, isolate_every_app
from duly.model.errors import InvalidOption


class DulyConfig(AppConfig):
    """The Django app. It adds the system check, migrates the store with the database, and imports `tasks` modules."""

    name = "duly.contrib.django"
    label = "duly"
    verbose_name = "duly"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        isolate_every_app()  # before any app's models are imported, or its ready() is run

    def ready(self) -> None:
        checks.register(_check_store)
        post_migrate.connect(_create_tables, sender=self)
        autodiscover_modules("tasks")


def _create_tables(using: str, verbosity: int = 1, **details: Any) -> None:
    """Migrates the store if it is in this database. Any other migrates on first use, so `migrate` does not need it."""
    app = project_app()
    if is_testing() or using != app.config.home:
        return
    before, after = app.checkup.migrate()
    if before != after and verbosity and (stdout := details.get("stdout")):
        stdout.write(f"duly's store at {app.core.client.store.description} is now in format {after}.")


def _check_store(**_: object) -> list[checks.CheckMessage]:
    try:
        app = project_app()
        alias = app.config.home
        app.core.client  # noqa: B018 - creating it checks the URL
    except (ImproperlyConfigured, InvalidOption) as error:
        return [checks.Error(str(error), id="duly.E001")]
    if alias is None or is_testing() or connections[alias].vendor != "sqlite":
        return []
    mode = connections[alias].settings_dict["OPTIONS"].get("transaction_mode")
    if str(mode).upper() in ("IMMEDIATE", "EXCLUSIVE"):
        return []
    return [
        checks.Error(
            f"duly keeps its jobs in the SQLite database {alias!r}, whose transactions are deferred. One that "
            'reads and then writes would fail with "database is locked" whenever a worker commits in between.',
            f'Set "OPTIONS": {{"transaction_mode": "IMMEDIATE", "timeout": 20}} in DATABASES[{alias!r}].',
            id="duly.E002",
        )
    ]
