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

_running_hooks_of: Final[ContextVar[object]] = ContextVar("duly.plugins.lifecycle", default=None)


class Lifecycle(ForkAware):
    """Tracks which plugins have started in this process. Thread-safe."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._plugins: list[PluginHooks] = []
        self.watch_forks()

    def _reset(self) -> None:
        """A child starts each plugin for itself, and does not stop its parent's."""
        self._lock = threading.Lock()
        self._started = 0

    @property
    def needs_start(self) -> bool:
        return self._started < len(self._plugins)

    def add(self, plugin: PluginHooks) -> None:
        if not (plugin.start or plugin.stop) or any(each.given is plugin.given for each in self._plugins):
            return
        if not self._plugins:
            self._core.hooks.lifespans.append(Lifespan(self._around_workers, "a plugin's start()"))
        self._plugins.append(plugin)

    def start(self) -> None:
        """Start each plugin that has not started. An error reaches the caller, and the next call goes on from there."""
        self._locked(self._start)

    def stop(self) -> None:
        self._locked(self._stop)

    def _start(self) -> None:
        while self.needs_start:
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

    def _locked(self, work: Callable[[], None]) -> None:
        """Do `work` under the lock, unless a hook has come back here by enqueueing, perhaps on another thread."""
        if _running_hooks_of.get() is not self:
            token = _running_hooks_of.set(self)
            try:
                with self._lock:
                    work()
            finally:
                _running_hooks_of.reset(token)

    def _call(self, hook: Callable[[], object] | None) -> None:
        if hook and isinstance(result := hook(), Awaitable):
            self._core.events.background_loop.run(result)

    def _around_workers(self) -> Iterator[None]:
        self.start()
        yield
        self.stop()
