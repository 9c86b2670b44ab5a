"""This module explains what a workflow is waiting for."""

from typing import Final
from urllib.parse import quote

from duly.client.core import Core
from duly.features.inspection.types import Wait
from duly.features.workflow.history import History, StepRecord
from duly.features.workflow.names import STALLED_LINE
from duly.features.workflow.run_state import RunState, read_state
from duly.model.clock import NEVER, to_datetime
from duly.model.notes import Notes
from duly.model.rows import Row
from duly.runtime.procedures import Procedure, together

_STEPS_AT_EACH_END: Final = 500
_MOST_JOBS: Final = 5


def workflow_wait(core: Core, job: Row, notes: Notes) -> Procedure[Wait]:
    """Returns what a workflow waits for."""
    if job.place.startswith(STALLED_LINE):
        detail = f": {notes.failures[-1].error.message}" if notes.failures else "."
        cause = f"Its code no longer matches the steps that it has taken{detail}"
        return Wait("stalled", f"{cause} Deploy code that does, or cancel it.", job.task)
    run = yield from read_state(job.id)
    if run.undoing and run.phase != "running":
        return Wait("step", f"It has failed, and is undoing its steps with job {run.undoing}.", jobs=[run.undoing])
    history = History(job.id)
    steps = yield from open_steps(history, run, core.client.clock())
    if run.undoing and not steps:
        return Wait("step", f"It is undoing a cancelled branch with job {run.undoing}.", jobs=[run.undoing])
    if not steps:
        return Wait("step", why_no_open_step(run))
    index, step = steps[0]
    jobs = [history.followed(*each) or each[1].job for each in steps if each[1].kind == "run"]
    return _wait_for(index + 1, step, jobs[:_MOST_JOBS], len(steps) > 1)


def open_steps(history: History, run: RunState, now: int) -> Procedure[list[tuple[int, StepRecord]]]:
    """Returns the steps that have not ended. Of a long history, only the first and last 500 steps are read.

    Waits for signals come first: they are the only kind of step that may never end.
    """
    head = min(run.steps, _STEPS_AT_EACH_END)
    ends = range(head), range(max(head, run.steps - _STEPS_AT_EACH_END), run.steps)
    steps = [
        (index, step)
        for found in (yield from together(map(history.load, ends)))
        for index, step in found
        if not history.outcome(index, step) and (step.kind != "sleep" or (step.due > now and not step.lost))
    ]
    return sorted(steps, key=lambda pair: pair[1].kind != "wait")


def why_no_open_step(run: RunState) -> str:
    is_long = run.steps > 2 * _STEPS_AT_EACH_END
    return "It waits for some of its many steps." if is_long else "It is about to take its next step."


def _wait_for(number: int, step: StepRecord, jobs: list[str], has_others: bool) -> Wait:
    others = " Other steps are under way too." if has_others else ""
    where = f"{number:,}, in branch {step.branch}," if step.branch else f"{number:,}"
    until = to_datetime(step.due) if step.due not in (0, NEVER) else None
    if step.kind == "sleep":
        return Wait("sleep", f"It sleeps, at step {where.removesuffix(',')}.{others}", None, until, jobs)
    if step.kind == "wait":
        cause = f"Step {where} waits for the signal {step.name}{'' if until else ', with no timeout'}."
        key = "Its key is not stored: it is what the code gave to flow.wait, most often one of the arguments."
        fix = f"Send the signal from the run's page, Python or POST /api/signals/{quote(step.name)}, or cancel the run."
        return Wait("signal", f"{cause} {key} {fix}{others}", step.name, until, jobs)
    return Wait("step", f"Step {where} waits for job {jobs[0]} of {step.name}.{others}", step.name, None, jobs)
