"""`Job` is the snapshot of a stored job that users see."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from duly.client.serialization import codec
from duly.model.clock import to_datetime
from duly.model.ids import created_at
from duly.model.notes import Error, Failure, Notes, Progress, Reason, decode_notes, own_rank
from duly.model.rows import FINISHED, Row, State, split_rank


class Attempt(Struct, frozen=True):
    """A failed run of a job. One whose reason is WORKER_LOST used no attempt, so its number comes again."""

    number: int
    reason: Reason
    error: Error
    worker: str | None
    started_at: datetime | None
    ended_at: datetime | None


class CancelRequest(Struct, frozen=True):
    """A request to stop a running job. `by` is an actor, such as "web:ada". With `removes`, it is then removed."""

    at: datetime
    by: str
    removes: bool


class Job(Struct, frozen=True):
    """A snapshot of a stored job.

    `attempts` counts those that are used, and the one under way. `error` is the last in `history`, unless the job is
    done. `worker` is the worker of a running job, and `line` is where a held job waits.

    `due_at` is when a scheduled job will be ready, or since when any other unfinished job has waited. `started_at` is
    set once a run has lasted a heartbeat, or has ended. `cancel_request` is set if the job was cancelled while it ran:
    it is "running" until its handler has stopped.
    """

    id: str
    task: str
    queue: str
    state: State
    priority: int
    attempts: int
    reason: Reason | None
    error: Error | None
    history: list[Attempt]
    progress: Progress | None
    label: str | None
    tenant: str | None
    meta: dict[str, Any]
    version: int
    worker: str | None
    line: str | None
    merged_into: str | None
    scheduled_for: datetime | None
    created_at: datetime
    due_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    cancel_request: CancelRequest | None

    def __repr__(self) -> str:
        return f"<duly.Job {self.id} of {self.task}: {self.state}{f' ({self.reason})' if self.reason else ''}>"


def job_of(row: Row) -> Job:
    """Return the snapshot of a job that was read from the store."""
    notes = decode_notes(row.notes)
    return Job(
        id=row.id,
        task=row.task,
        queue=row.queue,
        state=row.state,
        priority=split_rank(own_rank(row, notes))[0],
        attempts=notes.attempts + (row.state == "running" and not notes.overdue),
        reason=notes.reason if row.state == "dead" else None,
        error=notes.failures[-1].error if notes.failures and row.state != "done" else None,
        history=[_attempt(failure) for failure in notes.failures],
        progress=notes.progress,
        label=row.label or None,
        tenant=row.tenant or None,
        meta=codec.decode(notes.meta) or {},
        version=notes.version,
        worker=row.place if row.state == "running" else None,
        line=row.place if row.state == "held" else None,
        merged_into=notes.merged_into or None,
        scheduled_for=_moment(notes.scheduled_for),
        created_at=to_datetime(created_at(row.id)),
        due_at=None if row.state in FINISHED else to_datetime(row.due),
        started_at=_moment(notes.started),
        finished_at=_moment(notes.finished),
        cancel_request=_cancel_request(notes),
    )


def _cancel_request(notes: Notes) -> CancelRequest | None:
    note = notes.cancel_note
    return CancelRequest(to_datetime(note.at), note.by, notes.cancel == "remove") if note else None


def _attempt(failure: Failure) -> Attempt:
    times = _moment(failure.started), _moment(failure.ended)
    return Attempt(failure.attempt, failure.reason, failure.error, failure.worker or None, *times)


def _moment(instant: int) -> datetime | None:
    return to_datetime(instant) if instant else None
