"""Lists a run's steps for `app.steps`."""

from datetime import datetime
from typing import Final, Literal

from msgspec import Struct

from duly.client import checks
from duly.client.core import Core
from duly.features.workflow.history import History, StepKind
from duly.features.workflow.names import KEEPER_PREFIX
from duly.features.workflow.run_state import decode_state
from duly.model.clock import to_datetime
from duly.model.notes import Error
from duly.model.reads import RecordsByKey
from duly.runtime.procedures import Procedure, read

_PAGE: Final = 500


class StepInfo(Struct, frozen=True):
    """One step of a workflow's run. `name` is that of the task or the signal.

    `undone` is the state of the undo's job, once that has ended.
    """

    number: int
    kind: StepKind
    name: str
    state: Literal["waiting", "done", "dead", "cancelled", "removed", "timeout"]
    job: str | None
    error: Error | None
    began_at: datetime
    ended_at: datetime | None
    undone: str | None
    undo_job: str | None


def steps_of(core: Core, id: str, after: int = 0, limit: int | None = None) -> Procedure[list[StepInfo]]:
    records = yield from read(RecordsByKey([KEEPER_PREFIX + id]))
    count = decode_state(records[0].value).steps if records and records[0].value else 0
    after = checks.integer("after", after, 0)
    if limit is not None:
        count = min(count, after + checks.integer("limit", limit, 1))
    listed = []
    for start in range(after, count, _PAGE):
        history = History(id)
        for index, step in (yield from history.load(range(start, min(start + _PAGE, count)), undos=True)):
            outcome, undone = history.outcome(index, step), history.outcome(index, step, undo=True)
            slept = step.kind == "sleep" and step.due <= core.client.clock()
            ended = outcome.at if outcome else step.due if slept else None
            listed.append(
                StepInfo(
                    number=index + 1,
                    kind=step.kind,
                    name=step.name,
                    state=outcome.state if outcome and outcome.state != "follows" else "done" if slept else "waiting",
                    job=history.job_of(index, step) or None,
                    error=outcome.error if outcome else None,
                    began_at=to_datetime(step.began),
                    ended_at=to_datetime(ended) if ended else None,
                    undone=undone.state if undone else None,
                    undo_job=undone.job if undone else None,
                )
            )
    return listed
