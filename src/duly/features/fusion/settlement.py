"""Gives the members of a fused job their own outcomes, after its handler has returned an `Each`.

The commit that would end the fused job holds it instead, with the outcomes in its notes, and wakes a keeper. That
keeper rewrites every member and removes the fused job, in one commit. Whoever waits for the fused job then goes back to
a member, as after a split.
"""

from typing import Final

from msgspec import Raw, Struct, json

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.client.extend.plan import Cause, MovePlan
from duly.client.jobs.control import find_job
from duly.features import merging
from duly.features.deadline.notes import FEATURE as DEADLINE
from duly.features.fusion.failures import note_of
from duly.features.fusion.members import CHECK, MEMBER, UNSORTED, Membership, kind_of, line_of
from duly.features.unique.keys import MEMBER_KEYS
from duly.features.workflow.names import STEP_NOTE
from duly.model.clock import NOW, after
from duly.model.notes import NOTHING, Error, Failure, Notes, Reason, decode_notes
from duly.model.reads import JobsById
from duly.model.rows import Row
from duly.model.writes import Change, Move, Post, writes_of
from duly.runtime.procedures import Procedure, read

SETTLING: Final = "-settling"
"""After a fused job's id, this names the line where the job waits, and its keeper."""

_OUTCOME: Final = "item outcomes"  # in the notes of a job in that line: its `BatchOutcome`, as JSON text
_CANCELLED: Final = "cancelled late"
_MARK: Final = b'[ "duly:each",'  # as for hints, the space is in no stored value
_KEPT_FOR_STEPS: Final = 3600  # seconds; a workflow reads a member's result only after this keeper's commit


class ItemOutcome(Struct, omit_defaults=True, gc=False):
    """How one item ended. With a `reason` it failed, and with a `delay` it runs again. A snooze has only a delay."""

    result: Raw = NOTHING
    result_error: str = ""
    reason: Reason | None = None
    error: int = 0  # with a reason: the index of its error in `BatchOutcome.errors`
    delay: float | None = None


class BatchOutcome(Struct):
    """The outcomes of a fused job's items, in the order of its members. The field names are stored."""

    worker: str
    items: list[ItemOutcome]
    errors: list[Error]


def pack(outcome: BatchOutcome) -> bytes:
    """Return an outcome as a job's result, in a form that `on_move` can tell from any other."""
    return b"%b%b]" % (_MARK, json.encode(outcome))


def on_move(plan: MovePlan) -> None:
    """Hold a fused job whose handler has returned an `Each`, instead of letting it end.

    A cancel that comes too late to stop the handler keeps its work, and cancels the members that would run again.
    """
    job, move, notes = plan.job, plan.move, plan.notes
    if bytes(memoryview(notes.result)[: len(_MARK)]) == _MARK:
        outcome = bytes(notes.result)[len(_MARK) : -1].decode()
        notes.result, notes.returned = NOTHING, False
        notes.features = {name: data for name, data in notes.features.items() if name != DEADLINE} | {_OUTCOME: outcome}
    if _OUTCOME not in notes.features or plan.cause not in ("done", "cancel"):
        return
    if plan.cause == "cancel":
        plan.cause, notes.features = "release", notes.features | {_CANCELLED: True}
    move.state, move.place, move.due = "held", line_of(job.task, job.id + SETTLING), NOW
    plan.writes.append(Post(kind_of(job.task), move.place, CHECK))


def run_turn(core: Core, window: int, turn: Turn) -> Procedure[None]:
    """Settle the fused job that this keeper is named after. `window` is its task's."""
    job = yield from find_job(turn.key.removesuffix(SETTLING).rpartition(" ")[2])
    if job is None or job.place != turn.key:
        return
    notes = decode_notes(job.notes)
    ids, note = merging.merged_ids(notes), note_of(notes)
    members: dict[str, Row] = {member.id: member for member in (yield from read(JobsById(ids)))}
    settlement = _Settlement(core, turn, notes, json.decode(notes.features.pop(_OUTCOME), type=BatchOutcome))
    for index, (id, item) in enumerate(zip(ids, settlement.outcome.items, strict=True)):
        if member := members.get(id):  # it may have been removed
            key, size = (note["key"], note["sizes"][index]) if note else (UNSORTED, 0)
            settlement.settle(member, item, Membership(key, size, window))
    notes.features.pop(MEMBER_KEYS, None)  # the members keep their keys
    turn.add(merging.dissolve(core, job, notes))


class _Settlement(Struct):
    """Adds the members' changes and events to a turn. `batch` is the fused job's notes."""

    core: Core
    turn: Turn
    batch: Notes
    outcome: BatchOutcome

    def settle(self, job: Row, item: ItemOutcome, membership: Membership) -> None:
        core, turn, batch, notes = self.core, self.turn, self.batch, decode_notes(job.notes)
        notes.merged_into, notes.started, notes.finished = "", batch.started, batch.finished
        if item.reason is None and item.delay is None:
            notes.attempts, notes.result, notes.result_error = notes.attempts + 1, item.result, item.result_error
            self._end(core.move(job, notes, "done", "done"))
            return turn.emit_for_job("job.done", job, attempts=notes.attempts)
        notes.features[MEMBER] = membership  # so that it joins its line again, now or after `app.retry`
        about = {}
        if item.reason:
            notes.attempts += 1
            error = self.outcome.errors[item.error]
            notes.record(
                Failure(notes.attempts, item.reason, error, self.outcome.worker, batch.started, batch.finished)
            )
            about = {"reason": item.reason, "error": error}
        if item.delay is None:
            notes.reason = item.reason
            turn.add(core.move(job, notes, "dead", "dead"))
            return turn.emit_death(job, notes)
        if _CANCELLED in batch.features:
            self._end(core.move(job, notes, "cancel", "cancelled"))
            return turn.emit_for_job("job.cancelled", job)
        cause: Cause = "retry" if item.reason else "snooze"
        notes.finished = 0
        turn.add(core.move(job, notes, cause, "scheduled" if item.delay else "ready", after(item.delay)))
        return turn.emit_for_job(
            "job.retrying" if item.reason else "job.snoozed", job, attempts=notes.attempts, **about
        )

    def _end(self, change: Change) -> None:
        """Add the change that ends a member. However short its `keep`, a step that waits for it must still find it."""
        move = writes_of(change)[0]
        if STEP_NOTE in self.batch.features and isinstance(move, Move) and move.due <= 0:
            move.due = min(move.due, after(_KEPT_FOR_STEPS))
        self.turn.add(change)
