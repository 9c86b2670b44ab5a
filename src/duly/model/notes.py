"""This module defines a job's notes: the metadata that duly stores with it, as JSON that the store does not read.

The JSON keys are part of the stored format. To rename a field, keep its key with `field(name=...)`.
"""

from typing import Any, Final, Literal, TypeAlias

from msgspec import Raw, Struct, field, json

from duly.model.rows import Row
from duly.model.writes import Insert, Move

Reason: TypeAlias = Literal[
    "FAILED", "ABORTED", "TIMEOUT", "WORKER_LOST", "SCHEMA_MISMATCH", "DEADLINE_MISSED", "BAD_RESULT", "CIRCUIT_OPEN"
]
"""Why a job is dead. Only jobs that were stored in format 1 have BAD_RESULT."""

Trace: TypeAlias = dict[str, str]
"""A trace's context, as headers such as `traceparent`."""

StoredRetry: TypeAlias = int | dict[str, Any]
"""The retries of one job: their number, or a whole policy. See `client/job_retry.py`."""

HISTORY_LENGTH: Final = 100
NOTHING: Final = Raw(b"null")


class Error(Struct, frozen=True, gc=False):
    """An exception, as text."""

    type: str
    message: str
    traceback: str = ""
    path: str = ""  # the import path of its class; empty if nothing was raised

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


class Progress(Struct, frozen=True, gc=False):
    """A handler's latest report: a fraction from 0 to 1, and a message."""

    fraction: float
    message: str = ""


class Failure(Struct, omit_defaults=True, gc=False):
    """One run of a job that went wrong.

    A run that was lost with its worker uses no attempt, so the next run has the same `attempt`.
    """

    attempt: int
    reason: Reason
    error: Error
    worker: str = ""
    started: int = 0
    ended: int = 0


class CancelNote(Struct, array_like=True, gc=False):
    """When a running job was asked to stop, and by which actor."""

    at: int
    by: str


class Notes(Struct, omit_defaults=True, gc=False):
    """A job's metadata. Only fields that differ from their defaults are stored, so a plain job has empty notes."""

    attempts: int = 0  # used so far
    started: int = 0  # when the current or last run started; 0 if that has not been recorded
    finished: int = 0
    result: Raw = NOTHING
    result_error: str = ""  # why the result of a job that is done could not be stored
    version: int = 1
    timeout: float | None = None  # overrides the task's timeout; a negative value means no timeout
    retry: StoredRetry | None = None  # overrides the task's retries
    meta: Raw = NOTHING
    state: Raw = NOTHING
    progress: Progress | None = None
    failures: list[Failure] = []
    reason: Reason | None = None
    attempts_before_retry: int = field(default=0, name="forgiven")  # used before the last manual retry
    crashes: int = 0
    alone: bool = False  # it may have held a worker's GIL past a timeout, so it runs in a process of its own
    begun: bool = False  # the current run is known to have started
    at_most_once: bool = field(default=False, name="fragile")  # a crash during the current run makes it dead
    overdue: bool = False  # the timeout has been recorded, but the handler has not stopped yet
    retry_in: float | None = None  # while overdue: the delay before the retry, unless `reason` makes it dead
    cancel: Literal["keep", "remove"] | None = None  # a request to cancel a running job, and what to do with it then
    cancel_note: CancelNote | None = None  # it stays once the job is cancelled, until a retry
    returned: bool = False  # the job was cancelled, but its handler never noticed, and returned `result`
    scheduled_for: int = 0  # the instant at which a schedule was due to make this job
    merged_into: str = ""  # the id of the job that took over this one's work; handles follow it there
    rank: int | None = None  # the job's real rank, while its row's rank is its order of arrival in a line
    dead_group: str = field(default="", name="grave")  # while dead: the key of its group
    features: dict[str, Any] = {}  # each feature's own plain data, under its name
    trace: Trace | None = None  # the trace in which the job was enqueued
    token: int = 0  # identifies a remote worker's attempt; negated once the worker has reported the outcome

    def record(self, failure: Failure) -> None:
        """Add a failure to the history, which is bounded. The first always stays: it often caused the rest."""
        self.failures.append(failure)
        del self.failures[1 : 1 - HISTORY_LENGTH]


def own_rank(job: Row | Insert | Move, notes: Notes) -> int:
    """Return the rank that has the job's priority, even while the job waits in a line in order of arrival."""
    return job.rank if notes.rank is None else notes.rank


def set_rank(job: Row, notes: Notes, rank: int) -> int:
    """Give a job a new rank, and return the rank for its `Move`.

    If the job waits in a line in order of arrival, it keeps its place there, and the new rank goes in its notes.
    """
    if notes.rank is None:
        return rank
    notes.rank = rank
    return job.rank


encode_notes: Final = json.Encoder().encode
_decode: Final = json.Decoder(Notes).decode


def decode_notes(stored: bytes) -> Notes:
    """Decode stored notes. Damaged ones are replaced by notes that say so, and that make the job dead when claimed."""
    try:
        return _decode(stored) if stored else Notes()
    except (ValueError, RecursionError):
        error = Error("DecodeError", "this job's stored notes are damaged")
        return Notes(reason="SCHEMA_MISMATCH", failures=[Failure(0, "SCHEMA_MISMATCH", error)])
