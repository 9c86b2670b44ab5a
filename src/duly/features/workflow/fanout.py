"""Keeps the steps of a fan-out from starting once their run is cancelled.

The run's keeper cancels its steps a page at a time, which takes seconds for thousands. Meanwhile a worker that claims
one of them first looks for the run's stop record. If that exists, the job waits in a line until the keeper reaches it.
"""

from typing import Final

from duly.client.core import Core
from duly.client.extend.plan import MovePlan
from duly.client.jobs.control import rewrite_notes
from duly.client.tasks.definition import Definition
from duly.features.unique import keys as unique
from duly.features.workflow.history import History
from duly.features.workflow.names import UNDOABLE_NOTE
from duly.model.clock import NOW
from duly.model.notes import Notes
from duly.model.reads import RecordsByKey
from duly.model.rows import Row
from duly.model.writes import Change
from duly.runtime.procedures import Procedure, read

FANOUT_NOTE: Final = "fan-out"
"""In a step's notes: the runs whose cancel stops it. A worker empties the list if it finds one of them stopped."""
LINE: Final = "step of a cancelled workflow"
"""The line in which such steps wait to be cancelled."""


def outer_runs(notes: Notes) -> list[str]:
    """Return the runs whose cancel also stops this run's steps. A run with a key has none, as others may need it."""
    return [] if unique.FEATURE in notes.features else notes.features.get(FANOUT_NOTE, [])


def check_claimed(claimed: list[Notes]) -> Procedure[None] | None:
    """Mark those newly claimed steps whose runs are stopped. It costs one read, and none if there are no such steps."""
    steps = [notes for notes in claimed if notes.features.get(FANOUT_NOTE)]
    return _mark_stopped(steps) if steps else None


def _mark_stopped(steps: list[Notes]) -> Procedure[None]:
    runs = {History(run).stop_key: run for run in {run for notes in steps for run in notes.features[FANOUT_NOTE]}}
    if stopped := {runs[record.key] for record in (yield from read(RecordsByKey(list(runs))))}:
        for notes in steps:
            if not stopped.isdisjoint(notes.features[FANOUT_NOTE]):
                notes.features[FANOUT_NOTE] = []


def is_stopped(notes: Notes) -> bool:
    """Whether `check_claimed` has found that this step's run is stopped."""
    return notes.features.get(FANOUT_NOTE) == []


def must_record_start(definition: Definition, notes: Notes) -> bool:
    """Whether a step's start must be committed before its handler runs: it has an undo, or must be held instead."""
    return UNDOABLE_NOTE in notes.features or is_stopped(notes)


def hold_if_stopped(plan: MovePlan) -> None:
    """The start hook that sends a stopped run's step to `LINE` instead of running it."""
    move = plan.move
    if move.state == "running" and is_stopped(plan.notes):
        move.state, move.place, move.due = "held", LINE, NOW
        plan.call_off_start()


def exempt(core: Core, job: Row, notes: Notes) -> Change:
    """Return the change that lets a step of a stopped run go on, because others need its job.

    The job gets a new stamp, which also refuses a worker that is about to hold it.
    """
    notes.features.pop(FANOUT_NOTE, None)
    return core.move(job, notes, "release", "ready") if job.place == LINE else rewrite_notes(job, notes)
