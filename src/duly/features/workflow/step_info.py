"""Lists a run's steps for `app.steps`."""

from datetime import datetime
from typing import Final, Literal, TypeAlias

from msgspec import Struct

from duly.client import checks
from duly.client.core import Core
from duly.features.workflow.history import History, Outcome, StepKind, StepRecord
from duly.features.workflow.run_state import read_state
from duly.model.clock import to_datetime
from duly.model.notes import Error
from duly.runtime.procedures import Procedure

StepState: TypeAlias = Literal["waiting", "done", "dead", "cancelled", "removed", "timeout"]

_PAGE: Final = 500


class StepInfo(Struct, frozen=True):
    """One step of a workflow's run. `name` is that of the task or the signal.

    `undone` is the state of the undo's job, once that has ended. `branch` names the coroutine that made the step, if
    it is a branch: "2.3" is the third item of its second fork, and "2.3/1.1" is a branch of that.
    """

    number: int
    kind: StepKind
    name: str
    state: StepState
    job: str | None
    error: Error | None
    began_at: datetime
    ended_at: datetime | None
    undone: str | None
    undo_job: str | None
    branch: str | None = None


def steps_of(core: Core, id: str, after: int = 0, limit: int | None = None) -> Procedure[list[StepInfo]]:
    count = (yield from read_state(id)).steps
    after = checks.integer("after", after, 0)
    if limit is not None:
        count = min(count, after + checks.integer("limit", limit, 1))
    listed = []
    for start in range(after, count, _PAGE):
        history = History(id)
        steps = yield from history.load(range(start, min(start + _PAGE, count)), undos=True)
        listed += [info_of(history, index, step, core.client.clock()) for index, step in steps]
    return listed


def info_of(history: History, index: int, step: StepRecord, now: int) -> StepInfo:
    """Describe a step that `history` has loaded."""
    outcome, undone = history.outcome(index, step), history.outcome(index, step, undo=True)
    if step.kind == "sleep" and (step.lost or step.due <= now):
        outcome = Outcome("cancelled", step.lost) if step.lost else Outcome("done", step.due)
    return StepInfo(
        number=index + 1,
        kind=step.kind,
        name=step.name,
        state=state_of(outcome),
        job=history.job_of(index, step) or None,
        error=outcome.error if outcome else None,
        began_at=to_datetime(step.began),
        ended_at=to_datetime(outcome.at) if outcome else None,
        undone=undone.state if undone else None,
        undo_job=(undone.job or None) if undone else None,
        branch=step.branch or None,
    )


def state_of(outcome: Outcome | None) -> StepState:
    return outcome.state if outcome and outcome.state != "follows" else "waiting"
