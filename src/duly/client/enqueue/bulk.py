"""Enqueues many calls at once, for `app.enqueue_many`."""

from collections.abc import Iterable, Sequence
from typing import Final, TypeVar

from duly.client import checks
from duly.client.core import Core
from duly.client.enqueue.dependent_checks import check_together
from duly.client.enqueue.pipeline import enqueue
from duly.client.jobs.handle import Handle
from duly.client.tasks.call import Call
from duly.model.errors import DulyError, InvalidOption
from duly.runtime.procedures import Procedure

R = TypeVar("R")

_CALLS_PER_COMMIT: Final = 1000


def gather_calls(core: Core, given: Iterable[Call[R]]) -> tuple[list[Call[R]], object]:
    """Check all the calls, so that a bad one stores none. Return them as a list, with their transaction."""
    if not isinstance(given, Iterable):
        raise InvalidOption(f"enqueue_many takes a list or an iterator of calls; got {checks.kind_of(given)}.")
    calls = list(given)
    transaction = getattr(calls[0], "transaction", None) if calls else None
    checked = None
    for call in calls:
        if type(call) is not Call:
            raise InvalidOption(f"enqueue_many takes calls made with task.bind(...); got {checks.kind_of(call)}.")
        if call.core is not core:
            raise InvalidOption(f"{call.task} belongs to another app. Enqueue it through that one.")
        if call.transaction is not transaction:
            raise InvalidOption("the calls of one enqueue_many must all be within the same transaction, or none.")
        if call.options.extra and call.options is not checked:
            check_together(core, call)
            checked = call.options
    return calls, transaction


def enqueue_many(core: Core, calls: Sequence[Call[R]]) -> Procedure[list[Handle[R]]]:
    """Store the calls, a thousand to a commit. If a commit fails, the error says how many were stored."""
    handles: list[Handle[R]] = []
    try:
        for start in range(0, len(calls), _CALLS_PER_COMMIT):
            handles += yield from enqueue(core, calls[start : start + _CALLS_PER_COMMIT])
    except DulyError as error:
        if handles:
            error.add_note(f"The first {len(handles):,} of these {len(calls):,} calls were enqueued.")
        raise
    return handles
