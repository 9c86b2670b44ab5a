"""This module checks the installed versions of Django and of `django-tasks`, the backport of `django.tasks`."""

import re
from functools import cache
from importlib import import_module
from importlib.util import find_spec

from duly.model.errors import InvalidOption


def require_django() -> None:
    """Raises unless a supported Django is installed."""
    if found := _shortfall("django", (5, 2)):
        raise InvalidOption(
            f"duly.contrib.django needs Django 5.2 or later, but {found}. Install duly[django]: in a clone of duly, "
            'that is pip install ".[django]".'
        )


@cache
def why_no_django_tasks() -> str | None:
    """Returns why tasks of `django.tasks` cannot be used, or None if they can. `@app.task` works either way."""
    # Before 0.12, the backport had other statuses and fields than Django's.
    if _shortfall("django", (6, 0)) and (found := _shortfall("django_tasks", (0, 12))):
        return f'Django 5.2 needs django-tasks 0.12 or later for it, but {found}. Run pip install "django-tasks>=0.12".'
    return None


def _shortfall(package: str, oldest: tuple[int, int]) -> str | None:
    """Says what is installed, if that is not `oldest` or later."""
    version = find_spec(package) and getattr(import_module(package), "__version__", None)
    if not version:
        return "it is not installed"
    return f"{version} is installed" if tuple(map(int, re.findall(r"\d+", version))) < oldest else None
