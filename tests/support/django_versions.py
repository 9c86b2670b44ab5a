"""Adapts code that was written for Django 6 to the installed Django, as the manual tells a reader to."""

import django


def for_installed_django(source):
    return source if django.VERSION >= (6,) else source.replace("django.tasks", "django_tasks")
