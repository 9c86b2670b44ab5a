"""This module keeps every app in a test run away from its real store.

Each test gets its own stores, so that its jobs disappear when it ends, as its rows do.
"""

import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, wraps
from multiprocessing.util import Finalize
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from typing import Any, Final, TypeVar, cast
from urllib.parse import quote

from duly.client.core import Core
from duly.client.store_client import StoreClient
from duly.client.transaction_emulation import PrivateStoreClient
from duly.contrib.django.store_client import ProjectStoreClient
from duly.model.clock import system_clock

L = TypeVar("L", bound=StoreClient)

_lock: Final = threading.RLock()


def _started_as_test() -> bool:
    """Returns whether this process was started to run tests. Modules may enqueue before the runner is set up."""
    if getattr(sys.modules.get("duly.contrib.pytest"), "runs_with_django", False):
        return True
    if sys.argv[1:2] != ["test"]:
        return False
    program = Path(sys.argv[0])
    return program.stem in ("manage", "django-admin") or program.parts[-2:] == ("django", "__main__.py")


_IS_TEST_RUN: Final = _started_as_test()


def is_testing() -> bool:
    """Returns whether Django's tests are running.

    Every runner calls `setup_test_environment`, which sends no signal, so this reads its private state. `mail.outbox`
    would be a more public sign, but the locmem backend also makes one outside tests.
    """
    if _IS_TEST_RUN:
        return True
    utils = sys.modules.get("django.test.utils")
    return utils is not None and hasattr(getattr(utils, "_TestState", None), "saved_data")


class _TestStoreClient(PrivateStoreClient):
    """An app's store client in a test, unless `app.testing()` installs another."""


def _get_client(core: Core) -> StoreClient:
    client: StoreClient = vars(core)["client"]
    if client.test_clock or not is_testing():
        return client
    return private_client(client, client.url, lambda url: _TestStoreClient(url, client, system_clock))


def _set_client(core: Core, client: StoreClient) -> None:
    """Installs a client. When `app.testing()` restores a `_TestStoreClient`, the real one behind it is installed."""
    vars(core)["client"] = client.real if isinstance(client, _TestStoreClient) else client


@cache
def isolate_every_app() -> None:
    """Patches `Core`, so that every `duly.App()` gets a private store in tests, even one made before Django started."""
    Core.client = property(_get_client, _set_client)  # type: ignore[assignment]
    if plugin := sys.modules.get("duly.contrib.pytest"):
        plugin.isolated_stores = isolated_stores  # type: ignore[attr-defined]
    if _IS_TEST_RUN or "django.test" in sys.modules:
        _scope_unittest_cases()


class _Scope:
    """The private stores of a test, a test class or a whole run. Each begins as a copy of the enclosing scope's."""

    def __init__(self, outer: "_Scope | None") -> None:
        self.outer = outer
        self.process = os.getpid()
        self.clients: dict[object, StoreClient] = {}
        self._files: dict[str, str] = {}
        self._removals: list[Callable[[], object]] = []

    def url_of(self, store: str) -> str:
        if store not in self._files:
            folder = mkdtemp(prefix="duly-")
            # Unlike atexit, this also runs in the processes of `test --parallel`.
            self._removals.append(Finalize(None, rmtree, (folder, True), exitpriority=0))
            original, self._files[store] = self._file_of(store), f"{folder}/jobs.db"
            if original:
                with closing(sqlite3.connect(original)) as source, closing(sqlite3.connect(self._files[store])) as copy:
                    source.backup(copy)
        return f"sqlite:///{quote(self._files[store])}?synchronous=normal"

    def close(self) -> None:
        for client in self.clients.values():
            client.close()
        for remove in self._removals:
            remove()

    def _file_of(self, store: str) -> str | None:
        return self._files.get(store) or (self.outer._file_of(store) if self.outer else None)


_scopes: Final = [_Scope(None)]


def private_client(owner: object, store: str, make: Callable[[str], L]) -> L:
    """Returns the owner's client for this test's copy of `store`. `make` creates it from the copy's URL."""
    with _lock:
        _scope_unittest_cases()  # for a test runner that could not be detected as Django started
        if _scopes[-1].process != os.getpid():  # `test --parallel` has forked
            _scopes.append(_Scope(_scopes[-1]))
        scope = _scopes[-1]
        if owner not in scope.clients:
            scope.clients[owner] = make(scope.url_of(store))
        return cast(L, scope.clients[owner])


@contextmanager
def isolated_stores() -> Iterator[None]:
    """Discards whatever is stored inside this block, when it ends."""
    for client in list(_scopes[-1].clients.values()):
        if isinstance(client, ProjectStoreClient):
            client.emulate_commits()  # the jobs of an `atomic()` in `setUpTestData` must be there to be copied
    _scopes.append(scope := _Scope(_scopes[-1]))
    try:
        yield
    finally:
        _scopes.remove(scope)
        scope.close()


@cache
def _scope_unittest_cases() -> None:
    """Wraps each test and test class in `isolated_stores`. Neither unittest nor Django has a hook for that."""
    from unittest import TestCase

    from django.test import SimpleTestCase

    run, set_up_class = TestCase.run, vars(SimpleTestCase)["setUpClass"].__func__

    @wraps(run)
    def run_in_scope(self: TestCase, *args: Any, **kwargs: Any) -> Any:
        with isolated_stores():
            return run(self, *args, **kwargs)

    @wraps(set_up_class)
    def set_up_class_in_scope(cls: type[TestCase]) -> None:
        cls.enterClassContext(isolated_stores())
        set_up_class(cls)

    TestCase.run = run_in_scope  # type: ignore[method-assign]
    SimpleTestCase.setUpClass = classmethod(set_up_class_in_scope)  # type: ignore[method-assign,assignment]
