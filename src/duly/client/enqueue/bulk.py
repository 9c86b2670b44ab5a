"""Enqueueing that does not start from a task: many calls at once, or one by name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Final, TypeVar

from duly.client import checks
from duly.client.core import Core
from duly.client.enqueue.pipeline import enqueue
from duly.client.jobs.handle import Handle
from duly.client.options import Check, Options
from duly.client.serialization.codec import untyped_codec
from duly.client.tasks.call import Call
from duly.model.errors import DulyError, InvalidOption, InvalidValue
from duly.runtime.procedures import Procedure

R = TypeVar("R")

_CALLS_PER_COMMIT: Final = 1000


class DependentCheck:
    """The check of an option that is right only beside certain others, which may come from a later `.using`."""

    def __init__(self, alone: Check, in_call: Callable[[Call[Any]], None]) -> None:
        self._alone = alone
        self.in_call = in_call

    def __call__(self, option: str, value: object) -> Any:
        return self._alone(option, value)


def check_together(core: Core, call: Call[Any]) -> None:
    """Raise now for options that would be refused as the job is made."""
    for option in call.options.extra:
        if type(check := core.hooks.job_options.get(option)) is DependentCheck:
            check.in_call(call)


def gather_calls(core: Core, given: Iterable[Call[R]]) -> tuple[list[Call[R]], object]:
    """All the calls, and their transaction. They are gathered first, so that a bad one stores none."""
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
    handles: list[Handle[R]] = []
    try:
        for start in range(0, len(calls), _CALLS_PER_COMMIT):
            handles += yield from enqueue(core, calls[start : start + _CALLS_PER_COMMIT])
    except DulyError as error:
        if handles:
            error.add_note(f"The first {len(handles):,} of these {len(calls):,} calls were enqueued.")
        raise
    return handles


def call_by_name(core: Core, task: str, arguments: object, version: int | None, given: Mapping[str, Any]) -> Call[Any]:
    task = checks.name("the task's name", task)
    definition = core.tasks.get(task)
    if version is None and definition and definition.version > 1:
        # To guess 1 would migrate today's arguments, and to guess the newest would not migrate an old caller's.
        raise InvalidOption(
            f"cannot enqueue {task}: version is missing, and the task is at version {definition.version}. Give "
            f"version {definition.version} for the arguments that it takes now, or the version that yours are for."
        )
    version = checks.integer("version", 1 if version is None else version, 1)
    base = definition.options if definition else Options()
    options = base.changed(version=version).using(given, core.hooks.job_options, "app.send")
    try:
        if not isinstance(arguments, Mapping) or not all(isinstance(name, str) for name in arguments):
            raise InvalidValue('its arguments must be a dict by parameter name, such as {"to": "a@example.com"}.')
        if definition and definition.version == version:
            body = definition.signature.dump(dict(arguments), core.max_size, exact=False)
        else:
            body = untyped_codec("arguments").dump(dict(arguments), core.max_size)
    except InvalidValue as error:
        raise InvalidValue(f"cannot enqueue {task}: {error}") from None
    return Call(task, options, body, definition, core)
