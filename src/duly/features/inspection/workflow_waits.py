"""This module explains what a workflow is waiting for."""

from typing import Final
from urllib.parse import quote

from duly.client.core import Core
from duly.features.inspection.types import Wait
from duly.features.workflow.history import History, StepRecord
from duly.features.workflow.names import KEEPER_PREFIX, STALLED_LINE
from duly.features.workflow.run_state import RunState, decode_state
from duly.model.clock import NEVER, to_datetime
from duly.model.notes import Notes
from duly.model.reads import RecordsByKey
from duly.model.rows import Row
from duly.runtime.procedures import Procedure, read, together

_STEPS_AT_EACH_END: Final = 500
_MOST_JOBS: Final = 5


def workflow_wait(core: Core, job: Row, notes: Notes) -> Procedure[Wait]:
    """Returns what a workflow waits for. Of a long history, only the first and last 500 steps are read."""
    if job.place.startswith(STALLED_LINE):
        detail = f": {notes.failures[-1].error.message}" if notes.failures else "."
        cause = f"Its code no longer matches the steps that it has taken{detail}"
        return Wait("stalled", f"{cause} Deploy code that does, or cancel it.", job.task)
    records = yield from read(RecordsByKey([KEEPER_PREFIX + job.id]))
    run = decode_state(records[0].value) if records and records[0].value else RunState(0)
    if run.undoing and run.phase != "running":
        return Wait("step", f"It has failed, and is undoing its steps with job {run.undoing}.", jobs=[run.undoing])
    history, now = History(job.id), core.client.clock()
    head = min(run.steps, _STEPS_AT_EACH_END)
    ends = range(head), range(max(head, run.steps - _STEPS_AT_EACH_END), run.steps)
    steps = [step for found in (yield from together(map(history.load, ends))) for step in found]
    open_steps = [
        (index, step)
        for index, step in steps
        if not history.outcome(index, step) and (step.kind != "sleep" or (step.due > now and not step.lost))
    ]
    if run.undoing and not open_steps:
        return Wait("step", f"It is undoing a cancelled branch with job {run.undoing}.", jobs=[run.undoing])
    if not open_steps:
        busy = "waits for some of its many steps" if len(steps) < run.steps else "is about to take its next step"
        return Wait("step", f"It {busy}.")
    # Report a wait for a signal first: it is the only kind of step that may never end.
    index, step = next((each for each in open_steps if each[1].kind == "wait"), open_steps[0])
    jobs = [history.followed(*each) or each[1].job for each in open_steps if each[1].kind == "run"]
    return _wait_for(index + 1, step, jobs[:_MOST_JOBS], len(open_steps) > 1)


def _wait_for(number: int, step: StepRecord, jobs: list[str], has_others: bool) -> Wait:
    others = " Other steps are under way too." if has_others else ""
    where = f"{number:,}, in branch {step.branch}," if step.branch else f"{number:,}"
    until = to_datetime(step.due) if step.due not in (0, NEVER) else None
    if step.kind == "sleep":
        return Wait("sleep", f"It sleeps, at step {where.removesuffix(',')}.{others}", None, until, jobs)
    if step.kind == "wait":
        cause = f"Step {where} waits for the signal {step.name}{'' if until else ', with no timeout'}."
        key = "Its key is not stored: it is what the code gave to flow.wait, most often one of the arguments."
        fix = f"Send the signal from Python or with POST /api/signals/{quote(step.name)}, or cancel the workflow."
        return Wait("signal", f"{cause} {key} {fix}{others}", step.name, until, jobs)
    return Wait("step", f"Step {where} waits for job {jobs[0]} of {step.name}.{others}", step.name, None, jobs)
