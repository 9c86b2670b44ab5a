"""Plugins: a user's own code before and after each enqueue and each attempt, for a whole app or for one task.

A plugin's methods are put on the core's own extension points. The enqueue hooks wrap the planning of a job, the perform
hooks become middleware, and `start` and `stop` become a lifespan. A hook that a plugin does not override costs nothing.

Read `plugin.py` first. `enqueue_hooks.py`, `performing.py` and `lifecycle.py` run the three kinds of hook.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from duly.client import checks
from duly.client.core import Core
from duly.client.extend.middleware import Middleware
from duly.client.tasks.definition import Definition
from duly.features.plugins.enqueue_hooks import OPTION, EnqueueHookRunner
from duly.features.plugins.lifecycle import Lifecycle
from duly.features.plugins.new_job import NewJob
from duly.features.plugins.performing import Vetoed, perform
from duly.features.plugins.plugin import Outcome, Plugin, PluginHooks, overrides
from duly.model.errors import InvalidOption

__all__ = ["NewJob", "Outcome", "Plugin", "Plugins", "Vetoed"]

P = TypeVar("P", bound=Plugin | Callable[..., object])


class Plugins:
    """An app's plugins. It connects each one's hooks, for every task or for the task that lists it."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._used: list[object] = []
        self._lifecycle = Lifecycle(core)
        self._enqueue_hooks = EnqueueHookRunner(core, self._lifecycle)
        core.hooks.task_options[OPTION] = _check_plugins
        core.hooks.on_declare.append(self._declare)

    def use(self, plugin: P) -> P:
        """Add a `Plugin`, or a function that is named for its hook, to every task. The first added is the outermost."""
        plugin_hooks = PluginHooks(plugin, "app.use")
        if any(each is plugin for each in self._used):
            raise InvalidOption(
                f"this app already uses this {plugin_hooks.name}, whose hooks would run twice. Use it once."
            )
        if isinstance(plugin, Plugin):
            plugin.install(self._core)
        self._used.append(plugin)
        self._add(plugin_hooks, None, self._core.hooks.middleware)
        return plugin

    def close(self) -> None:
        self._lifecycle.stop()
        self._core.events.background_loop.close()

    def _declare(self, definition: Definition) -> None:
        for plugin_hooks in definition.options.extra.get(OPTION, ()):
            self._add(plugin_hooks, definition.name, definition.middleware)

    def _add(self, plugin: PluginHooks, task: str | None, chain: list[Middleware]) -> None:
        self._lifecycle.add(plugin)
        self._enqueue_hooks.add(plugin, task, chain)
        if plugin.before_perform or plugin.after_perform:
            chain.append(partial(perform, plugin))
        if plugin.middleware:
            chain.append(plugin.middleware)


def _check_plugins(option: str, value: object) -> tuple[PluginHooks, ...]:
    if not isinstance(value, list | tuple):
        raise InvalidOption(f"{option} must be a list, as in {option}=[Audit()]; got {checks.kind_of(value)}.")
    for each in value:
        if isinstance(each, Plugin) and overrides(each, "install"):
            raise InvalidOption(f"{type(each).__name__} installs itself in the whole app. Give it to app.use.")
    return tuple(PluginHooks(each, f"{option}=") for each in value)
