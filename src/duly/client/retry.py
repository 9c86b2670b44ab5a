"""Retries: when a failed job is tried again, and the exceptions with which a handler overrides that."""

from collections.abc import Callable, Iterable
from datetime import datetime
from types import UnionType
from typing import Protocol, TypeAlias, Union, get_args, get_origin

from duly.client import checks
from duly.client.checks import Duration
from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.model.clock import SECOND
from duly.model.errors import DulyError, InvalidOption

ErrorTypes: TypeAlias = "type[BaseException] | UnionType | Iterable[ErrorTypes]"


class Retry:
    """A policy of up to `times` retries after the first attempt, for errors of the types in `on`.

    An exception group, such as a task group raises, is retried if `except*` with those types would catch all of it.

    The pause starts at `base` and doubles up to `cap` (300 s, or `base` if that is longer), less a random share of at
    most `jitter`. If you give `delay`, it decides the pause instead, from the number of the attempt that failed and its
    error.
    """

    def __init__(
        self,
        times: int = 3,
        *,
        base: Duration = 1,
        cap: Duration | None = None,
        jitter: float = 0.25,
        on: ErrorTypes = BaseException,
        delay: Callable[[int, BaseException], Duration] | None = None,
    ) -> None:
        self.times = checks.integer("Retry's times", times, 0)
        self.base = checks.duration("Retry's base", base)
        self.cap = max(300.0, self.base) if cap is None else checks.duration("Retry's cap", cap)
        self.jitter = checks.fraction("Retry's jitter", jitter)
        self.on = _error_types(on)
        self.delay = delay
        if delay is not None and not callable(delay):
            raise InvalidOption(
                "Retry's delay must be a function of (attempt, error). For a fixed pause, set base = cap."
            )

    def allows(self, attempt: int, error: BaseException) -> bool:
        """Return whether a retry follows this failed attempt."""
        return attempt <= self.times and self._matches(error)

    def _matches(self, error: BaseException) -> bool:
        if isinstance(error, self.on):
            return True
        if not isinstance(error, BaseExceptionGroup):
            return False
        return all(isinstance(part, Snooze) or self._matches(part) for part in error.exceptions)

    def backoff(self, attempt: int) -> float:
        """Return the seconds to pause after this attempt, if there is no `delay` function."""
        from random import random

        return min(self.base * 2.0 ** min(attempt - 1, 64), self.cap) * (1 - self.jitter * random())


def _error_types(given: object) -> tuple[type[BaseException], ...]:
    """Return the classes in whatever `isinstance` takes, or in a list or a set of those."""
    if isinstance(given, type) and issubclass(given, BaseException):
        return (given,)
    if get_origin(given) in (UnionType, Union):
        given = get_args(given)
    if not isinstance(given, tuple | list | set | frozenset):
        raise InvalidOption("Retry's on must be an exception class or a tuple of them, as in on=(OSError,).")
    return tuple(kind for part in given for kind in _error_types(part))


def leaves_of(error: BaseException) -> list[BaseException]:
    """Return the errors in an exception group, at any depth. An error that is no group is its own leaf."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for part in error.exceptions for leaf in leaves_of(part)]
    return [error]


def pause_after(retry: Retry, attempt: int, error: BaseException, owner: str) -> float:
    """Return the seconds to pause after a failed attempt. `owner` names the task or buffer, for the log."""
    if retry.delay:
        try:
            # The function was written for the errors in `on`. Of several in a group, the longest pause suits all.
            errors = [leaf for leaf in leaves_of(error) if isinstance(leaf, retry.on)] or [error]
            return max(checks.duration("the pause", retry.delay(attempt, each)) for each in errors)
        except BaseException as fault:
            text = "the delay function of %s raised %s; using the usual back-off"
            log.error(text, owner, locate(fault), exc_info=fault)
    return retry.backoff(attempt)


class LimitLike(Protocol):
    """The type of a `duly.Limit`, for the layers below the one that defines it."""

    @property
    def concurrency(self) -> int | None: ...

    @property
    def ordered(self) -> bool: ...


class Snooze(DulyError):
    """Raise this in a handler to run the job again, with no attempt used. `delay` is a duration or an aware datetime.

    `limit` is one of the task's limits, or its name. That limit then starts no job until the same moment, on any
    worker. If it has `by`, only the jobs with this job's key wait.
    """

    limit: LimitLike | str | None = None

    def __init__(self, delay: Duration | datetime = 0, *, limit: LimitLike | str | None = None) -> None:
        self.delay = delay
        seconds = self.seconds_from(0)
        self.delay = delay if isinstance(delay, datetime) else seconds
        self.limit = limit
        super().__init__(self.delay)

    def seconds_from(self, now: int) -> float:
        """Return how long the snooze lasts if it begins at the instant `now`."""
        if isinstance(self.delay, datetime):
            return max(checks.instant("Snooze's delay", self.delay) - now, 0) / SECOND
        return checks.duration("Snooze's delay", self.delay)


class Abort(DulyError):
    """Raise this in a handler to make the job dead, with no retry."""
