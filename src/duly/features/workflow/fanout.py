"""Keeps the steps of a fan-out from starting once their run is cancelled.

The run's keeper cancels its steps a page at a time, which takes seconds for thousands. Meanwhile a worker that claims
one of them first looks for the run's stop record. If that exists, the job waits in a line until the keeper reaches it.
"""

from typing import Final

from duly.client.core import Core
from duly.client.extend.plan import MovePlan
from duly.client.jobs.control import rewrite_notes
from duly.features.unique import keys as unique
from duly.features.workflow.history import History
from duly.model.clock import NOW
from duly.model.notes import Notes
from duly.model.reads import RecordsByKey
from duly.model.rows import Row
from duly.model.writes import Change
from duly.runtime.procedures import Procedure, read

FANOUT_NOTE: Final = "fan-out"
"""In a step's notes: the runs whose cancel stops it. A worker empties the list when it finds one of them stopped."""
LINE: Final = "step of a cancelled workflow"


def outer_runs(notes: Notes) -> list[str]:
    """The runs whose cancel also stops this run's steps. A run with a key has none, since others may need it."""
    return [] if unique.FEATURE in notes.features else notes.features.get(FANOUT_NOTE, [])


def check_claimed(claimed: list[Notes]) -> Procedure[None] | None:
    """The hook for newly claimed jobs. It costs one read for a whole claim, and none unless that has such steps."""
    steps = [notes for notes in claimed if notes.features.get(FANOUT_NOTE)]
    return _mark_stopped(steps) if steps else None


def _mark_stopped(steps: list[Notes]) -> Procedure[None]:
    runs = {History(run).stop_key: run for run in {run for notes in steps for run in notes.features[FANOUT_NOTE]}}
    if stopped := {runs[record.key] for record in (yield from read(RecordsByKey(list(runs))))}:
        for notes in steps:
            if not stopped.isdisjoint(notes.features[FANOUT_NOTE]):
                notes.features[FANOUT_NOTE] = []


def is_stopped(notes: Notes) -> bool:
    return notes.features.get(FANOUT_NOTE) == []


def hold_if_stopped(plan: MovePlan) -> None:
    move = plan.move
    if move.state == "running" and is_stopped(plan.notes):
        move.state, move.place, move.due = "held", LINE, NOW
        plan.call_off_start()


def exempt(core: Core, job: Row, notes: Notes) -> Change:
    """Let a step of a stopped run go on, because others need it. Its new stamp refuses a hold that is on its way."""
    notes.features.pop(FANOUT_NOTE, None)
    return core.move(job, notes, "release", "ready") if job.place == LINE else rewrite_notes(job, notes)
