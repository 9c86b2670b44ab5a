"""This module is the pytest plugin.

pytest loads it wherever duly is installed, so it imports the rest of duly only on demand.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Literal

import pytest

if TYPE_CHECKING:
    from duly.app import App
    from duly.testing import Jobs

runs_with_django = False
"""Whether pytest-django is in use. It imports the project before Django knows that this is a test run."""

isolated_stores: Callable[[], AbstractContextManager[None]] = nullcontext
"""`duly.contrib.django` replaces this with a context manager that discards the jobs stored inside it."""


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    global runs_with_django
    runs_with_django = "pytest_django.plugin" in sys.modules


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("duly_app", "The app that the duly_jobs fixture tests, such as shop.jobs:app.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "duly(url=None, now=None, raises=True): options of the duly_jobs fixture")
    if runs_with_django:
        config.pluginmanager.register(_DjangoScopes())


def _stores_for_each(scope: Literal["module", "class", "function"]) -> object:
    @pytest.fixture(scope=scope, autouse=True, name=f"_duly_{scope}_stores")
    def stores(self: object) -> Iterator[None]:
        with isolated_stores():
            yield

    return stores


class _DjangoScopes:
    """Fixtures that keep the jobs of one test, class or module from reaching the next."""

    for_module = _stores_for_each("module")
    for_class = _stores_for_each("class")
    for_function = _stores_for_each("function")


@pytest.fixture
def duly_app(request: pytest.FixtureRequest) -> "App":
    """The app that the setting `duly_app` names, or else the one in the test's module. Override this to make one."""
    from duly.app import App
    from duly.worker.launch.loading import load_app

    if target := request.config.getini("duly_app"):
        app = load_app(target)
        assert isinstance(app, App)
        return app
    apps = {value for value in vars(request.module).values() if issubclass(type(value), App)}
    if len(apps) != 1:
        pytest.fail(
            f"{request.module.__name__} has {len(apps)} duly apps, so duly_jobs cannot tell which to test. Import one "
            'there, or set duly_app = "shop.jobs:app" in your pytest settings.',
            pytrace=False,
        )
    only: App = apps.pop()
    return only


@pytest.fixture
def duly_jobs(request: pytest.FixtureRequest, duly_app: "App") -> "Iterator[Jobs]":
    """A private store and a clock that the test moves. A job's exception reaches the test."""
    options = {"raises": True}
    for marker in reversed([*request.node.iter_markers("duly")]):
        options |= marker.kwargs
    with duly_app.testing(**options) as jobs:  # type: ignore[arg-type]
        yield jobs
