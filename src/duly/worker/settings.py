"""A worker's settings, and the checks on them."""

from collections.abc import Iterable

from msgspec import Struct

from duly.client import checks
from duly.client.checks import Duration
from duly.model.errors import InvalidOption


class Settings(Struct, frozen=True):
    """The options of `app.work()` and `duly worker`. With no `queues`, the worker serves all queues of its tasks."""

    queues: list[str] | None = None
    concurrency: int = 32
    grace: float = 25.0
    burst: bool = False
    alone: bool = False  # run only the jobs that need a process of their own, such as those that have crashed twice


def checked_settings(queues: str | Iterable[str] | None, concurrency: int, grace: Duration, burst: bool) -> Settings:
    """Build `Settings` from a user's arguments, or raise `InvalidOption`."""
    names = None
    if queues is not None:
        listed = filter(None, map(str.strip, queues.split(","))) if isinstance(queues, str) else queues
        if not (names := [checks.name("a queue's name", name) for name in listed]):
            raise InvalidOption("queues is empty. Name at least one, or leave it out to serve them all.")
    concurrency = checks.integer("concurrency", concurrency, 1, 100_000)
    return Settings(names, concurrency, checks.duration("grace", grace), bool(burst))
