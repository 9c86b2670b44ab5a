"""Finds each step that the code makes in the history, and checks that it is the step that was recorded.

Until the code first forks, its nth step has index n. After that, steps get their indices as they begin, and are found
by their branch and their position in it. So a retry keeps a branch's finished steps, whatever other branches now do.
"""

from typing import Any

from msgspec.structs import replace

from duly.client.error_text import locate
from duly.client.tasks.call import Call
from duly.features.workflow import fingerprints
from duly.features.workflow.execution import Execution, Mismatch
from duly.features.workflow.history import StepRecord
from duly.features.workflow.step import Step
from duly.features.workflow.turn import WorkflowTurn
from duly.runtime.procedures import Procedure


def begin_turn(workflow: WorkflowTurn, execution: Execution, is_current: bool) -> None:
    """Take back what the execution's last turn did, unless that turn is the last to have committed."""
    if is_current:
        execution.edited.clear()
        if execution.scheduler.has_forked:
            execution.scanned = max(execution.scanned, execution.scheduler.steps_before_fork)
            for step in execution.just_begun:
                execution.unclaimed.pop(_place_of(step), None)
                execution.scanned += step.index == execution.scanned
    else:
        for step in reversed(execution.just_begun):
            del execution.recorded[step.index]
            step.record = None
            if step.position is not None:  # it may have had an index before that turn, which is still in `unclaimed`
                step.index = execution.unclaimed.get(_place_of(step), -1)
            execution.unbegun.appendleft(step)
        if execution.previous_turn_id != workflow.previous_turn_id:  # another turn may have begun any of them
            execution.scheduler.unmatched.extendleft(reversed(execution.unbegun))
            execution.unbegun.clear()
    execution.just_begun.clear()
    execution.previous_turn_id = workflow.previous_turn_id


def match_steps(workflow: WorkflowTurn, execution: Execution) -> Procedure[None]:
    """Give the code's new steps their records, or list them as unbegun. Raises `Mismatch` and `OutOfTime`."""
    unmatched, history = execution.scheduler.unmatched, workflow.history
    while unmatched:
        step = unmatched[0]
        if step.position is not None:
            step.index = yield from _find(workflow, execution, step)
        elif step.index < workflow.run.steps and step.index not in history.steps:
            yield from load_page(workflow, step.index)
        if (record := history.steps.get(step.index)) and not record.retry and _fits(workflow, step, record):
            step.record, execution.recorded[step.index] = record, step
            if execution.unclaimed:
                execution.unclaimed.pop(_place_of(step), None)
        else:
            execution.unbegun.append(step)
        unmatched.popleft()


def load_page(workflow: WorkflowTurn, index: int) -> Procedure[Any]:
    """Read the steps from `index` on, as many as are worth reading at once. Raises `OutOfTime`."""
    return workflow.history.load(range(index, min(index + workflow.next_page_size(), workflow.run.steps)))


def _find(workflow: WorkflowTurn, execution: Execution, step: Step[Any]) -> Procedure[int]:
    """Return the index of the record that has this step's branch and position, or -1. That record is loaded."""
    history, place = workflow.history, _place_of(step)
    execution.scanned = max(execution.scanned, execution.scheduler.steps_before_fork)
    while True:
        if (index := execution.unclaimed.get(place)) is not None:
            if index not in history.steps:
                yield from load_page(workflow, index)
            if history.steps[index]:
                return index
            del execution.unclaimed[place]  # another worker has moved it to a later index
        if (index := execution.scanned) >= workflow.run.steps:
            return -1
        if index not in history.steps:
            yield from load_page(workflow, index)
        if record := history.steps[index]:
            execution.unclaimed[record.branch, index if record.position is None else record.position] = index
        execution.scanned += 1


def _place_of(step: Step[Any]) -> tuple[str, int]:
    return step.branch, step.serial if step.position is None else step.position


def _fits(workflow: WorkflowTurn, step: Step[Any], record: StepRecord) -> bool:
    """Whether the code's step is the recorded one. If not, raise `Mismatch`, unless a retry lets it be replaced."""
    run = workflow.run
    if not (how := difference(workflow, step, record)):
        return True
    if record.epoch < run.epoch and run.replaceable_from is not None and step.index >= run.replaceable_from:
        return False
    raise Mismatch(f"step {step.index + 1} was {record}, but {how}.")


def difference(workflow: WorkflowTurn, step: Step[Any], record: StepRecord) -> str:
    """Describe how the code's step differs from the recorded one, or return "" if it does not."""
    tasks = workflow.core.tasks
    renamed = step.kind == "run" and record.name in tasks and tasks[record.name] is tasks.get(step.name)
    if record.kind != step.kind or (record.name != step.name and not renamed):
        return f"the code now has {replace(record, kind=step.kind, name=step.name)}"
    if record.branch != step.branch:
        return f"the code now makes it outside its branch {record.branch}"
    if record.version == version_of(step) and not fingerprints.matches(step.call, record):
        return f"the code now gives it {'another key' if step.kind == 'wait' else 'other arguments'}"
    return ""


def check_none_skipped(workflow: WorkflowTurn, execution: Execution) -> Procedure[None]:
    """Raise `Mismatch` if the code is about to end, or to begin a step, without having made every step that it did."""
    scheduler, run = execution.scheduler, workflow.run
    if len(execution.recorded if scheduler.has_forked else scheduler.steps) >= run.reached:
        return
    index = -1
    while (index := index + 1) < run.steps - 1:
        if index not in execution.recorded:
            if index not in workflow.history.steps:
                yield from workflow.history.load([index])
            if (record := workflow.history.steps[index]) and not record.retry:
                break
    yield from skipped(workflow, execution, index)


def skipped(workflow: WorkflowTurn, execution: Execution, index: int) -> Procedure[None]:
    """Raise the `Mismatch` for a recorded step that the code no longer comes to."""
    yield from workflow.history.load([index])
    if execution.scheduler.end:
        how = f"now raises {locate(execution.error)} before it" if execution.error else "now returns before it"
    else:
        how = "no longer awaits it there" if index in execution.recorded else "no longer makes it in the same branch"
    raise Mismatch(f"step {index + 1} was {workflow.history.steps[index]}, but the code {how}.")


def version_of(step: Step[Any]) -> int:
    return step.call.options.version if isinstance(step.call, Call) else 1
