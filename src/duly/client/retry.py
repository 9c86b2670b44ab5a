"""When a failed job is tried again, and how a handler can say otherwise."""

from collections.abc import Callable

from duly.client import checks
from duly.client.checks import Duration
from duly.client.errors import locate
from duly.client.events import log
from duly.model.errors import DulyError, InvalidOption


class Retry:
    """Up to `times` retries after the first attempt, for errors of the types in `on`.

    The pause starts at `base` and doubles up to `cap` (300 s, or `base` if that is longer), less a random share of at
    most `jitter`. Or `delay`, given the number of the attempt that failed and its error, returns the pause.
    """

    def __init__(
        self,
        times: int = 3,
        *,
        base: Duration = 1,
        cap: Duration | None = None,
        jitter: float = 0.25,
        on: type[BaseException] | tuple[type[BaseException], ...] = BaseException,
        delay: Callable[[int, BaseException], Duration] | None = None,
    ) -> None:
        self.times = checks.integer("Retry's times", times, 0)
        self.base = checks.duration("Retry's base", base)
        self.cap = max(300.0, self.base) if cap is None else checks.duration("Retry's cap", cap)
        self.jitter = checks.fraction("Retry's jitter", jitter)
        self.on = tuple(on) if isinstance(on, tuple | list) else (on,)
        self.delay = delay
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self.on):
            raise InvalidOption("Retry's on must be an exception class or a tuple of them, as in on=(OSError,).")
        if delay is not None and not callable(delay):
            raise InvalidOption(
                "Retry's delay must be a function of (attempt, error). For a fixed pause, set base = cap."
            )

    def allows(self, attempt: int, error: BaseException) -> bool:
        return attempt <= self.times and isinstance(error, self.on)

    def backoff(self, attempt: int) -> float:
        from random import random

        return min(self.base * 2.0 ** min(attempt - 1, 64), self.cap) * (1 - self.jitter * random())


def pause_after(retry: Retry, attempt: int, error: BaseException, owner: str) -> float:
    """`owner` is for the log: the task or the buffer that has this `Retry`."""
    if retry.delay:
        try:
            return checks.duration("the pause", retry.delay(attempt, error))
        except BaseException as fault:
            log.error("the delay function of %s raised %s; using the usual back-off", owner, locate(fault))
    return retry.backoff(attempt)


class Snooze(DulyError):
    """Raise this in a handler to run the job again after `delay`, with no attempt used."""

    def __init__(self, delay: Duration = 0) -> None:
        self.delay = checks.duration("Snooze's delay", delay)
        super().__init__(self.delay)


class Abort(DulyError):
    """Raise this in a handler to make the job dead, with no retry."""
