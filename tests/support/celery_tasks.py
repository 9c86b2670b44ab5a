"""Declares small Celery tasks in one line."""


def task(celery, name, function, **options):
    """Make a Celery task of a lambda, which Celery takes only if it has a name."""
    function.__name__ = name
    return celery.task(name=name, **options)(function)
