"""Fixtures for tests that go through the public interface."""

import pytest

import duly
from support.processes import Project


@pytest.fixture
def app(url, namespace):
    """An app on each store, with the real clock."""
    with duly.App(url, namespace=namespace) as app:
        yield app


@pytest.fixture
def jobs(app, url):
    """The app's test mode on the same store: the test moves the clock and drives the worker."""
    with app.testing(url) as jobs:
        yield jobs


@pytest.fixture
def project(tmp_path, url, namespace):
    """A folder for modules on each store, and real worker processes that run them."""
    with Project(tmp_path, url, namespace) as project:
        yield project
