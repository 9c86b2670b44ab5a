"""Drives a workflow's coroutine in this process, without an event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from traceback import walk_tb
from typing import Any, NoReturn

from duly.client.serialization.codec import DECODE_ERRORS
from duly.client.serialization.errors import explain
from duly.features.workflow.flow import Flow, Step, WaitTimeout
from duly.features.workflow.history import Outcome, StepRecord
from duly.model.errors import DulyError, InvalidValue, JobCancelled, JobFailed, JobNotFound
from duly.model.notes import Error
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

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self.misuse: Mismatch | None = None
        """The error that was raised. It is kept, since the workflow's own `except` may swallow it."""

    def __getattr__(self, name: str) -> NoReturn:
        self.misuse = self.misuse or _foreign_await(self._flow)
        raise self.misuse


class Execution:
    """One run's coroutine, suspended where it last awaited a step.

    It can be ahead of the store, because the turn that advanced it may have failed to commit. The next turn finds out
    by comparing `turn_id` with the stored one.
    """

    def __init__(
        self, flow: Flow, body: Callable[[], Coroutine[Any, Any, Any]], generation: tuple[int, int], permits: list[str]
    ) -> None:
        self.flow = flow
        self.generation = generation  # see `RunState.generation`
        self.permits = permits  # the keys of the limits whose permits the run and its parents hold
        self.job: Row | None = None  # the run's job, as it was last read
        self.outer_runs: list[str] = []  # the runs whose fan-out this one is in; their cancel stops its steps too

        # How far the store is known to have got, and how far it has got if the turn `turn_id` committed.
        self.turn_id = ""
        self.committed_steps = self.pending_steps = 0
        self.committed_failures = self.pending_failures = 0  # those of `flow.failures` that are recorded as caught
        # The message of that turn, if it was an inline turn. Unless the turn committed, the message may be untrue.
        self.unconfirmed_message = b""
        self.known_unfinished: Step[Any] | None = None  # the step for which that turn found no outcome

        # Where the code is: it awaits a step, or it has ended with a result or an error.
        self.awaited: Step[Any] | None = None
        self.result: Any = None
        self.error: BaseException | None = None

        self.context = Context()
        self._resumed = 0  # how many steps have been given their outcomes
        self._loop = _NoLoop(flow)
        self._coroutine = _run_and_await_steps(flow, body)

    def advance(self) -> None:
        """Run the code until it ends, or awaits a step that has no outcome yet. Raises `Mismatch`."""
        self.awaited, flow, outer = None, self.flow, asyncio._get_running_loop()
        asyncio._set_running_loop(self._loop)  # type: ignore[arg-type]
        flow.is_advancing, is_foreign = True, False
        try:
            awaited = self.context.run(self._coroutine.send, None)
        except StopIteration as end:
            self.result = end.value
        except BaseException as error:
            self.error, is_foreign = error, _is_from_asyncio(error)
        else:
            self.awaited = awaited
            is_foreign = not isinstance(awaited, Step) or flow.steps[awaited.index : awaited.index + 1] != [awaited]
        finally:
            flow.is_advancing = False
            asyncio._set_running_loop(outer)
        if is_foreign or self._loop.misuse:
            raise self._loop.misuse or _foreign_await(flow)

    def resume(self, step: Step[Any], outcome: Outcome) -> None:
        """Give the awaited step its outcome, and `advance`."""
        result, succeeded = None, outcome.state == "done" and not outcome.error
        if succeeded and step.decode:
            try:
                result = step.decode(outcome.result)
            except DECODE_ERRORS as error:
                summary = f"the stored result of step {step.index + 1} ({step.record}) does not fit its annotation"
                raise Mismatch(summary, explain(error)) from None
        step.ended = (outcome.at, result, None if succeeded else _error_of(step, outcome))
        self._resumed += 1
        self.advance()

    @property
    def is_fanning_out(self) -> bool:
        """Whether the code has begun several steps whose ends it has not seen."""
        return len(self.flow.steps) - self._resumed > 1

    @property
    def sole_awaited_job(self) -> str:
        """The id of the awaited step's job if every other step has ended, or else ""."""
        step = self.awaited
        return step.record.job if step and step.record and self._resumed == len(self.flow.steps) - 1 else ""

    def fatal_steps(self) -> list[Step[Any]]:
        """Return the steps whose errors ended the code, directly or as the cause of another error."""
        chain: set[int] = set()
        errors = [self.error] if self.error else []
        for error in errors:
            if id(error) not in chain:
                chain.add(id(error))
                errors += filter(None, (error.__cause__, error.__context__))
                errors += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        return [step for step in self.flow.failures if step.ended and id(step.ended[2]) in chain] if chain else []

    def close(self) -> None:
        with suppress(BaseException):
            self.context.run(self._coroutine.close)


async def _run_and_await_steps(flow: Flow, body: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    """Run the workflow, and then await every job that it started, so that none outlives it or fails unseen."""
    result = await body()
    for step in flow.steps:
        if step.kind == "run" and not (step.is_error_handled and step.ended):
            with suppress(*([DulyError] if step.is_error_handled else [])):
                await step
    return result


def _is_from_asyncio(error: BaseException) -> bool:
    """Whether asyncio raised this. Some of its parts, such as task groups, fail before they touch the loop."""
    *_, (frame, _) = walk_tb(error.__traceback__)
    return bool(frame.f_globals.get("__package__") == "asyncio")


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


def _foreign_await(flow: Flow) -> Mismatch:
    """Return the error for code that uses asyncio, or awaits something that is not a step."""
    step = flow.steps[-1] if flow.steps else None
    last = f"after step {step.index + 1} ({StepRecord(step.kind, 0, step.name)})" if step else "before step 1"
    return Mismatch(
        f"{last}, the workflow uses asyncio or awaits something that is not from `flow`. Move that into a task and "
        "use flow.run, or use flow.sleep and flow.all."
    )
