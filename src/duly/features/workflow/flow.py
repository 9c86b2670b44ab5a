"""`Flow` and `Step`, which are all that a workflow's code sees.

They only collect what the code asks for. `replay.py` stores it, and `execution.py` feeds the outcomes back.
"""

from collections.abc import Awaitable, Callable, Generator, Iterable
from datetime import datetime
from typing import Any, Final, Generic, TypeVar, overload

from msgspec.structs import replace

from duly.client import checks
from duly.client.checks import Duration
from duly.client.options import Options
from duly.client.tasks.call import Call
from duly.features.workflow.history import StepKind, StepRecord
from duly.features.workflow.signals import Signal
from duly.model.clock import NOW, When, after, to_datetime
from duly.model.errors import DulyError, InvalidOption
from duly.model.notes import Notes, own_rank
from duly.model.rows import Row, split_rank

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

_MOST_FORCED_EXITS: Final = 100
_NO_OPTIONS: Final = Options()


class WaitTimeout(DulyError, TimeoutError):
    """No signal came within the timeout of `flow.wait`."""


class Step(Generic[R_co]):
    """A job, sleep or wait that a workflow has begun. Awaiting it, any number of times, gives its result or error."""

    def __init__(self, flow: "Flow", kind: StepKind, name: str, decode: Callable[[Any], Any] | None, due: When) -> None:
        self._flow = flow
        self.index = len(flow.steps)
        self.kind = kind
        self.name = name
        self.decode = decode
        self.due = due
        self.call: Call[Any] | str | None = None  # for a wait, the key of the signal's keeper
        self.undo: Call[Any] | None = None
        self.record: StepRecord | None = None
        self.ended: tuple[int, Any, DulyError | None] | None = None  # when, with the result or the error
        self.is_error_handled = False  # the code has awaited it, alone or in `flow.all`
        flow.steps.append(self)

    def __await__(self) -> Generator[Any, None, R_co]:
        flow = self._flow
        if self.ended is None:
            if not flow.is_advancing and flow.forced_exits < _MOST_FORCED_EXITS:
                # The coroutine is being closed, and a `finally` block awaits a step. The count stops a loop around
                # a bare `except` from keeping the thread for ever.
                flow.forced_exits += 1
                raise GeneratorExit
            yield self
        assert self.ended is not None
        at, result, error = self.ended
        self.is_error_handled = True
        flow.latest_end = max(flow.latest_end, at)
        if error:
            flow.failures.append(self)
            raise error
        return result  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<duly.Step {self.index + 1}: {self.kind} {self.name}>"


class Flow:
    """A workflow's only way to act on the outside world. Its code may be replayed from the top at any step.

    `id` is the id of the workflow's job. `version` is the version of the task with which this run was enqueued.
    `tenant` is the job's tenant. Steps and undos inherit that, and the job's priority, label and meta, unless they have
    their own.
    """

    def __init__(self, job: Row, notes: Notes, started: int, core: object) -> None:
        self.id = job.id
        self.version = notes.version
        self.tenant = job.tenant or None
        own = {"priority": split_rank(own_rank(job, notes))[0], "label": job.label, "meta": notes.meta}
        self._inherited = {name: value for name, value in own.items() if value != getattr(_NO_OPTIONS, name)}
        self.latest_end = started
        self.steps: list[Step[Any]] = []
        self.failures: list[Step[Any]] = []  # the steps whose errors have been raised in the code
        self.is_advancing = False  # the keeper is running the code, and not closing it
        self.forced_exits = 0
        self._core = core

    def now(self) -> datetime:
        """Return when the latest awaited step ended, or else when the run began. It is the same in every replay."""
        return to_datetime(self.latest_end)

    def start(self, call: Call[R], *, undo: Call[Any] | None = None) -> Step[R]:
        """Begin a task or a child workflow, to be awaited later. If this workflow fails afterwards, `undo` is run."""
        call = self._adopt(call)
        if undo is not None:
            undo = self._adopt(undo)
        decode = call.definition.signature.result.decode if call.definition else None
        step: Step[R] = Step(self, "run", call.task, decode, NOW)
        step.call, step.undo = call, undo
        return step

    def run(self, call: Call[R], *, undo: Call[Any] | None = None) -> Awaitable[R]:
        """Run a task or a child workflow.

        Awaiting it gives its result, or raises `JobFailed`, `JobCancelled` or `JobNotFound`.
        """
        return self.start(call, undo=undo)

    @overload
    async def all(self, calls: Iterable[Call[R] | Step[R]]) -> list[R]: ...
    @overload
    async def all(self, calls: Iterable[Call[Any] | Step[Any]]) -> list[Any]: ...
    async def all(self, calls: Iterable[Call[Any] | Step[Any]]) -> list[Any]:
        """Run calls and started steps side by side. Raises the error of the first listed that fails."""
        steps = [each if isinstance(each, Step) else self.start(each) for each in calls]
        for step in steps:
            step.is_error_handled = True
        return [await step for step in steps]

    def sleep(self, until: Duration | datetime) -> Step[None]:
        """Sleep for a duration, or until an instant."""
        is_instant = isinstance(until, datetime)
        due = checks.instant("sleep", until) if is_instant else after(checks.duration("sleep", until))
        return Step(self, "sleep", "", None, due)

    def wait(self, signal: Signal[R], *, key: str, timeout: Duration | None = None) -> Step[R]:
        """Wait for the oldest signal with this key that no other wait has taken, and give its value.

        Raises `TimeoutError` if none comes within `timeout`.
        """
        if not isinstance(signal, Signal):
            raise InvalidOption('flow.wait takes a signal, as made by app.signal("activated", str).')
        keeper = signal.keeper_key(key)
        due = NOW if timeout is None else min(after(checks.duration("timeout", timeout)), -1)
        step: Step[R] = Step(self, "wait", signal.name, signal.codec.decode, due)
        step.call = keeper
        return step

    def _adopt(self, call: Call[R]) -> Call[R]:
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
