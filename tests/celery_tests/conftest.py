"""Celery apps on duly: `celery` and `jobs` in this process, and `shop` for real workers."""

from textwrap import dedent

import pytest
from celery import _state

from duly.contrib.celery import Celery


@pytest.fixture(autouse=True)
def celerys_globals(monkeypatch):
    """Keep each test's tasks and current app from the next. Celery gives every task to every later app."""
    monkeypatch.setattr(_state, "_on_app_finalizers", set(_state._on_app_finalizers))
    monkeypatch.setattr(_state, "default_app", None)
    monkeypatch.setattr(_state._tls, "current_app", None)


@pytest.fixture
def celery(url, namespace):
    with Celery("shop", broker=url, duly={"namespace": namespace}) as celery:
        celery.set_default()
        yield celery


@pytest.fixture
def jobs(celery, url):
    with celery.duly.testing(url) as jobs:
        yield jobs


@pytest.fixture
def shop(project):
    """A function that writes and imports the module `shop`, whose `app` is a Celery app with these settings."""

    def write(source, **settings):
        settings["duly"] = {"namespace": project.namespace, "lease": 1}
        header = "from celery import chain, chord, group, signals\nfrom duly.contrib.celery import Celery\n"
        header += "from support.celery_tasks import task\n"
        return project.module(f"{header}app = Celery('shop', broker={project.url!r}, **{settings!r})\n{dedent(source)}")

    return write
