"""A plan is a change to one job that hooks may still edit."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from duly.client.tasks.call import Call
from duly.client.tasks.definition import Definition
from duly.model.clock import NOW
from duly.model.notes import Notes, decode_notes, encode_notes, own_rank
from duly.model.rows import FINISHED, Row
from duly.model.writes import ARRIVAL, Change, Insert, Move, Refusal, Remove, Write
from duly.runtime.procedures import Procedure

Cause: TypeAlias = Literal[
    "start",  # a handler is about to run
    "done",
    "retry",  # an attempt failed, and the job is scheduled again
    "snooze",
    "dead",
    "cancel",
    "remove",
    "interrupt",  # its worker stopped or was lost, and the job is ready again
    "park",  # the worker does not know its task, and the job is held for one that does
    "revive",  # app.retry
    "release",  # a feature that was keeping the job back lets it go on
]
"""Why a job moves."""

Fallback: TypeAlias = Callable[[Refusal], Procedure[str]]
"""Runs when a guard of an enqueue fails. Returns the id of the job that stands for the call, or raises."""


def hold_by_arrival(write: Insert | Move, notes: Notes, line: str) -> None:
    """Send a job to the end of a line. Its notes keep its own rank while it waits there."""
    notes.rank = own_rank(write, notes)
    write.state, write.place, write.rank, write.due = "held", line, ARRIVAL, NOW


class EnqueuePlan(Struct, eq=False):
    """The change that stores a new job. Hooks edit `job` and `notes`, `add` writes, or set `vetoed`."""

    call: Call[object]
    job: Insert
    notes: Notes
    writes: list[Write] = []
    fallbacks: dict[int, Fallback] = {}
    afterwards: list[Callable[[], object]] = []
    """Called once `enqueue` has stored the job. If one returns an awaitable, `enqueue` waits for it."""
    vetoed: bool = False

    def add(self, write: Write, otherwise: Fallback | None = None) -> None:
        """Add a write that commits with the job. If its guard fails, `otherwise` decides what happens."""
        self.writes.append(write)
        if otherwise:
            self.fallbacks[len(self.writes)] = otherwise

    def change(self) -> tuple[Write, ...]:
        """Put the notes in the job, and return the change."""
        notes = encode_notes(self.notes)
        self.job.notes = b"" if notes == b"{}" else notes  # a worker need not decode empty notes
        return (self.job, *self.writes)


class PendingJob(Struct, gc=False):
    """A new job on its way through the enqueue pipeline, with the `change` that stores it.

    `plan` is None if the job has met no hook, or has taken a shortcut. `id`, `created` and `vetoed` are for its handle.
    """

    id: str
    call: Call[Any]
    job: Insert
    change: Change
    plan: EnqueuePlan | None = None
    created: bool = True
    vetoed: bool = False


class MovePlan(Struct, eq=False):
    """The change that moves a job. Hooks edit `move` and `notes`, and append `writes`, which must have no guards.

    `job` is the job as it stands, and `definition` is its task if this process knows it. A hook may be called again
    with a fresh plan, and must not block.
    """

    cause: Cause
    move: Move
    notes: Notes
    definition: Definition | None
    is_unstarted: bool = False  # the worker that has claimed the job says that it never called the handler
    writes: list[Write] = []

    @property
    def job(self) -> Row:
        return self.move.job

    @property
    def ends(self) -> bool:
        """Whether the job is unfinished now, and finished or gone afterwards."""
        return self.job.state not in FINISHED and self.move.state in FINISHED

    @property
    def may_have_started(self) -> bool:
        """Whether a handler may have begun under the job's current claim, even if the store was never told."""
        return self.move.job.state == "running" and not self.is_unstarted and self.cause not in ("park", "release")

    def call_off_start(self) -> None:
        """Take the start out of the notes, for a hook that sends a starting job elsewhere."""
        notes = self.notes
        notes.started, notes.begun, notes.at_most_once = decode_notes(self.job.notes).started, False, False

    def change(self) -> Change:
        self.move.notes = encode_notes(self.notes)
        return (Remove(self.job) if self.cause == "remove" else self.move, *self.writes)
