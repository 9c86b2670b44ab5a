"""Chooses the store at each use, so that a test run never reaches the real one."""

import threading

from duly.client.core import Core
from duly.client.link import Link
from duly.contrib.django.config import Config
from duly.contrib.django.isolation import is_testing
from duly.contrib.django.link import ProjectLink
from duly.contrib.django.scopes import private_link
from duly.model.clock import system_clock


class _PrivateProjectLink(ProjectLink):
    """The link that the project has in a test, unless `app.testing()` gives it another."""


class ProjectCore(Core):
    _config: Config | None = None

    def follow(self, config: Config, namespace: str) -> None:
        """From now on the settings choose the link. None is made yet, since tests may have no real database."""
        self._callbacks = self.link.callbacks
        self._config = config
        self._namespace = namespace
        self._making = threading.Lock()
        self._real: ProjectLink | None = None
        self._given: ProjectLink | None = None

    @property
    def link(self) -> ProjectLink:
        if self._given:
            return self._given
        if is_testing():
            return private_link(self, "", self._make_private)
        return self._real or self._make_real()

    @link.setter
    def link(self, link: Link) -> None:
        """`app.testing()` and a supervisor's child each bring a link, and the first puts back the one that it found."""
        if self._config is None:
            self._given = link  # type: ignore[assignment]
        elif link is self._real or isinstance(link, _PrivateProjectLink):
            self._given = None
        elif isinstance(link, ProjectLink):
            self._given = link
        else:
            self._given = ProjectLink(self._config, link.url, link.namespace, link.test_clock, link.callbacks)

    def _make_real(self) -> ProjectLink:
        assert self._config is not None
        with self._making:
            self._real = self._real or ProjectLink(
                self._config, self._config.url, self._namespace, None, self._callbacks
            )
        return self._real

    def _make_private(self, url: str) -> ProjectLink:
        assert self._config is not None
        return _PrivateProjectLink(self._config, url, self._namespace, system_clock)
