"""A job's own retries, from `.using(retry=...)`. They are stored as plain data, so that they hold in any process."""

from collections.abc import Iterator
from copy import copy

from duly.client import checks
from duly.client.retry import Retry
from duly.client.tasks.naming import importable_name
from duly.model.errors import InvalidOption
from duly.model.notes import StoredRetry


def check_retry(option: str, value: object) -> StoredRetry:
    """Return the stored form of a number of retries, or of a `Retry`."""
    if not isinstance(value, Retry):
        return checks.integer(option, value, 0, 2**53)
    if value.delay:
        raise InvalidOption(
            f"{option} is stored with the job, so it cannot have a delay function. Give that Retry to the task, and "
            "only a number here."
        )
    times, on = checks.integer("Retry's times", value.times, 0, 2**53), [_path_of(kind) for kind in value.on]
    return {"times": times, "base": value.base, "cap": value.cap, "jitter": value.jitter, "on": on}


def times_of(default: Retry, own: StoredRetry | None) -> int:
    """Return how many retries a job has. `default` is its task's policy, and `own` is from its notes."""
    return default.times if own is None else own if isinstance(own, int) else int(own["times"])


def policy_of(default: Retry, own: StoredRetry | None, error: BaseException | None = None) -> Retry:
    """Return the policy by which to judge a job's `error`. A number changes only the task's `times`.

    The stored names of classes are looked for among the error's own, so stored data never causes an import.
    """
    if own is None:
        return default
    if isinstance(own, int):
        policy = copy(default)
        policy.times = own
        return policy
    on = [kind for kind in _classes_of(error) if _path_of(kind) in own["on"]] if error is not None else []
    return Retry(own["times"], base=own["base"], cap=own["cap"], jitter=own["jitter"], on=on)


def _classes_of(error: BaseException) -> Iterator[type[BaseException]]:
    """Yield the classes of which an error, or any error in a group, is an instance."""
    yield from (kind for kind in type(error).__mro__ if issubclass(kind, BaseException))
    for part in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        yield from _classes_of(part)


def _path_of(kind: type) -> str:
    return f"{importable_name(kind.__module__)}.{kind.__qualname__}"
