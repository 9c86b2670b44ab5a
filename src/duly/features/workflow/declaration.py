"""Turns an `async def` into a task whose arguments are the parameters after `flow`."""

import inspect
from collections.abc import Callable, Coroutine
from functools import update_wrapper
from inspect import Parameter
from typing import Any, Concatenate, Final, ParamSpec, Protocol, TypeVar

from duly.client import checks
from duly.client.core import Core
from duly.client.tasks.callables import mark_proxy, signature_of
from duly.client.tasks.definition import Definition
from duly.client.tasks.task import Producer
from duly.features.gates.long_running import mark_long_running
from duly.features.workflow.flow import Flow
from duly.features.workflow.names import RUN_NOTE
from duly.model.errors import InvalidOption

P = ParamSpec("P")
R = TypeVar("R")

_FOR_HANDLERS_ONLY: Final = ("retry", "timeout", "on_crash", "breaker", "remote")
_LAST_VERSION: Final = 1000  # each version is a kind of keeper, and every claim lists all kinds


class Workflow(Producer[P, R]):
    """A function declared with `@app.workflow`. It cannot be called: enqueue it, or make it a step of another."""

    def __init__(self, core: Core, definition: Definition) -> None:
        super().__init__(core, definition, definition.options)
        update_wrapper(self, definition.function, updated=())  # type: ignore[arg-type]


class WorkflowDecorator(Protocol):
    """The type of `app.workflow(...)` when it is given options."""

    def __call__(self, function: Callable[Concatenate[Flow, P], Coroutine[Any, Any, R]], /) -> Workflow[P, R]: ...


def declared_names(core: Core) -> set[str]:
    """Return the names of an app's workflows."""
    return {name for name, definition in core.tasks.items() if RUN_NOTE in definition.options.extra}


def check_options(options: dict[str, Any]) -> None:
    """Reject the options of `@app.task` that make no sense for a workflow."""
    for option in options.keys() & _FOR_HANDLERS_ONLY:
        raise InvalidOption(f"a workflow has no {option}: give that to the tasks of its steps.")
    checks.integer("a workflow's version", options.get("version", 1), 1, _LAST_VERSION)


def stand_in_for(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function that is declared as the task. It has the workflow's signature without `flow`."""
    signature = signature_of(function) if inspect.iscoroutinefunction(function) else inspect.Signature()
    parameters = list(signature.parameters.values())
    if not parameters or parameters[0].kind not in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
        raise InvalidOption("a workflow is an `async def` whose first parameter is `flow: duly.Flow`.")
    stored = signature.replace(parameters=parameters[1:])

    async def stand_in(*args: Any, **kwargs: Any) -> Any:
        raise InvalidOption(f"{function.__name__} is a workflow, so only its keeper can run it.")

    mark_proxy(update_wrapper(stand_in, function), stored, function)
    mark_long_running(stand_in)
    return stand_in
