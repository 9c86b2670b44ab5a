"""This module detects a test run, and keeps every app in it away from its real store."""

import sys
from functools import cache
from pathlib import Path
from typing import Final

from duly.client.core import Core
from duly.client.store_client import StoreClient
from duly.client.transaction_emulation import PrivateStoreClient
from duly.contrib.django.testing.scopes import isolated_stores, private_client, scope_unittest_cases
from duly.model.clock import system_clock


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
        scope_unittest_cases()
