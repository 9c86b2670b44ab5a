"""Durable workflows: an `async def` whose steps are jobs, and which outlives the worker that runs it.

A *run* is one job of a workflow. When a worker starts that job, it hands it to a keeper instead of a handler. The
keeper runs the coroutine until it awaits a step, stores the step in the run's *history*, and enqueues the step's job in
the same commit. When that job ends, it stores its outcome and sends the keeper a message. The keeper then resumes the
coroutine: from a cache if this worker still has it, or else by replaying it against the history.

Read `flow.py` first (what a workflow's code sees), then `keeper.py` (one turn) and `replay.py`. The other files are:

- What runs the code: `step`, `branches`, `execution`, `cache`.
- What is stored: `names`, `run_state`, `history`, `order`, `addresses`, `results`, `fingerprints`.
- How jobs reach the keeper: `declaration`, `hooks`.
- What every phase of the keeper uses: `turn`, `step_jobs`.
- The phase that runs the code: `running_phase`, with `matching`, `recording`, `cleanup` and `progress`.
- The other phases: `compensation` (with `undo_functions`), `retries`, `restarts`, `pruning`.
- Signals: `signals`, `signal_keeper`, `mailbox`, `answers`.
- Special cases: `followed_jobs`, `fanout`, `deadlocks`.
- What people see: `step_info` (for `app.steps`), `step_details` and `step_arguments`.
"""

from collections.abc import Callable, Coroutine
from datetime import timedelta
from functools import partial
from typing import Any, Concatenate, Final, ParamSpec, TypeVar, Unpack, overload

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.extend.hooks import MaintenanceStep
from duly.client.extend.keepers import Turn
from duly.client.extend.stages import Stage
from duly.client.jobs.control import clean_id
from duly.client.jobs.queries import places
from duly.client.serialization.codec import ValueCodec
from duly.client.tasks.definition import Definition, check_task_options
from duly.features.options import TaskOptions
from duly.features.workflow import fanout, hooks, retries, signal_keeper, signals
from duly.features.workflow.cache import ExecutionCache
from duly.features.workflow.declaration import Workflow, WorkflowDecorator, check_options, declared_names, stand_in_for
from duly.features.workflow.flow import Flow, WaitTimeout
from duly.features.workflow.names import (
    DECLARED_PREFIX,
    FAILED_STEP_NOTE,
    RUN_NOTE,
    STALLED_LINE,
    STEP_NOTE,
    keeper_kind,
    message_to,
)
from duly.features.workflow.signals import Signal
from duly.features.workflow.step import Step
from duly.features.workflow.step_info import StepInfo, steps_of
from duly.model.clock import NEVER, SECOND, after
from duly.model.errors import InvalidOption
from duly.model.notes import decode_notes
from duly.model.reads import JobsInLane
from duly.model.writes import Put
from duly.runtime.procedures import Procedure, Request, read

__all__ = ["Flow", "Signal", "Step", "StepInfo", "WaitTimeout", "Workflow", "Workflows"]

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_SIGNALS_ARE_KEPT: Final = timedelta(days=7)
_DAY: Final = 24 * 3600
_NAMES_ARE_KEPT: Final = 28 * _DAY
_PAGE: Final = 500


