"""`Flow` is all that a workflow's code sees, with the steps that it returns.

It only collects what the code asks for. `recording.py` stores that, and `replay.py` feeds the outcomes back.
"""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from datetime import datetime
from inspect import iscoroutinefunction
from types import CellType, FunctionType
from typing import Any, Final, Literal, NoReturn, TypeAlias, TypeVar, overload

from msgspec.structs import replace

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.error_text import storable
from duly.client.options import Options
from duly.client.tasks.call import Call
from duly.client.tasks.definition import Definition
from duly.client.tasks.task import Producer
from duly.features.workflow.branches import Code, Fork, Scheduler, close_unstarted
from duly.features.workflow.signals import Signal
from duly.features.workflow.step import Step
from duly.model.clock import NOW, after, to_datetime
from duly.model.errors import DulyError, InvalidOption, InvalidValue
from duly.model.notes import Notes, Progress, own_rank
from duly.model.rows import Row, split_rank

R = TypeVar("R")

Item: TypeAlias = Call[R] | Awaitable[R]
"""What `flow.all` and `flow.race` take: a call, a step, or a coroutine of the workflow's own."""
UndoOption: TypeAlias = Call[Any] | Callable[[R], Call[Any] | None] | None

_NO_OPTIONS: Final = Options()


class WaitTimeout(DulyError, TimeoutError):
    """No signal came within the timeout of `flow.wait`."""


class Restart(BaseException):
    """`flow.restart` ends the code with this. `body` has the new arguments."""

    def __init__(self, body: bytes) -> None:
        super().__init__()
        self.body = body


