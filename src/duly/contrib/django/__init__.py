"""This package integrates duly with Django: a backend for `django.tasks`, the project's `app`, and the dashboard.

Read `project_app.py` first: it wires the other modules to the app. `atomic.py` makes jobs commit with `atomic()`.
"""

import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

from duly.model.errors import InvalidOption

if not (find_spec("django") and find_spec("django.tasks")):
    raise InvalidOption(
        "duly.contrib.django needs Django 6, on Python 3.12 or later. Install duly[django]: in a clone of duly, that "
        f'is pip install ".[django]". This is Python {sys.version_info.major}.{sys.version_info.minor}.'
    )

from duly.contrib.django.backend import Backend
from duly.contrib.django.django_tasks.registry import options
from duly.contrib.django.project_app import ProjectApp, project_app
from duly.contrib.django.views import dashboard

__all__ = ["Backend", "app", "dashboard", "options"]

app: ProjectApp
"""The project's one `duly.App`, made from `settings.TASKS` when it is first imported."""

if not TYPE_CHECKING:

    def __getattr__(name):
        if name != "app":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return project_app()
