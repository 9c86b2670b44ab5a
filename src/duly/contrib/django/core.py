"""This module chooses the project's store at each use, so that a test run never reaches the real one."""

import threading

from duly.client.core import Core
from duly.client.store_client import StoreClient
from duly.contrib.django.config import Config
from duly.contrib.django.store_client import ProjectStoreClient
from duly.contrib.django.testing.isolation import is_testing, private_client
from duly.model.clock import system_clock


class _TestProjectStoreClient(ProjectStoreClient):
    """The project's store client in a test, unless `app.testing()` installs another."""


class ProjectCore(Core):
    """The `Core` of the project's app. Its store client is the real one, a test's, or one that was installed."""

    _config: Config

    def use_settings(self, config: Config, namespace: str) -> None:
        """Lets the settings choose the store from now on. No client is made yet, as tests may have no real database."""
        self._callbacks = self.client.callbacks
        self._config = config
        self._namespace = namespace
        self._lock = threading.Lock()
        self._real: ProjectStoreClient | None = None
        self._override: ProjectStoreClient | None = None

    @property
    def client(self) -> ProjectStoreClient:
        if self._override:
            return self._override
        if is_testing():
            return private_client(self, "", self._make_for_test)
        return self._real or self._make_real()

    @client.setter
    def client(self, client: StoreClient) -> None:
        """`app.testing()` and a supervisor's child each install a client. The first later restores the old one."""
        if not hasattr(self, "_config"):  # `Core.__init__` is running
            self._override = client  # type: ignore[assignment]
        elif client is self._real or isinstance(client, _TestProjectStoreClient):
            self._override = None
        elif isinstance(client, ProjectStoreClient):
            self._override = client
        else:
            self._override = ProjectStoreClient(
                self._config, client.url, client.namespace, client.test_clock, client.callbacks
            )

    def _make_real(self) -> ProjectStoreClient:
        with self._lock:
            self._real = self._real or ProjectStoreClient(
                self._config, self._config.url, self._namespace, None, self._callbacks
            )
        return self._real

    def _make_for_test(self, url: str) -> ProjectStoreClient:
        return _TestProjectStoreClient(self._config, url, self._namespace, system_clock)
