"""A task as it was declared."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Final, Literal, TypeAlias, TypedDict

from duly.client import checks
from duly.client.checks import Duration
from duly.client.extend.middleware import Middleware
from duly.client.options import Check, Options, check_priority
from duly.client.retry import Retry
from duly.client.tasks.callables import checked_handler
from duly.client.tasks.naming import default_name
from duly.client.tasks.signature import Signature
from duly.model.clock import NEVER, When, after
from duly.model.errors import InvalidOption

Migration: TypeAlias = Callable[[dict[str, Any]], Mapping[str, Any]]
"""Takes the stored arguments of one version, and gives those of the next."""


class CoreTaskOptions(TypedDict, total=False):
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
    def __init__(
        self, function: Callable[..., Any], given: Mapping[str, Any], extras: Mapping[str, Check], keep: float | None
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
        self.fused_migrations: dict[int, Migration] = {}
        """Each by the version that it starts from. The second are for a batch task's jobs once they are fused."""
        retry = given.get("retry", 3)
        self.retry = retry if isinstance(retry, Retry) else Retry(checks.integer("retry", retry, 0))
        self.timeout = checks.duration_or_none("timeout", given.get("timeout"), zero=False) or 0.0
        self.retention = retention(checks.duration_or_none("keep", given.get("keep", keep)))
        self.fragile = checks.choice("on_crash", given.get("on_crash", "retry"), ("retry", "dead")) == "dead"
        self.remote = checks.choice("remote", given.get("remote", False), (False, True))
        """Its jobs are for workers that serve through the HTTP API. The function is only its signature."""
        self.needs_slot = True
        """False if a hook sends each of its jobs elsewhere as it starts, so that no handler runs."""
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
        self.middleware: list[Middleware] = []
        self.upgrade: Callable[[bytes, int], bytes] | None = None
        """Takes a stored body and its version, and gives the body to decode in its place."""

    @cached_property
    def signature(self) -> Signature:
        """Read at first use, when annotations may name what the module defines further down."""
        return Signature(self.function, self.name)

    def current_body(self, body: bytes, version: int) -> bytes:
        """Stored arguments of any version, as this one takes them. It may run a user's migration steps."""
        return self.upgrade(body, version) if self.upgrade and version != self.version else body

    def add_migration(self, version: int, step: Migration, fused: bool) -> None:
        steps = self.fused_migrations if fused else self.migrations
        if version in steps:
            raise InvalidOption(f"{self.name} already has a step from version {version}. Merge the two.")
        if not callable(step) or inspect.iscoroutinefunction(step):
            raise InvalidOption("a migration step must be a plain `def` that takes the arguments and returns them.")
        steps[version] = step


def retention(keep: float | None) -> When:
    return NEVER if keep is None else after(keep)


def check_task_options(given: Mapping[str, Any], extras: Mapping[str, Check]) -> None:
    for option in given.keys() - _CORE - extras.keys():
        raise checks.unknown_option(option, "@app.task", [*_CORE, *extras])
