"""A worker's settings, and the checks on them."""

from collections.abc import Iterable

from msgspec import Struct

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.model.errors import InvalidOption


class Settings(Struct, frozen=True):
    """The options of `app.work()` and `duly worker`. With no `queues`, the worker serves all queues of its tasks."""

    queues: list[str] | None = None
    concurrency: int = 32
    grace: float = 25.0
    burst: bool = False
    alone: bool = False  # run only the jobs that need a process of their own, such as those that have crashed twice
    max_jobs: int | None = None  # stop after starting this many, to be replaced
    main_thread: bool = False  # see `WorkerDefaults`


def checked_settings(
    core: Core, queues: str | Iterable[str] | None, concurrency: int | None, grace: Duration | None, burst: bool
) -> Settings:
    """Build `Settings` from a user's arguments, or raise `InvalidOption`. None stands for the app's default."""
    defaults = core.ports.worker_defaults()
    names = defaults.queues
    if queues is not None:
        listed = filter(None, map(str.strip, queues.split(","))) if isinstance(queues, str) else queues
        if not (names := [checks.name("a queue's name", name) for name in listed]):
            raise InvalidOption("queues is empty. Name at least one, or leave it out to serve them all.")
    concurrency = checks.integer(
        "concurrency", defaults.concurrency if concurrency is None else concurrency, 1, 100_000
    )
    grace = checks.duration("grace", defaults.grace if grace is None else grace)
    return Settings(names, concurrency, grace, bool(burst), main_thread=defaults.main_thread)
