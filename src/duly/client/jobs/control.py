"""Cancels, removes and retries jobs, and pauses queues. Any process may do these, even one without the task."""

from collections.abc import Callable
from typing import Final, TypeAlias

from msgspec.structs import replace

from duly.client.checks import kind_of
from duly.client.core import Core
from duly.client.jobs.audit import named_actor, process_actor
from duly.client.jobs.queries import records
from duly.model.errors import InvalidOption
from duly.model.ids import is_id
from duly.model.notes import NOTHING, CancelNote, Notes, decode_notes, encode_notes
from duly.model.reads import JobsById
from duly.model.rows import FINISHED, Row
from duly.model.writes import Change, Delete, Move, Put
from duly.runtime.procedures import Procedure, Request, read, write
from duly.store.contract import BROADCAST, JOBS_NOTIFICATION

PAUSE_KEY: Final = "pause:"
STOP_NOTIFICATION: Final = BROADCAST + "stop "

Condition: TypeAlias = Callable[[Row], bool]
"""A test that a job must pass, as it is when the change commits."""


def clean_id(id: object) -> str:
    """Return a job's id as it is stored, given what a user has typed."""
    if not isinstance(id, str):
        raise InvalidOption(f"a job's id is a string, such as handle.id; got {kind_of(id)}.")
    return id.strip().lower()


def find_job(id: str, bodies: bool = False) -> Procedure[Row | None]:
    """Return the job, or None if there is none with this id. With `bodies`, it has its arguments."""
    rows: list[Row] = (yield from read(JobsById([id], bodies))) if is_id(id) else []
    return rows[0] if rows else None


def find_merge_target(id: str, bodies: bool = False) -> Procedure[Row | None]:
    """Return the job that does this one's work: the job itself, unless it has been merged into another."""
    first, gone = id, {id}
    while True:
        if job := (yield from find_job(id, bodies)):
            if not (id := decode_notes(job.notes).merged_into):
                return job
        elif id in gone:
            return None
        else:  # a batch that is split is removed, and its members are merged anew, so start over
            gone.add(id)
            id = first


def rewrite_notes(job: Row, notes: Notes) -> Move:
    """Return the write that gives a job new notes, and leaves it where it is."""
    return Move(job, job.state, job.place, job.rank, job.due, encode_notes(notes))


def stop_notifications(job: Row) -> list[str]:
    """Return the notifications that make workers stop this job, or its steps if it is a workflow."""
    return [STOP_NOTIFICATION + job.id] if job.state == "running" or decode_notes(job.notes).begun else []


def change_job(
    id: str, planner: Callable[[Row, Notes], Change | None], only_if: Condition | None = None
) -> Procedure[Row | None]:
    """Read a job, commit the change that `planner` returns for it, and start over if the job has moved.

    Return the job as it was before the change, or None if there is no such job, it fails `only_if`, or the planner had
    no change for it.
    """
    job = yield from find_job(id)
    while job and (only_if is None or only_if(job)) and (change := planner(job, decode_notes(job.notes))):
        wake = stop_notifications(job)
        if (refusal := (yield Request([change], wake=wake)).refusals.get(0)) is None:
            return job
        job = refusal.job if refusal.write == 0 else (yield from find_job(id))
    return None


def plan_cancel(core: Core, job: Row, notes: Notes, remove: bool = False) -> Change | None:
    """Return the change that cancels or removes a job, if any. Send its `stop_notifications` with it.

    A running job is only marked. It ends when its handler has stopped, so that no job which waits for it can overlap
    it.
    """
    if job.state == "running":
        if not notes.cancel or (remove and notes.cancel == "keep"):  # a repeat leaves the first request on record
            note = CancelNote(core.client.clock(), named_actor.get() or process_actor())
            notes = replace(notes, cancel="remove" if remove else "keep", cancel_note=note)
        mark = rewrite_notes(job, notes)
        if audit := core.ports.audit:
            return (mark, *audit("job.remove_requested" if remove else "job.cancel_requested", job, {}))
        return mark
    if remove:
        return core.move(job, notes, "remove", job.state if job.state in FINISHED else "cancelled")
    return None if job.state in FINISHED else core.move(job, notes, "cancel", "cancelled")


def cancel(core: Core, id: str, remove: bool = False, only_if: Condition | None = None) -> Procedure[bool]:
    """Cancel or remove a job. Return False if there was nothing to do."""
    job = yield from change_job(id, lambda job, notes: plan_cancel(core, job, notes, remove), only_if)
    if job and job.state != "running":
        core.ports.count_cancelled([job])
        core.events.emit("job.removed" if remove else "job.cancelled", id=id, task=job.task, queue=job.queue)
    return job is not None


def plan_revive(core: Core, job: Row, notes: Notes) -> Change | None:
    """Return the change that makes a dead, cancelled or scheduled job ready, or None for any other job."""
    if job.state in ("dead", "cancelled"):
        notes = replace(notes, attempts_before_retry=notes.attempts, crashes=0, reason=None, finished=0, result=NOTHING)
        notes.returned, notes.cancel_note = False, None
    elif job.state != "scheduled":
        return None
    return core.move(job, notes, "revive", "ready")


def revive(core: Core, id: str, only_if: Condition | None = None) -> Procedure[bool]:
    """Retry a job, or the job that it was merged into. Return False if there was nothing to do."""
    if (target := (yield from find_merge_target(id))) is None:
        return False
    if job := (yield from change_job(target.id, lambda job, notes: plan_revive(core, job, notes), only_if)):
        core.events.emit("job.revived", id=job.id, task=job.task, queue=job.queue)
    return job is not None


def pause(queue: str) -> Procedure[None]:
    yield from write(Put(PAUSE_KEY + queue, b""))


def resume(queue: str) -> Procedure[None]:
    yield Request([Delete(PAUSE_KEY + queue)], wake=[JOBS_NOTIFICATION + queue])


def paused() -> Procedure[list[str]]:
    return [record.key.removeprefix(PAUSE_KEY) for record in (yield from records(PAUSE_KEY))]
