"""Replays a workflow's code against its history, and records the steps that are new."""

from functools import partial
from time import monotonic
from typing import Any, Final

from msgspec import Raw, json
from msgspec.structs import replace

from duly.client.error_text import locate
from duly.client.tasks.call import Call
from duly.features.workflow import fingerprints, retries, signals, step_jobs
from duly.features.workflow.execution import Execution, Mismatch
from duly.features.workflow.flow import Step
from duly.features.workflow.history import Outcome, StepRecord, Undo
from duly.features.workflow.results import ResultReader
from duly.features.workflow.turn import WorkflowTurn
from duly.model.clock import NEVER, began_by, resolve
from duly.model.writes import Put
from duly.runtime.procedures import Procedure

# Hundreds of keepers may share a worker's thread, and each must commit before its claim lapses. So a turn that has
# lasted this many seconds does the least that it can, and leaves the rest to the next.
TIME_BUDGET = 0.25
_FEWEST_STEPS: Final = 16  # that a turn records, however long it takes
_MOST_STEPS: Final = 1000
_MOST_BYTES: Final = 8 * 2**20
_FIRST_PAGE: Final = 8  # the history is read in pages that grow, since most turns need little of it
_LAST_PAGE: Final = 1024
_OPTIONS_OF_AN_UNDO: Final = ("version", "queue", "priority", "timeout", "retry", "due", "label", "tenant", "meta")


class _OutOfTime(Exception):
    """The turn has used its time, so the replay goes on in the next."""


