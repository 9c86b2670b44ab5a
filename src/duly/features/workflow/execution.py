"""An execution is a run's code in this process's memory, with what is known of how far the store agrees with it."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.enqueue.tenant_inheritance import call_for_tenant
from duly.client.error_text import describe, locate
from duly.client.retry import Snooze
from duly.client.serialization.codec import DECODE_ERRORS
from duly.client.serialization.errors import explain
from duly.client.tasks.definition import Definition
from duly.features.gates.long_running import gates_held
from duly.features.unique import keys as unique
from duly.features.workflow import fanout
from duly.features.workflow.branches import Code, ForeignAwait, Scheduler
from duly.features.workflow.flow import Flow, Restart, WaitTimeout
from duly.features.workflow.history import Outcome, StepRecord
from duly.features.workflow.names import RUN_NOTE
from duly.features.workflow.run_state import RunState
from duly.features.workflow.step import Step
from duly.features.workflow.step_jobs import permits_in, stored_undo
from duly.model.errors import DulyError, InvalidOption, InvalidValue, JobCancelled, JobFailed, JobNotFound
from duly.model.notes import Error, decode_notes
from duly.model.rows import Row


class Mismatch(BaseException):
    """The workflow's code does not match its history, so the run cannot go on.

    `detail` may quote a validator, and so a job's data. Logs show only the `summary`.
    """

    def __init__(self, summary: str, detail: str = "") -> None:
        super().__init__(f"{summary}: {detail}" if detail else summary)
        self.summary = summary


class _NoLoop:
    """A stand-in for the running event loop, so that any use of asyncio fails at once and starts nothing."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.misuse: Mismatch | None = None
        """The error that was raised. It is kept, since the workflow's own `except` may swallow it."""

    def __getattr__(self, name: str) -> NoReturn:
        self.misuse = self.misuse or _foreign_await(self._scheduler)
        raise self.misuse


class Execution:
    """One run's code, suspended where its branches last awaited steps.

    It can be ahead of the store, because the turn that advanced it may have failed to commit. The next turn finds out
    by comparing `turn_id` with the stored one.
    """

    def __init__(self, core: Core, definition: Definition, job: Row, run: RunState) -> None:
        """`job` must have its body. Raises `Mismatch` if that does not fit the workflow's parameters."""
        notes = decode_notes(job.notes)
        try:
            body = definition.current_body(job.body or b"", notes.version)
            args, kwargs = definition.signature.split(definition.signature.load(body))
        except Exception as error:
            raise Mismatch(f"its stored arguments do not fit {definition.name}", explain(error)) from None
        self.flow = flow = Flow(job, notes, run.started, core, definition)
        self.scheduler = flow.scheduler
        self.generation = run.generation
        self.first_job = job
        self.job: Row | None = None  # the run's job, as it was last read
        self.permits = permits_in(notes)  # the keys of the limits whose permits the run and its parents hold
        self.outer_runs = fanout.outer_runs(notes)  # those whose fan-out this one is in; their cancel stops its steps
        self.is_exclusive = unique.FEATURE in notes.features or bool(gates_held(notes))

        # Which steps the history has (see `matching`)
        self.recorded: dict[int, Step[Any]] = {}  # by index
        self.unbegun: deque[Step[Any]] = deque()  # those that it lacks
        self.scanned = 0  # the history below this index has been searched for the steps of branches
        self.unclaimed: dict[tuple[str, int], int] = {}  # the indices found there, by branch and position

        # The last turn that ran this code, the turn before that, and what the last has stored if it committed
        self.turn_id = self.previous_turn_id = ""
        self.just_begun: list[Step[Any]] = []
        self.edited: dict[Step[Any], None] = {}  # the steps whose records have changed
        self.order: list[int] = []  # the indices of the steps that were given their outcomes since the first fork
        self.confirmed_order = 0  # how many of those the store is known to agree with
        # The message of that turn, if it was an inline turn. Unless the turn committed, the message may be untrue.
        self.unconfirmed_message = b""
        self.known_unfinished: Step[Any] | None = None  # before any fork, the step for which it found no outcome
        self.has_caught_up = False  # it looked for the outcome of every awaited step
        self.failures_noted = 0

        self._loop = _NoLoop(self.scheduler)
        root = self.scheduler.root
        function = definition.options.extra[RUN_NOTE]
        root.code = _run_and_await_steps(self.scheduler, partial(function, flow, *args, **kwargs))
        if tracer := core.ports.tracer:
            root.context.run(tracer.mute)

    @property
    def error(self) -> BaseException | None:
        """The error with which the code has ended, if it has."""
        return self.scheduler.end[1] if self.scheduler.end else None

    def advance(self) -> None:
        """Run the code until it ends, or awaits only steps that have no outcomes yet. Raises `Mismatch`."""
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self._loop)  # type: ignore[arg-type]
        try:
            self.scheduler.advance()
        except ForeignAwait:
            raise self._loop.misuse or _foreign_await(self.scheduler) from None
        finally:
            asyncio._set_running_loop(outer)
        if self._loop.misuse:
            raise self._loop.misuse

    def resume(self, step: Step[Any], outcome: Outcome) -> None:
        """Give an awaited step its outcome, and `advance`."""
        assert step.record is not None
        succeeded = outcome.state == "done" and not outcome.error
        result = _result_of(step, outcome) if succeeded else None
        if succeeded and step.record.undo_by_result:
            self.make_undo(step, outcome)
        if self.scheduler.has_forked:
            self.order.append(step.index)
        self.scheduler.end_step(step, outcome.at, result, None if succeeded else _error_of(step, outcome))
        self.advance()

    def make_undo(self, step: Step[Any], outcome: Outcome) -> None:
        """Call a step's undo function with its result, and put the call in its record. Raises `Mismatch`."""
        result, undo = _result_of(step, outcome), step.undo
        try:
            if callable(undo):
                # Every enqueue asks for its tenant first, so this refuses one before anything is stored.
                undo = self.scheduler.root.context.run(call_for_tenant, _refuse_enqueue, undo, result)
                undo = None if undo is None else self.flow.adopt(undo)
        except Exception as error:
            summary = f"the undo function of step {step.index + 1} ({step.record}) raises {locate(error)}"
            raise Mismatch(summary, describe(error).message) from None
        self.edit(step, undo=undo and stored_undo(undo), undo_by_result=False)

    def edit(self, step: Step[Any], **changes: Any) -> None:
        """Change a step's record. Turns store it until one is known to have committed."""
        assert step.record is not None
        step.record = replace(step.record, **changes)
        self.edited[step] = None

    @property
    def is_fanning_out(self) -> bool:
        """Whether the code has begun several steps whose ends it has not seen."""
        return self.scheduler.open_steps > 1

    @property
    def sole_awaited_job(self) -> str:
        """The id of the awaited step's job if every other step has ended, or else ""."""
        step = next(iter(self.scheduler.awaited), None) if self.scheduler.open_steps == 1 else None
        return step.record.job if step and step.record else ""

    def fatal_steps(self) -> list[Step[Any]]:
        """Return the steps whose errors ended the code, directly or as the cause of another error."""
        chain: set[int] = set()
        errors = [self.error] if self.error else []
        for error in errors:
            if id(error) not in chain:
                chain.add(id(error))
                errors += filter(None, (error.__cause__, error.__context__))
                errors += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        failures = self.scheduler.failures if chain else []
        return [step for step in failures if step.ended and id(step.ended[2]) in chain]

    def close(self) -> None:
        """Close the code. Steps hold the scheduler, and that cycle would keep every result until a full collection."""
        self.scheduler.root.close()
        self.scheduler.steps.clear()


