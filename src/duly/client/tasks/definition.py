"""A definition holds a task's function and its checked options."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Final, Literal, TypeAlias, TypedDict

from duly.client import checks
from duly.client.checks import Duration
from duly.client.options import OptionCheck, Options, check_priority
from duly.client.retry import Retry
from duly.client.tasks.callables import checked_handler
from duly.client.tasks.naming import default_name
from duly.client.tasks.signature import Signature
from duly.model.clock import NEVER, When, after
from duly.model.errors import InvalidOption

Migration: TypeAlias = Callable[[dict[str, Any]], Mapping[str, Any]]
"""Takes the stored arguments of one version, and returns those of the next."""


class CoreTaskOptions(TypedDict, total=False):
    """The options of `@app.task` that belong to no feature."""

    name: str
    queue: str
    priority: int
    order: Literal["fifo", "lifo"]
    retry: int | Retry
    timeout: Duration | None
    keep: Duration | None
    on_crash: Literal["retry", "dead"]
    version: int
    min_version: int
    remote: bool


_CORE: Final = CoreTaskOptions.__optional_keys__


class Definition:
    """A task as it was declared. Producers, workers and features all read it; users hold a `Task`.

    `given` has the options as the user wrote them, `extras` the checks of those that features own, and `keep` the app's
    default.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        given: Mapping[str, Any],
        extras: Mapping[str, OptionCheck],
        keep: float | None,
    ) -> None:
        check_task_options(given, extras)
        self.is_static = isinstance(function, staticmethod)
        self.function = function = checked_handler(function)
        self.is_async = inspect.iscoroutinefunction(function)
        self.name = checks.name("name", given["name"] if "name" in given else default_name(function))
        self.version = checks.integer("version", given.get("version", 1), 1)
        self.min_version = checks.integer("min_version", given.get("min_version", 1), 1, self.version)
        self.aliases: tuple[str, ...] = ()
        """Other names under which the app knows this task. A hook may set them as it is declared."""
        self.migrations: dict[int, Migration] = {}
        """The migration steps, each by the version that it starts from."""
        self.fused_migrations: dict[int, Migration] = {}
        """The same, for a batch task's jobs once they are fused."""
        self.earlier_arguments: dict[tuple[int, bool], Any] = {}
        """The declared type of a version's arguments, by that version and whether they are a fused job's."""
        retry = given.get("retry", 3)
        self.retry = retry if isinstance(retry, Retry) else Retry(checks.integer("retry", retry, 0))
        self.timeout = checks.duration_or_none("timeout", given.get("timeout"), zero=False) or 0.0
        self.retention = retention(checks.duration_or_none("keep", given.get("keep", keep)))
        self.fragile = checks.choice("on_crash", given.get("on_crash", "retry"), ("retry", "dead")) == "dead"
        self.remote = checks.choice("remote", given.get("remote", False), (False, True))
        """True if HTTP workers run the task's jobs. The function then only gives the signature."""
        self.needs_slot = True
        """False if a hook sends each of its jobs elsewhere as it starts, so that no handler runs."""
        self.reports_errors = False
        """True if the handler logs what it raises, and tells any error tracker, so that duly must not."""
        self.options = Options().changed(
            queue=checks.name("queue", given.get("queue", "default")),
            priority=check_priority("priority", given.get("priority", 0)),
            lifo=checks.choice("order", given.get("order", "fifo"), ("fifo", "lifo")) == "lifo",
            version=self.version,
            extra={
                option: extras[option](option, value)
                for option, value in given.items()
                if option not in _CORE and value is not None and value is not False
            },
        )
        self.middleware: list[Callable[[Any], Any]] = []  # `Middleware`, whose module imports this one
        self.upgrade: Callable[[bytes, int], bytes] | None = None
        """Takes a stored body and its version, and returns the body to decode in its place."""

    @cached_property
    def signature(self) -> Signature:
        """The function's signature. It is read at first use, since annotations may name later definitions."""
        return Signature(self.function, self.name)

    def current_body(self, body: bytes, version: int) -> bytes:
        """Return stored arguments of any version in this version's form. It may run migration steps."""
        return self.upgrade(body, version) if self.upgrade and version != self.version else body

    def check_job_options(self, options: Options) -> None:
        """Raise for an option of one job that would have no effect on this task."""
        if options.retry is not None and not self.needs_slot:
            raise InvalidOption(f"{self.name} is a workflow, which has no retry: give that to the calls of its steps.")

    def add_migration(self, version: int, step: Migration, fused: bool, arguments: type | None = None) -> None:
        steps = self.fused_migrations if fused else self.migrations
        if version in steps:
            raise InvalidOption(f"{self.name} already has a step from version {version}. Merge the two.")
        if not callable(step) or inspect.iscoroutinefunction(step):
            raise InvalidOption("a migration step must be a plain `def` that takes the arguments and returns them.")
        steps[version] = step
        if arguments is not None:
            self.earlier_arguments[version, fused] = arguments


def retention(keep: float | None) -> When:
    """Return when to prune a finished job that is to be kept for this many seconds."""
    return NEVER if keep is None else after(keep)


def check_task_options(given: Mapping[str, Any], extras: Mapping[str, OptionCheck]) -> None:
    """Raise for an option that neither the core nor a feature knows."""
    for option in given.keys() - _CORE - extras.keys():
        raise checks.unknown_option(option, "@app.task", [*_CORE, *extras])
