"""Feeds a workflow's code the stored outcomes of its steps, for as long as it has any to take."""

from collections.abc import Iterable
from functools import partial
from heapq import heappop, heappush
from typing import Any

from duly.features.workflow import matching, order
from duly.features.workflow.execution import Execution
from duly.features.workflow.history import Outcome, StepRecord
from duly.features.workflow.results import ResultReader
from duly.features.workflow.step import Step
from duly.features.workflow.turn import OutOfTime, WorkflowTurn
from duly.model.clock import NEVER, began_by
from duly.runtime.procedures import Procedure


class Replay:
    """The part of a turn that advances the code. It begins no step.

    Before the first fork, the code awaits one step at a time. After it, steps get their outcomes in the stored order,
    and past the end of that, in the order in which they ended.

    `is_current` says that the run's last committed turn was this execution's. Then only this turn's messages are new to
    it.
    """

    def __init__(self, workflow: WorkflowTurn, execution: Execution, is_current: bool) -> None:
        self._workflow = workflow
        self._execution = execution
        self._is_current = is_current
        self._results: ResultReader | None = None
        self._to_follow: list[int] = []  # what is left of the stored order, with the next index last
        self._ended: list[tuple[int, int, Step[Any], Outcome]] | None = None  # a heap of awaited steps with outcomes

    def catch_up(self, most_steps: int = NEVER) -> Procedure[bool]:
        """Advance the code as far as the known outcomes allow, or until it has made `most_steps` recorded steps.

        Return False if the turn ran out of time first. Raises `Mismatch` and `Diverged`.
        """
        workflow, execution, run = self._workflow, self._execution, self._workflow.run
        scheduler = execution.scheduler
        # If this step has ended since, a message says so. That saves a read each time that another step ends first.
        unfinished, execution.known_unfinished = execution.known_unfinished if self._is_current else None, None
        if self._is_current:
            execution.confirmed_order = len(execution.order)
        if execution.confirmed_order < run.resumed:
            self._to_follow = (yield from order.load(workflow, execution))[::-1]
        try:
            while True:
                if scheduler.unmatched:
                    yield from matching.match_steps(workflow, execution)
                if len(execution.recorded) >= most_steps:
                    break
                if scheduler.has_forked:
                    step, outcome = yield from self._next_of_branches()
                elif (step := next(iter(scheduler.awaited), None)) and step.record:
                    if not (outcome := self._outcome(step)) and step is not unfinished:
                        yield from self._read_outcomes([step])
                        outcome = self._outcome(step)
                    execution.known_unfinished = None if outcome else step
                else:
                    break
                if not (step and outcome):
                    break
                if outcome.result_apart:
                    self._results = self._results or ResultReader()
                    outcome = yield from self._results.fill_in(outcome)
                workflow.turn.run_on_worker_thread(partial(execution.resume, step, outcome))
                if self._to_follow and execution.order:  # the stored order begins after the first fork
                    self._to_follow.pop()
                    execution.confirmed_order += 1
        except OutOfTime:
            run.pauses += 1
            workflow.turn.schedule()
            execution.has_caught_up = False
            return False
        run.pauses, execution.has_caught_up = 0, True
        return True

    @property
    def is_past_stored_order(self) -> bool:
        return not self._to_follow

    def _next_of_branches(self) -> Procedure[tuple[Step[Any], Outcome] | tuple[None, None]]:
        """Choose the awaited step that gets its outcome next, if any has one."""
        workflow, execution, scheduler = self._workflow, self._execution, self._execution.scheduler
        if self._to_follow:
            if (step := execution.recorded.get(self._to_follow[-1])) and step in scheduler.awaited:
                if not (outcome := self._outcome(step, has_ended=True)):
                    upcoming = map(execution.recorded.get, self._to_follow[-workflow.next_page_size() :])
                    yield from self._read_outcomes(list(filter(None, upcoming)))
                    outcome = self._outcome(step)
                if outcome:
                    return step, outcome
            if not workflow.run.order_is_old:
                yield from matching.skipped(workflow, execution, self._to_follow[-1])
            self._to_follow.clear()

        unchecked: Iterable[Step[Any]] = scheduler.newly_awaited
        if self._ended is None:
            self._ended, unchecked = [], self._may_have_ended()
        steps = [step for step in dict.fromkeys(unchecked) if step.record and step in scheduler.awaited]
        scheduler.newly_awaited = []
        yield from self._read_outcomes([step for step in steps if step.kind != "sleep" and not self._outcome(step)])
        for step in steps:
            if outcome := self._outcome(step):
                heappush(self._ended, (outcome.at, step.serial, step, outcome))
        while self._ended:
            *_, step, outcome = heappop(self._ended)
            if step.ended is None:  # or it has lost a race meanwhile
                return step, outcome
        return None, None

    def _may_have_ended(self) -> Iterable[Step[Any]]:
        """Return the steps to look at first in a turn. Of thousands that are awaited, messages name the few."""
        workflow, execution = self._workflow, self._execution
        if workflow.announced_before is None or not execution.has_caught_up:
            return execution.scheduler.awaited
        announced = map(execution.recorded.get, (*workflow.announced_before, *workflow.announced()))
        return [*filter(None, announced), *(step for step in execution.scheduler.awaited if step.kind == "sleep")]

    def _outcome(self, step: Step[Any], has_ended: bool = False) -> Outcome | None:
        """Return a step's outcome if that is known without a read."""
        assert step.record is not None
        if step.kind == "sleep":
            return Outcome("done", step.record.due) if has_ended or self._has_slept(step, step.record) else None
        return self._workflow.history.outcome(step.index, step.record)

    def _has_slept(self, step: Step[Any], record: StepRecord) -> bool:
        """Whether a sleep is over. One for a duration restarts if the clock is set back to before it began."""
        workflow, run, now = self._workflow, self._workflow.run, self._workflow.turn.now
        if step.due <= 0 and began_by(record.began, now) != record.began and step.index not in run.wakes:
            if record.due <= run.latest:
                return True
            run.wakes[step.index] = now + record.due - record.began
            workflow.turn.schedule(run.wakes[step.index])
        if min(record.due, run.wakes.get(step.index, NEVER)) <= now:
            return True
        if now < record.due <= run.latest:  # its message may have come before the clock was set back
            workflow.turn.schedule(record.due)
        return False

    def _read_outcomes(self, steps: list[Step[Any]]) -> Procedure[None]:
        """Read the outcomes that this turn has not looked for. For one step, also read those of the next."""
        history = self._workflow.history
        steps = [step for step in steps if step.kind != "sleep" and step.index not in history.outcomes_read]
        if len(steps) == 1:
            first = steps[0].serial
            steps = self._execution.scheduler.steps[first : first + self._workflow.next_page_size()]
        yield from history.load_outcomes(
            [(step.index, step.record) for step in steps if step.record and not step.ended]
        )
