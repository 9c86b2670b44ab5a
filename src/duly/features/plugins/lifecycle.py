"""Starts plugins when they are first needed, and stops them in reverse order."""

import threading
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Final

from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.extend.lifespan import Lifespan
from duly.features.plugins.plugin import PluginHooks
from duly.runtime.threads import ForkAware

_within: Final[ContextVar[object]] = ContextVar("duly.plugins.lifecycle", default=None)


class Lifecycle(ForkAware):
    def __init__(self, core: Core) -> None:
        self._core = core
        self._plugins: list[PluginHooks] = []
        self.after_fork(in_child=True)
        self.watch_forks()

    def after_fork(self, in_child: bool) -> None:
        """A child starts each plugin for itself, and does not stop its parent's."""
        if in_child:
            self._lock = threading.Lock()
            self._started = 0

    @property
    def is_behind(self) -> bool:
        return self._started < len(self._plugins)

    def add(self, plugin: PluginHooks) -> None:
        if not (plugin.start or plugin.stop) or any(each.given is plugin.given for each in self._plugins):
            return
        if not self._plugins:
            self._core.hooks.lifespans.append(Lifespan(self._around_workers, "a plugin's start()"))
        self._plugins.append(plugin)

    def start(self) -> None:
        """An error reaches the caller, and the next call goes on from the plugin that raised it."""
        self._alone(self._start)

    def stop(self) -> None:
        self._alone(self._stop)

    def _start(self) -> None:
        while self.is_behind:
            self._call(self._plugins[self._started].start)
            self._started += 1

    def _stop(self) -> None:
        while self._started:
            self._started -= 1
            plugin = self._plugins[self._started]
            try:
                self._call(plugin.stop)
            except Exception as error:
                log.error("%s raised %s", plugin.title("stop"), locate(error))

    def _alone(self, work: Callable[[], None]) -> None:
        """A hook may itself enqueue, and so come back here: on another thread, if it is async."""
        if _within.get() is not self:
            token = _within.set(self)
            try:
                with self._lock:
                    work()
            finally:
                _within.reset(token)

    def _call(self, hook: Callable[[], object] | None) -> None:
        if hook and isinstance(result := hook(), Awaitable):
            self._core.events.background_loop.run(result)

    def _around_workers(self) -> Iterator[None]:
        self.start()
        yield
        self.stop()
