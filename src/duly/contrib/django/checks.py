"""This module has the Django system check of duly's settings."""

from django.core.checks import CheckMessage, Error
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from duly.contrib.django.project_app import project_app
from duly.contrib.django.testing.isolation import is_testing
from duly.model.errors import InvalidOption


def check_store(**_: object) -> list[CheckMessage]:
    try:
        app = project_app()
        alias = app.config.home
        app.core.client  # noqa: B018 - creating it checks the URL
    except (ImproperlyConfigured, InvalidOption) as error:
        return [Error(str(error), id="duly.E001")]
    if alias is None or is_testing() or connections[alias].vendor != "sqlite":
        return []
    mode = connections[alias].settings_dict["OPTIONS"].get("transaction_mode")
    if str(mode).upper() in ("IMMEDIATE", "EXCLUSIVE"):
        return []
    return [
        Error(
            f"duly keeps its jobs in the SQLite database {alias!r}, whose transactions are deferred. One that "
            'reads and then writes would fail with "database is locked" whenever a worker commits in between.',
            f'Set "OPTIONS": {{"transaction_mode": "IMMEDIATE", "timeout": 20}} in DATABASES[{alias!r}].',
            id="duly.E002",
        )
    ]
