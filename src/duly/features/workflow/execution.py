"""A workflow's coroutine, as far as it has got in this process."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from traceback import walk_tb
from typing import Any, NoReturn

from duly.client.serialization.codec import DECODE_ERRORS, explain
from duly.features.workflow.flow import Flow, Step, WaitTimeout
from duly.features.workflow.history import Outcome, StepRecord
from duly.model.errors import DulyError, InvalidValue, JobCancelled, JobFailed, JobNotFound
from duly.model.notes import Error
from duly.model.rows import Row


class Mismatch(BaseException):
    """The code cannot go on from its history. `detail` may quote a validator, so logs show only the `summary`."""

    def __init__(self, summary: str, detail: str = "") -> None:
        super().__init__(f"{summary}: {detail}" if detail else summary)
        self.summary = summary


class _NoLoop:
    """Stands in as the running loop, so that any use of asyncio is caught at once, and can start nothing."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self.misuse: Mismatch | None = None
        """Kept here too, since the workflow's own `except` may swallow it."""

    def __getattr__(self, name: str) -> NoReturn:
        self.misuse = self.misuse or _foreign_await(self._flow)
        raise self.misuse


class Execution:
    """`token` is that of the last turn here, which may not have committed.

    The store is known to have `agreed` steps, and marks for `noted` failures. If that turn did commit, it has `offered`
    and `noting`. `permits` are those that the run and its parents hold. `job` is the run's, as it was last read.
    `outer_runs` are the runs above this one in a fan-out, whose cancel also stops this one's steps.
    """

    def __init__(
        self, flow: Flow, body: Callable[[], Coroutine[Any, Any, Any]], generation: tuple[int, int], permits: list[str]
    ) -> None:
        self.flow = flow
        self.job: Row | None = None
        self.generation = generation
        self.permits = permits
        self.outer_runs: list[str] = []
        self.committed_steps = self.pending_steps = self.committed_failures = self.pending_failures = 0
        self.turn_id = ""
        self.unconfirmed_message = b""
        """The news of the last turn, if that was an early one. Unless it committed, that may be untrue."""
        self._resumed = 0
        self.awaited: Step[Any] | None = None
        self.known_unfinished: Step[Any] | None = None
        """The step whose outcome the last turn looked for, and did not find."""
        self.result: Any = None
        self.error: BaseException | None = None
        self.context = Context()
        self._loop = _NoLoop(flow)
        self._coroutine = _run_and_await_steps(flow, body)

    def advance(self) -> None:
        """Run until the code awaits a step that has not ended here, or ends. Raises `Mismatch`."""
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
        """End the step that the code awaits, and `advance`."""
        result = None
        if outcome.state == "done" and step.decode and not outcome.error:
            try:
                result = step.decode(outcome.result)
            except DECODE_ERRORS as error:
                mismatch = f"the stored result of step {step.index + 1} ({step.record}) does not fit its annotation"
                raise Mismatch(mismatch, explain(error)) from None
        step.ended = (outcome.at, result, _error_of(step, outcome))
        self._resumed += 1
        self.advance()

    @property
    def is_fanning_out(self) -> bool:
        """Whether the code has begun several steps whose ends it has not seen."""
        return len(self.flow.steps) - self._resumed > 1

    @property
    def sole_awaited_job(self) -> str:
        """The job of the step that the code awaits, if every other step has ended."""
        step = self.awaited
        return step.record.job if step and step.record and self._resumed == len(self.flow.steps) - 1 else ""

    def fatal_steps(self) -> list[Step[Any]]:
        """Those whose errors the code has ended on, even if it caught them first."""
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
    """No job that a workflow has started outlives it, and none fails unseen."""
    result = await body()
    for step in flow.steps:
        if step.kind == "run" and not (step.is_error_handled and step.ended):
            with suppress(*([DulyError] if step.is_error_handled else [])):
                await step
    return result


def _is_from_asyncio(error: BaseException) -> bool:
    """Some of it, such as a task group, gives up before it touches the loop."""
    *_, (frame, _) = walk_tb(error.__traceback__)
    return bool(frame.f_globals.get("__package__") == "asyncio")


def _error_of(step: Step[Any], outcome: Outcome) -> DulyError | None:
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
    step = flow.steps[-1] if flow.steps else None
    last = f"after step {step.index + 1} ({StepRecord(step.kind, 0, step.name)})" if step else "before step 1"
    return Mismatch(
        f"{last}, the workflow uses asyncio or awaits something that is not from `flow`. Move that into a task and "
        "use flow.run, or use flow.sleep and flow.all."
    )