class Flow:
    """A workflow's only way to act on the outside world. Its code may be replayed from the top at any step.

    `id` is the id of the workflow's job. `version` is the version of the task with which this run was enqueued, or last
    restarted. `tenant` is the job's tenant. Steps and undos inherit that, and the job's priority, label and meta,
    unless they have their own.
    """

    def __init__(self, job: Row, notes: Notes, started: int, core: Core, definition: Definition) -> None:
        self.id = job.id
        self.version = notes.version
        self.tenant = job.tenant or None
        own = {"priority": split_rank(own_rank(job, notes))[0], "label": job.label, "meta": notes.meta}
        self._inherited = {name: value for name, value in own.items() if value != getattr(_NO_OPTIONS, name)}
        self.scheduler = Scheduler(started)
        self.reported_progress: Progress | None = None
        self._core = core
        self._definition = definition

    def now(self) -> datetime:
        """Return when the latest step that this branch awaited ended, or else when the run began.

        It is the same in every replay.
        """
        return to_datetime(self.scheduler.current.now)

    def start(self, call: Call[R], *, undo: UndoOption[R] = None) -> Step[R]:
        """Begin a task or a child workflow, to be awaited later. If this workflow fails afterwards, `undo` is run.

        `undo` is a call, or a function that takes the step's result and returns a call or None.
        """
        call = self.adopt(call)
        if callable(undo):
            _check_undo_function(undo)
            undo = _with_present_variables(undo)
        elif undo is not None:
            undo = self.adopt(undo)
        decode = call.definition.signature.result.decode if call.definition else None
        step: Step[R] = Step(self.scheduler, "run", call.task, decode, NOW)
        step.call, step.undo = call, undo
        return step

    def run(self, call: Call[R], *, undo: UndoOption[R] = None) -> Awaitable[R]:
        """Run a task or a child workflow.

        Awaiting it gives its result, or raises `JobFailed`, `JobCancelled` or `JobNotFound`.
        """
        return self.start(call, undo=undo)

    @overload
    async def all(
        self, calls: Iterable[Item[R]], *, limit: int | None = ..., errors: Literal["raise"] = ...
    ) -> list[R]: ...
    @overload
    async def all(
        self, calls: Iterable[Item[R]], *, limit: int | None = ..., errors: Literal["return"]
    ) -> list[R | Exception]: ...
    @overload
    async def all(
        self, calls: Iterable[Item[Any]], *, limit: int | None = ..., errors: Literal["raise", "return"] = ...
    ) -> list[Any]: ...
    async def all(self, calls: Iterable[Item[Any]], *, limit: int | None = None, errors: str = "raise") -> list[Any]:
        """Run calls, steps and coroutines side by side, at most `limit` at a time. Return their results in order.

        With a coroutine or a limit, the first failure cancels the rest and is raised. Otherwise the error of the first
        listed that fails is raised. With `errors="return"`, all run to their ends, and each error takes the place of
        a result.
        """
        items = self._items("flow.all", calls, limit, errors)
        steps = [item for item in items if isinstance(item, Step)]
        if len(steps) < len(items):
            return await Fork(self.scheduler, items, "last end" if errors == "return" else "first error", limit)
        if (branch := self.scheduler.current).name:
            branch.steps += [step for step in steps if step.ended is None]
        for step in steps:
            step.is_error_handled = True
        return [await (step if errors == "raise" else _result_or_error(step)) for step in steps]

    @overload
    async def race(self, calls: Iterable[Item[R]]) -> R: ...
    @overload
    async def race(self, calls: Iterable[Item[Any]]) -> Any: ...
    async def race(self, calls: Iterable[Item[Any]]) -> Any:
        """Return the result of the first call, step or coroutine to end, or raise its error.

        The rest are cancelled, and their steps are undone. A wait that loses takes no signal.
        """
        if not (items := self._items("flow.race", calls)):
            raise InvalidOption("flow.race needs at least one call, step or coroutine, or it would never end.")
        return (await Fork(self.scheduler, items, "first end", None))[0]

    def sleep(self, until: Duration | datetime) -> Step[None]:
        """Sleep for a duration, or until an instant."""
        is_instant = isinstance(until, datetime)
        due = checks.instant("sleep", until) if is_instant else after(checks.duration("sleep", until))
        return Step(self.scheduler, "sleep", "", None, due)

    def wait(self, signal: Signal[R], *, key: str, timeout: Duration | None = None) -> Step[R]:
        """Wait for the oldest signal with this key that no other wait has taken, and give its value.

        Raises `TimeoutError` if none comes within `timeout`.
        """
        if not isinstance(signal, Signal):
            raise InvalidOption('flow.wait takes a signal, as made by app.signal("activated", str).')
        keeper = signal.keeper_key(key)
        due = NOW if timeout is None else min(after(checks.duration("timeout", timeout)), -1)
        step: Step[R] = Step(self.scheduler, "wait", signal.name, signal.codec.decode, due)
        step.call = keeper
        return step

    def restart(self, /, *args: Any, **kwargs: Any) -> Awaitable[NoReturn]:
        """Run the workflow again from the top, with these arguments and an empty history.

        Write `return await flow.restart(...)`. The run keeps its id, its unique key, its permits and the signals that
        it has not taken. Its steps so far can no longer be undone.
        """
        signature = self._definition.signature
        try:
            body = signature.dump(signature.name_arguments(args, kwargs), self._core.max_size)
        except InvalidValue as error:
            raise InvalidValue(f"cannot restart {self._definition.name}: {error}") from None
        raise Restart(body)

    def progress(self, fraction: float, message: str = "") -> None:
        """Report progress from 0 to 1, as the job's `progress`. It is not a step, so it may change between deploys."""
        self.reported_progress = Progress(checks.fraction("progress", fraction), storable(str(message), 1000))

    def adopt(self, call: Call[R]) -> Call[R]:
        """Check that a call can be a step, and return it with the options that it inherits from the workflow."""
        if not isinstance(call, Call):
            raise InvalidOption(f"a step takes a call, as made by task.bind(...); got a {type(call).__name__}.")
        if call.core is not self._core or call.transaction is not None:
            raise InvalidOption(f"{call.task} cannot be a step: it belongs to another app, or is within a transaction.")
        options = call.options
        inherited = {}
        for name, value in self._inherited.items():
            if name not in options.chosen and getattr(options, name) == getattr(_NO_OPTIONS, name):
                inherited[name] = value
        if self.tenant and not options.tenant:
            inherited["tenant"] = self.tenant
        return replace(call, options=options.changed(**inherited)) if inherited else call

    def _items(
        self, method: str, given: Iterable[Item[Any]], limit: int | None = None, errors: str = "raise"
    ) -> list[Step[Any] | Code]:
        """Check what `all` or `race` was given. A call begins at once, unless it must wait for its turn."""
        if isinstance(given, Call | Awaitable):
            close_unstarted([given])
            raise InvalidOption(f"{method} takes a list, as in {method}([a, b]).")
        items: list[Step[Any] | Code] = []
        try:
            for each in given:
                if isinstance(each, Call):
                    items.append(self.start(each) if limit is None else self._run_later(self.adopt(each)))
                elif isinstance(each, Coroutine) or (isinstance(each, Step) and limit is None):
                    items.append(each)
                elif isinstance(each, Step):
                    raise InvalidOption(
                        "limit= cannot hold back a step, which has begun already. Give flow.all the call itself, or "
                        "a coroutine that runs it."
                    )
                else:
                    kinds = "calls, as made by task.bind(...), steps and coroutines"
                    raise InvalidOption(f"{method} takes {kinds}; got {checks.kind_of(each)}.")
            coroutines = [item for item in items if isinstance(item, Coroutine)]
            if len(set(coroutines)) < len(coroutines):
                raise InvalidOption(f"{method} was given one coroutine twice. Call its function once for each item.")
            checks.choice("errors", errors, ("raise", "return"))
            if limit is not None:
                checks.integer("limit", limit, 1)
        except Exception:
            close_unstarted([*items, *(given if isinstance(given, list | tuple) else ())])
            raise
        return items

    async def _run_later(self, call: Call[R]) -> R:
        return await self.start(call)


async def _result_or_error(step: Step[R]) -> R | DulyError:
    try:
        return await step
    except DulyError as error:
        return error


def _check_undo_function(undo: object) -> None:
    """Reject a task, whose handler would run in the workflow's code, and a function that would have to be awaited."""
    if isinstance(undo, Producer) or iscoroutinefunction(undo):
        raise InvalidOption(
            "undo= takes a call, as in refund.bind(order), or a plain function that makes one from the step's result, "
            "as in refund.bind or lambda charge: refund.bind(charge.id)."
        )


def _with_present_variables(function: Callable[[R], Call[Any] | None]) -> Callable[[R], Call[Any] | None]:
    """Return a copy of a closure that keeps its variables' present values.

    An undo function is called later. One that was made in a loop would by then see the loop's last item.
    """
    if not (isinstance(function, FunctionType) and function.__closure__):
        return function
    cells = tuple(map(_copy_of_cell, function.__closure__))
    copy = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _copy_of_cell(cell: CellType) -> CellType:
    try:
        return CellType(cell.cell_contents)
    except ValueError:  # the variable has no value yet
        return cell
