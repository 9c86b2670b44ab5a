"""The `Plugin` base class, and how the hooks of a plugin or a function are found."""

from collections.abc import Awaitable, Callable
from typing import Any, Final, Literal

from msgspec import Struct

from duly.client import checks
from duly.client.core import Core
from duly.client.extend.middleware import Steps, checked_middleware
from duly.client.tasks.current import CurrentJob
from duly.features.plugins.new_job import NewJob
from duly.model.errors import InvalidOption

HOOKS: Final = ("start", "stop", "before_enqueue", "after_enqueue", "before_perform", "middleware", "after_perform")


class Outcome(Struct, frozen=True):
    """How a handler ended. "stopped" means that the job was cancelled, timed out or taken away meanwhile."""

    status: Literal["done", "failed", "snoozed", "vetoed", "stopped"]
    result: Any
    error: BaseException | None
    seconds: float

    @property
    def ok(self) -> bool:
        """Whether the attempt succeeded."""
        return self.status == "done"

    def __repr__(self) -> str:
        return f"<duly.Outcome {self.status}>"


class Plugin:
    """The base class of plugins. Override any method. Each but `install` and `middleware` may be an `async def`."""

    def install(self, core: Core) -> None:
        """Called once, by `app.use`, to add to the core's own hooks. It must do no I/O and start no thread."""

    def start(self) -> object:
        """Called in each process before the first enqueue, or as a worker starts."""

    def stop(self) -> object:
        """Called, if it has started, when the app closes or the process's last worker stops."""

    def before_enqueue(self, job: NewJob) -> Awaitable[bool | None] | bool | None:
        """Called before a job is stored, and may edit it. If it returns False or raises, nothing is stored."""

    def after_enqueue(self, job: NewJob) -> object:
        """Called once the call has made a new job. Its error is only logged."""

    def before_perform(self, job: CurrentJob) -> Awaitable[bool | None] | bool | None:
        """Called before the handler. If it returns False, the job is cancelled. Its error counts as the handler's."""

    def middleware(self, job: CurrentJob) -> Steps:
        """Wraps the handler, as a function given to `@app.middleware` does."""
        yield

    def after_perform(self, job: CurrentJob, outcome: Outcome) -> object:
        """Called after the handler, before its outcome is stored. Its error is only logged."""


class PluginHooks:
    """The hooks that one plugin or function really has. The others are None, and cost nothing."""

    def __init__(self, given: object, where: str) -> None:
        self.given = given
        self.name: str = getattr(given, "__name__", type(given).__name__)
        self._hooks = _hooks_of_plugin(given) if isinstance(given, Plugin) else _hook_of_function(given, where)
        self.start, self.stop, self.before_enqueue, self.after_enqueue, *performing = map(self._hooks.get, HOOKS)
        self.before_perform, self.middleware, self.after_perform = performing
        if self.middleware:
            checked_middleware(self.middleware)

    def title(self, hook: str) -> str:
        """Return the name of a hook as messages show it."""
        return f"{self.name}.{hook}" if isinstance(self.given, Plugin) else hook


def overrides(plugin: Plugin, method: str) -> bool:
    return getattr(getattr(plugin, method), "__func__", None) is not getattr(Plugin, method)


def _hooks_of_plugin(plugin: Plugin) -> dict[str, Callable[..., Any]]:
    from difflib import get_close_matches

    title = type(plugin).__name__
    for name in dir(type(plugin)):
        if name.startswith(("before", "after")) and name not in HOOKS:  # noqa: SIM102
            if close := get_close_matches(name, HOOKS, n=1, cutoff=0.85):
                raise InvalidOption(f"{title}.{name} is not a hook, and would never run. Did you mean {close[0]}?")
    hooks = {name: getattr(plugin, name) for name in HOOKS if overrides(plugin, name)}
    for name, hook in hooks.items():
        if not callable(hook):
            raise InvalidOption(f"{title}.{name} must be a method, since a hook has that name. Rename the attribute.")
    return hooks


def _hook_of_function(given: object, where: str) -> dict[str, Callable[..., Any]]:
    if isinstance(given, type) and issubclass(given, Plugin):
        raise InvalidOption(f"{where} takes a plugin, not its class. Write {given.__name__}().")
    name = getattr(given, "__name__", None)
    if not callable(given) or name not in HOOKS:
        raise InvalidOption(
            f"{where} takes a duly.Plugin, or a function that is named for its hook ({', '.join(HOOKS)}); "
            f"got {name or checks.kind_of(given)}."
        )
    return {name: given}
