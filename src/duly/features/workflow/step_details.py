"""Reads a page of a run's steps with their data, for people to look at."""

from datetime import datetime
from typing import Final

from msgspec import Raw, Struct
from msgspec.structs import replace

from duly.features.workflow.history import History, Outcome, StepRecord
from duly.features.workflow.run_state import RunState
from duly.features.workflow.step_arguments import readable_copy
from duly.features.workflow.step_info import StepInfo, StepState, info_of, state_of
from duly.model.clock import NEVER, to_datetime
from duly.model.ids import created_at
from duly.model.notes import NOTHING, Error
from duly.runtime.procedures import Procedure

_FIRST_READ: Final = 4  # results may be large, so the reads start small
_MOST_BYTES: Final = 2**20


class UndoDetails(Struct, frozen=True):
    """An undo that has begun. `task` is "" if the step's undo function failed to make a call."""

    task: str
    state: StepState
    job: str
    arguments: Raw | None
    result: Raw | None
    error: Error | None
    began_at: datetime
    ended_at: datetime | None


class StepDetails(Struct, frozen=True):
    """A step with its data. `result` is as stored, and for a wait it is the signal's value.

    `arguments` is None for a step of format 1. With `has_result_apart`, the result is large and has not been read.
    `until` is when a sleep ends or a wait times out. `undo_task` names the undo that it would have, if that is known.
    """

    info: StepInfo
    epoch: int
    arguments: Raw | None
    result: Raw | None
    has_result_apart: bool
    until: datetime | None
    is_caught: bool
    is_lost: bool
    undo_task: str
    undo: UndoDetails | None


class StepReader:
    """Reads the steps of one run. `ended` is when the run's job finished, or 0."""

    def __init__(self, id: str, run: RunState, now: int, ended: int) -> None:
        self.history = History(id)
        self._run = run
        self._now = now
        self._ended = ended

    def page(self, start: int, limit: int) -> Procedure[tuple[list[StepDetails], int]]:
        """Return up to `limit` steps from index `start`, or fewer if their results are large, and the next index."""
        steps: list[StepDetails] = []
        stop, size, left = min(start + limit, self._run.steps), _FIRST_READ, _MOST_BYTES
        while start < stop and left > 0:
            indices = range(start, min(start + size, stop))
            found = [self.details(*each) for each in (yield from self.history.load(indices, undos=True))]
            steps += found
            left -= sum(len(step.result or b"") for step in found)
            start, size = indices.stop, size * 4
        return steps, start

    def details(self, index: int, step: StepRecord) -> StepDetails:
        """Describe a step that `history` has loaded."""
        info, outcome = info_of(self.history, index, step, self._now), self.history.outcome(index, step)
        if step.kind == "sleep" and not step.lost and 0 < self._ended < step.due:
            info = replace(info, state="cancelled", ended_at=to_datetime(self._ended))
        return StepDetails(
            info=info,
            epoch=step.epoch,
            arguments=None if step.arguments == NOTHING else step.arguments,
            result=_result_of(outcome),
            has_result_apart=bool(outcome and outcome.result_apart),
            until=to_datetime(step.due) if step.due not in (0, NEVER) else None,
            is_caught=step.caught,
            is_lost=bool(step.lost),
            undo_task=step.undo.task if step.undo else "",
            undo=self._undo(index, step),
        )

    def _undo(self, index: int, step: StepRecord) -> UndoDetails | None:
        run, outcome = self._run, self.history.outcome(index, step, undo=True)
        job = self.history.job_of(index, step, undo=True)
        if not job and index == (run.cursor - 1 if run.phase == "undoing" else run.undoing_dropped):
            job = run.undoing
        if not (job or outcome):
            return None
        began = min(created_at(job) if job else NEVER, outcome.at if outcome else NEVER)
        return UndoDetails(
            task=step.undo.task if step.undo else "",
            state=state_of(outcome),
            job=job,
            arguments=readable_copy(step.undo.body) if step.undo else None,
            result=_result_of(outcome),
            error=outcome.error if outcome else None,
            began_at=to_datetime(began),
            ended_at=to_datetime(outcome.at) if outcome else None,
        )


def _result_of(outcome: Outcome | None) -> Raw | None:
    return outcome.result if outcome and outcome.has_result and not outcome.result_apart else None