class Replay:
    """The part of a turn that feeds stored outcomes to the coroutine, and stores the steps that it makes.

    `is_current` says that the run's last committed turn was this execution's. Then only this turn's messages are new to
    it.
    """

    def __init__(self, workflow: WorkflowTurn, execution: Execution, is_current: bool) -> None:
        self._workflow = workflow
        self._execution = execution
        self._page = _FIRST_PAGE
        self._results = ResultReader()
        self._outcomes_read = range(0)
        # If this step has ended since, a message says so. That saves a read each time that another step ends first.
        self._known_unfinished = execution.known_unfinished if is_current else None
        execution.known_unfinished = None
        if is_current:
            execution.committed_steps = execution.pending_steps
            execution.committed_failures = execution.pending_failures
        execution.pending_failures = execution.committed_failures

    def catch_up(self) -> Procedure[bool]:
        """Advance the code as far as the known outcomes allow. Raises `Mismatch`.

        Return whether the code has ended, with nothing left to record.
        """
        workflow, execution, run = self._workflow, self._execution, self._workflow.run
        try:
            while (is_reconciled := (yield from self._reconcile())) and (step := execution.awaited):
                if (outcome := self._outcome(step) or (yield from self._read_outcome(step))) is None:
                    execution.known_unfinished = step
                    break
                if outcome.result_apart:
                    outcome = yield from self._results.fill_in(outcome)
                workflow.turn.run_on_worker_thread(partial(execution.resume, step, outcome))
        except _OutOfTime:
            # The next turn gets twice as long, so the replay ends even if the coroutine is never found in the cache.
            run.pauses += 1
            workflow.turn.schedule()
            return False
        run.pauses = 0
        ended = execution.awaited is None and (is_reconciled or execution.error is not None)
        if ended and (index := len(execution.flow.steps)) < run.reached:
            yield from workflow.history.load(range(index, index + 1))
            how = f"raises {locate(execution.error)}" if execution.error else "returns"
            raise Mismatch(f"step {index + 1} was {workflow.history.steps[index]}, but the code now {how} before it.")
        self._record_caught()
        return ended

    def _outcome(self, step: Step[Any]) -> Outcome | None:
        """Return a step's outcome if that is known without a read."""
        assert step.record is not None
        if step.kind == "sleep":
            return Outcome("done", step.record.due) if self._has_slept(step, step.record) else None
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

    def _read_outcome(self, step: Step[Any]) -> Procedure[Outcome | None]:
        """Read a step's outcome, with those of the steps after it, unless it is known to have none."""
        history, index = self._workflow.history, step.index
        was_read = index in history.steps or index in self._outcomes_read
        if was_read or step.kind == "sleep" or step is self._known_unfinished:
            return None
        self._outcomes_read = self._next_page(index)
        steps = self._execution.flow.steps[index : self._outcomes_read.stop]
        yield from history.load_outcomes([(each.index, each.record) for each in steps if each.record])
        return self._outcome(step)

    def _next_page(self, index: int) -> range:
        """Return the indices to read next, from `index` on. Raises `_OutOfTime`."""
        workflow, size = self._workflow, self._page
        if size > _FIRST_PAGE and monotonic() > workflow.began + TIME_BUDGET * 2**workflow.run.pauses:
            raise _OutOfTime
        self._page = min(size * 4, _LAST_PAGE)
        return range(index, min(index + size, workflow.run.steps))

    def _reconcile(self) -> Procedure[bool]:
        """Check the code's steps against the history, and record those that are new.

        Return True if every step was in the history already. If the code has failed, its new steps are not begun.
        """
        workflow, execution, run = self._workflow, self._execution, self._workflow.run
        steps, history, bytes_left = execution.flow.steps, workflow.history, _MOST_BYTES
        index = execution.pending_steps = execution.committed_steps
        made, awaits_new = 0, False
        while index < len(steps):
            step = steps[index]
            if index < run.steps and index not in history.steps:
                if made:
                    break  # a turn that has begun to record reads no further page
                yield from history.load(self._next_page(index))
            if (record := history.steps.get(index)) and not record.retry and self._fits(step, record):
                step.record = record
                if not made:
                    execution.committed_steps += 1
            else:
                is_full = made and (bytes_left <= 0 or self._has_made_enough(made))
                if execution.error or is_full or not (yield from self._record(step)):
                    break
                made += 1
                awaits_new |= step is execution.awaited
                bytes_left -= len(step.call.body) if isinstance(step.call, Call) else 0
            index = execution.pending_steps = index + 1
        run.steps, run.reached = max(run.steps, index), max(run.reached, index)
        if made and (index < len(steps) or not awaits_new):  # an older step that it awaits may have ended already
            workflow.turn.schedule()
        return not made and index == len(steps)

    def _has_made_enough(self, made: int) -> bool:
        return made >= _FEWEST_STEPS and (made >= _MOST_STEPS or monotonic() > self._workflow.began + TIME_BUDGET)

    def _fits(self, step: Step[Any], record: StepRecord) -> bool:
        """Whether the code's step is the recorded one. If not, raise `Mismatch`, unless a retry lets it be replaced."""
        run = self._workflow.run
        if not (difference := self._difference(step, record)):
            return True
        if record.epoch < run.epoch and run.replaceable_from is not None and step.index >= run.replaceable_from:
            return False
        raise Mismatch(f"step {step.index + 1} was {record}, but {difference}.")

    def _difference(self, step: Step[Any], record: StepRecord) -> str:
        """Describe how the code's step differs from the recorded one, or return "" if it does not."""
        tasks = self._workflow.core.tasks
        renamed = step.kind == "run" and record.name in tasks and tasks[record.name] is tasks.get(step.name)
        if record.kind != step.kind or (record.name != step.name and not renamed):
            return f"the code now has {replace(record, kind=step.kind, name=step.name)}"
        if record.version == _version_of(step) and not fingerprints.matches(step.call, record):
            return f"the code now gives it {'another key' if step.kind == 'wait' else 'other arguments'}"
        return ""

    def _record(self, step: Step[Any]) -> Procedure[bool]:
        """Begin a new step, and add its record to the turn. False if it must wait for a later turn."""
        workflow, turn, execution = self._workflow, self._workflow.turn, self._execution
        fingerprint, fields = fingerprints.fingerprint_of(step.call)
        record = StepRecord(
            step.kind, turn.now, step.name, fingerprint, _version_of(step), workflow.run.epoch, fields=fields
        )
        key, earlier = workflow.history.outcome_key(step.index, record), workflow.history.steps.get(step.index)
        if isinstance(step.call, Call):
            record.undo = self._undo_record(step.undo) if step.undo else None
            is_same = earlier is not None and earlier.retry and not self._difference(step, earlier)
            if earlier and is_same and (yield from retries.reuse_step(workflow, step.index, earlier, record)):
                earlier = None
            else:
                runs = [workflow.id, *execution.outer_runs] if execution.is_fanning_out else execution.outer_runs
                if not (yield from step_jobs.enqueue(workflow, step.call, key, execution.permits, record, runs)):
                    return False
        elif step.call:  # a wait for a signal
            record.due = resolve(step.due, turn.now) if step.due else NEVER
            turn.add(signals.message(step.call, signals.Waiting(workflow.address(key), record.due, turn.now)))
        else:  # a sleep
            record.due = resolve(step.due, turn.now)
            workflow.turn.schedule(record.due)
        if earlier and earlier.job:
            yield from retries.supersede(workflow, step.index, earlier, record)
        step.record = record
        turn.add(Put(workflow.history.step_key(step.index), json.encode(record)))
        return True

    def _record_caught(self) -> None:
        """Mark the failed steps that the code has caught, so that a retry of the run does not run them again."""
        execution = self._execution
        if not (failures := execution.flow.failures):
            return
        new = failures[execution.committed_failures :]
        changes = {step.index: True for step in new if step.record and not step.record.caught}
        changes |= {step.index: False for step in execution.fatal_steps()}
        execution.pending_failures = len(failures)
        for index, caught in changes.items():
            record = execution.flow.steps[index].record
            assert record is not None
            key = self._workflow.history.step_key(index)
            self._workflow.turn.add(Put(key, json.encode(replace(record, caught=caught))))

    def _undo_record(self, call: Call[Any]) -> Undo:
        """Return an undo's call as it is stored. Of features' options it keeps those that belong to a single job."""
        options, job_options = call.options, self._workflow.core.hooks.job_options
        extra = {name: value for name, value in options.extra.items() if name in job_options}
        copied = {name: getattr(options, name) for name in _OPTIONS_OF_AN_UNDO}
        return Undo(call.task, body=Raw(call.body), extra=extra, **copied)


def _version_of(step: Step[Any]) -> int:
    return step.call.options.version if isinstance(step.call, Call) else 1
