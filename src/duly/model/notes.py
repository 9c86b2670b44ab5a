"""What duly writes in a job's notes, which the store keeps without reading."""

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

HISTORY_LENGTH: Final = 100
NOTHING: Final = Raw(b"null")


class Error(Struct, frozen=True, gc=False):
    """An exception, as text."""

    type: str
    message: str
    traceback: str = ""
    path: str = ""  # of its class, with the module; empty if nothing was raised

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


class Progress(Struct, frozen=True, gc=False):
    """A handler's latest report: a fraction from 0 to 1, and a message."""

    fraction: float
    message: str = ""


class Failure(Struct, omit_defaults=True, gc=False):
    """A run that went wrong. One that was lost with its worker used no attempt, so its number comes again."""

    attempt: int
    reason: Reason
    error: Error
    worker: str = ""
    started: int = 0
    ended: int = 0


class Notes(Struct, omit_defaults=True, gc=False):
    attempts: int = 0  # used so far
    started: int = 0  # of the run under way, or the last; 0 if it has not been recorded
    finished: int = 0
    result: Raw = NOTHING
    result_error: str = ""  # why the result of a job that is done could not be stored
    version: int = 1
    timeout: float | None = None  # in place of the task's; below 0, there is none
    meta: Raw = NOTHING
    state: Raw = NOTHING
    progress: Progress | None = None
    failures: list[Failure] = []
    reason: Reason | None = None
    attempts_before_retry: int = field(default=0, name="forgiven")  # used before the last manual retry
    crashes: int = 0
    alone: bool = False  # it may have held a worker's GIL past a timeout, so it runs in a process of its own
    begun: bool = False  # the run under way is known to have started
    at_most_once: bool = field(default=False, name="fragile")  # the run under way must not be repeated after a crash
    overdue: bool = False  # its timeout is recorded, and it waits for the handler to stop
    retry_in: float | None = None  # while overdue: the pause that follows, unless there is a reason
    cancel: Literal["keep", "remove"] | None = None  # asked of a running job
    returned: bool = False  # it is cancelled, but its handler never noticed, and returned `result`
    scheduled_for: int = 0  # the firing that made this job
    merged_into: str = ""  # it is done in that another job has taken over its work, and its handle follows that one
    rank: int | None = None  # its own, while the row's is a number of arrival
    dead_group: str = field(default="", name="grave")  # while dead: the key of its group
    features: dict[str, Any] = {}  # each feature's own plain data, under its name
    trace: Trace | None = None  # of the enqueue
    token: int = 0  # of a remote worker's attempt; negated once that has reported how it ended

    def record(self, failure: Failure) -> None:
        """The first failure always stays, since it is often the cause of the rest."""
        self.failures.append(failure)
        del self.failures[1 : 1 - HISTORY_LENGTH]


def own_rank(job: Row | Insert | Move, notes: Notes) -> int:
    return job.rank if notes.rank is None else notes.rank


def set_rank(job: Row, notes: Notes, rank: int) -> int:
    """The rank to move the job with. One that stands in a line by its arrival keeps its place there."""
    if notes.rank is None:
        return rank
    notes.rank = rank
    return job.rank


encode_notes: Final = json.Encoder().encode
_decode: Final = json.Decoder(Notes).decode


def decode_notes(stored: bytes) -> Notes:
    """Notes that are damaged give way to ones that say so, and doom the job."""
    try:
        return _decode(stored) if stored else Notes()
    except (ValueError, RecursionError):
        error = Error("DecodeError", "this job's stored notes are damaged")
        return Notes(reason="SCHEMA_MISMATCH", failures=[Failure(0, "SCHEMA_MISMATCH", error)])
