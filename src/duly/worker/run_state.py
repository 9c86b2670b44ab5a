"""The facts about a run that decide its outcome."""

from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Literal, TypeAlias

from msgspec import Raw, Struct, field

from duly.client.tasks.definition import Definition
from duly.model.notes import NOTHING, Error, Notes, Progress, Reason
from duly.model.rows import Row

if TYPE_CHECKING:
    from asyncio import Task

StopReason: TypeAlias = Literal["cancel", "timeout", "shutdown", "lost"]


class AttemptFailure(Struct, frozen=True):
    """Why an attempt failed, and when the job is to be tried again."""

    reason: Reason
    error: Error
    where: str  # what a log line may say of the error; it holds none of the job's data
    retry_in: float | None = None  # None if this was the last attempt
    exception: BaseException | None = None  # for the log record and the error tracker
    context: Context = field(default_factory=copy_context)  # the job's context variables, for the same two
    is_garbled: bool = False  # the exception's message is huge or not valid text, so the log gets `error`'s traceback
    is_reported: bool = False  # the handler has logged the exception itself, and told any error tracker


class RunState(Struct, eq=False):
    """How far one run of a job has come, and how it ended. This is all that `completion/outcomes.py` needs.

    A worker uses the subclass `Run`. This class alone describes a run elsewhere: in an HTTP worker, or a killed child.
    """

    # The job as it is stored. Only the worker's thread replaces `row` and `notes`.
    row: Row
    notes: Notes
    definition: Definition
    attempt: int

    # Written by the handler's thread. The watchdog also sets `failure`, if the handler ignores its timeout.
    started: int = 0
    ended: int = 0
    runner: "Task[None] | int | None" = None  # the asyncio task, or the id of the thread, while the handler runs
    context: Context | None = None  # of a `def` handler, while it runs
    reported_progress: Progress | None = None
    result: Raw = NOTHING
    result_error: str = ""  # why the result cannot be stored
    failure: AttemptFailure | None = None
    snooze: float | None = None
    corrected: tuple[str, ...] = ()  # the keys of the rates whose estimates the handler has replaced, with `spent`
    may_know_of_stop: bool = False  # the handler has been told of a stop, or has asked to be

    # Written under `stop_lock`. Code that only hands the job back sets "shutdown" without it, and interrupts nothing.
    stop: StopReason | None = None

    previous_start: int | None = None  # what `notes.started` was, if a recorded start has replaced that

    @property
    def id(self) -> str:
        return self.row.id

    @property
    def task(self) -> str:
        return self.row.task

    @property
    def timeout(self) -> float:
        """The timeout in seconds. There is none unless this is above 0."""
        return self.notes.timeout or self.definition.timeout

    @property
    def has_returned(self) -> bool:
        """Whether the handler ran to its end, rather than giving up because it was told to stop."""
        if not (self.started and self.ended) or self.failure or self.snooze is not None:
            return False
        return self.stop is None or (self.stop == "cancel" and not self.may_know_of_stop)