async def _run_and_await_steps(scheduler: Scheduler, body: Callable[[], Code]) -> Any:
    """Run the workflow, and then await every job that it started, so that none outlives it or fails unseen."""
    try:
        result = await body()
    except Restart as restart:
        result = restart.with_traceback(None)
    except Snooze as snooze:
        raise InvalidOption("a workflow cannot snooze. Write `await flow.sleep(...)` instead.") from snooze
    for step in scheduler.steps:
        if step.kind == "run" and not (step.is_dropped or (step.is_error_handled and step.ended)):
            with suppress(*([DulyError] if step.is_error_handled else [])):
                await step
    if scheduler.open_steps:
        scheduler.drop([step for step in scheduler.steps if step.kind == "wait"], scheduler.root)
    return result


def _refuse_enqueue() -> NoReturn:
    raise InvalidOption("an undo function must not enqueue. Return the call instead, as in refund.bind(charge.id).")


def _result_of(step: Step[Any], outcome: Outcome) -> Any:
    try:
        return step.decode(outcome.result) if step.decode else None
    except DECODE_ERRORS as error:
        summary = f"the stored result of step {step.index + 1} ({step.record}) does not fit its annotation"
        raise Mismatch(summary, explain(error)) from None


def _error_of(step: Step[Any], outcome: Outcome) -> DulyError | None:
    """Return the error that awaiting a step raises, given that it has not succeeded."""
    which = f"step {step.index + 1} ({step.record})"
    if outcome.state == "dead":
        error = outcome.error or Error("JobFailed", "")
        failed = JobFailed(outcome.job, outcome.reason or "FAILED", error.type, error.message, error.traceback)
        failed.add_note(f"That was {which}.")
        return failed
    if outcome.state == "done" and outcome.error:
        return InvalidValue(f"job {outcome.job}, which is {which}, is done, but has no result: {outcome.error.message}")
    if outcome.state == "cancelled":
        return JobCancelled(f"job {outcome.job}, which is {which}, was cancelled.")
    if outcome.state == "removed":
        return JobNotFound(f"job {outcome.job}, which is {which}, was removed.")
    return WaitTimeout(f"{which} timed out.") if outcome.state == "timeout" else None


def _foreign_await(scheduler: Scheduler) -> Mismatch:
    """Return the error for code that uses asyncio, or awaits something that is not a step."""
    step = scheduler.steps[-1] if scheduler.steps else None
    last = f"after step {step.serial + 1} ({StepRecord(step.kind, 0, step.name)})" if step else "before step 1"
    return Mismatch(
        f"{last}, the workflow uses asyncio or awaits something that is not from `flow`. Move that into a task and "
        "use flow.run, or use flow.sleep and flow.all."
    )
