"""This package integrates duly with Django: a backend for `django.tasks`, the project's `app`, and the dashboard.

Read `project_app.py` first: it wires the other modules to the app. `atomic.py` makes jobs commit with `atomic()`.
"""

from typing import TYPE_CHECKING

from duly.contrib.django.requirements import require_django, why_no_django_tasks
from duly.model.errors import InvalidOption

require_django()

from duly.contrib.django.project_app import ProjectApp, project_app  # noqa: E402
from duly.contrib.django.views import dashboard  # noqa: E402

if not why_no_django_tasks():
    from duly.contrib.django.backend import Backend
    from duly.contrib.django.django_tasks.registry import options

__all__ = ["Backend", "app", "dashboard", "options"]

app: ProjectApp
"""The project's one `duly.App`, made from `settings.TASKS` when it is first imported."""

if not TYPE_CHECKING:

    def __getattr__(name):
        if name == "app":
            return project_app()
        if name in __all__:
            raise InvalidOption(f"{__name__}.{name} is part of the backend for django.tasks. {why_no_django_tasks()}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