class Workflows:
    """An app's workflows and signals. It provides `app.workflow`, `app.signal` and `app.steps`."""

    def __init__(self, core: Core) -> None:
        self._core = core
        core.hooks.unrepeatable.append(signals.is_unrepeatable)
        self._executions = ExecutionCache()
        self.signals: dict[str, Signal[Any]] = {}
        """The declared signals, by name."""
        core.hooks.on_start(hooks.hand_to_keeper, hooks.is_workflow, stage=Stage.ADMITTED)
        core.hooks.on_start(fanout.hold_if_stopped, fanout.must_record_start, stage=Stage.ADMITTED)
        core.hooks.on_move(partial(hooks.on_run_move, core), RUN_NOTE, stage=Stage.ADMITTED)
        core.hooks.on_move(partial(hooks.on_step_move, core), STEP_NOTE, stage=Stage.ADMITTED)
        core.hooks.on_move(retries.on_failed_step_move, FAILED_STEP_NOTE, stage=Stage.ADMITTED)
        core.hooks.on_claim.append(fanout.check_claimed)
        core.hooks.on_worker.append(self._on_worker)

    @overload
    def declare(
        self, function: Callable[Concatenate[Flow, P], Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]
    ) -> Workflow[P, R]: ...
    @overload
    def declare(self, /, **options: Unpack[TaskOptions]) -> WorkflowDecorator: ...
    def declare(self, function: Any = None, /, **options: Any) -> Any:
        """Make an `async def` a workflow: `@app.workflow`, or with the options of `@app.task`."""
        core = self._core
        check_task_options(options, core.hooks.task_options)
        check_options(options)
        if function is None:
            return lambda function: self.declare(function, **options)
        definition = core.declare(stand_in_for(function), options)
        # The producer is made first, so that enqueues do not carry the option below, which only workers need.
        workflow: Workflow[..., Any] = Workflow(core, definition)
        definition.options = definition.options.changed(extra=definition.options.extra | {RUN_NOTE: function})
        definition.needs_slot = False
        for name in (definition.name, *definition.aliases):
            for version in range(1, definition.version + 1):
                core.hooks.keepers[keeper_kind(name, version)] = partial(self._run_turn, definition)
        core.hooks.keepers[signals.KIND] = signal_keeper.run_turn
        return workflow

    @overload
    def signal(self, name: str, *, keep: Duration = ..., carry_over: bool = ...) -> Signal[None]: ...
    @overload
    def signal(self, name: str, value: type[T], *, keep: Duration = ..., carry_over: bool = ...) -> Signal[T]: ...
    def signal(
        self, name: str, value: Any = None, *, keep: Duration = _SIGNALS_ARE_KEPT, carry_over: bool = False
    ) -> Signal[Any]:
        """Declare a signal whose values have the type `value`. One that no workflow takes is dropped after `keep`.

        With `carry_over`, a signal that one run has not taken may answer a later run with the same key.
        """
        name = checks.name("a signal's name", name)
        try:
            codec = ValueCodec("value", value, "Give the signal that type.")
        except TypeError as error:
            raise InvalidOption(f"the signal {name} cannot carry that type: {error}.") from None
        carry_over = checks.choice("carry_over", carry_over, (False, True))
        self.signals[name] = Signal(self._core, name, codec, checks.duration("keep", keep, zero=False), carry_over)
        return self.signals[name]

    def steps(self, id: str, *, after: int = 0, limit: int | None = None) -> list[StepInfo]:
        """Return the steps of a workflow's job, in the order in which they began. They are kept as long as the job.

        The list starts after step number `after`, and has at most `limit` steps.
        """
        return self._core.client.run(steps_of(self._core, clean_id(id), after, limit))

    def _run_turn(self, definition: Definition, turn: Turn) -> Procedure[None]:
        from duly.features.workflow.keeper import run_turn  # it needs asyncio, which producers need not load

        return run_turn(self._core, definition, self._executions, turn)

    def _on_worker(self) -> MaintenanceStep | None:
        """Return a new worker's maintenance step, which expires cached coroutines and, once, wakes stalled runs.

        It also stores the names of the workflows, once a day.
        """
        if signals.KIND not in self._core.hooks.keepers:
            return None
        self._executions.drop_expired(NEVER)
        is_new, declared_at = True, 0

        def maintain() -> Procedure[None]:
            nonlocal is_new, declared_at
            self._executions.drop_expired(now := self._core.client.clock())
            if is_new:
                is_new = False
                yield from self._wake_stalled()
            if now - declared_at > _DAY * SECOND:
                keys = [DECLARED_PREFIX + name for name in declared_names(self._core)]
                yield Request([Put(key, b"", expires=after(_NAMES_ARE_KEPT)) for key in keys])
                declared_at = now

        return maintain

    def _wake_stalled(self) -> Procedure[None]:
        """Give each stalled run another turn, since this worker may have the code that it is waiting for."""
        for line in (yield from places("held", STALLED_LINE)):
            after = None
            while line.removeprefix(STALLED_LINE) in self._core.tasks:
                if not (jobs := (yield from read(JobsInLane("held", line, _PAGE, after)))):
                    break
                yield Request([message_to(job, decode_notes(job.notes)) for job in jobs])
                after = jobs[-1].cursor
