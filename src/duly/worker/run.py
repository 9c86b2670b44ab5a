"""One claimed job, from its claim until its outcome is stored."""

import threading
from collections.abc import Callable
from contextvars import Context, copy_context
from datetime import datetime
from typing import TYPE_CHECKING, Any, Final, Literal, TypeAlias

from msgspec import Raw, Struct, field
from msgspec.structs import replace

from duly.client import checks
from duly.client.error_text import storable
from duly.client.extend.plan import Cause
from duly.client.serialization import codec
from duly.client.serialization.codec import untyped_codec
from duly.client.tasks.current import ResultWait
from duly.client.tasks.definition import Definition
from duly.model.clock import to_datetime
from duly.model.errors import InvalidValue
from duly.model.notes import NOTHING, Error, Notes, Progress, Reason, decode_notes
from duly.model.rows import Row
from duly.model.writes import Move

if TYPE_CHECKING:
    from asyncio import Task

    from duly.client.store_client import StoreClient
    from duly.worker.claimed_jobs import ClaimedJobs
    from duly.worker.execution.result_waits import PendingWait
    from duly.worker.permits.local_permit import LocalPermit
    from duly.worker.timeouts.programs import JobPrograms

StopReason: TypeAlias = Literal["cancel", "timeout", "shutdown", "lost"]

stop_lock: Final = threading.RLock()
"""Held while a run is being stopped, or given a callback."""


class AttemptFailure(Struct, frozen=True):
    """A failed attempt. `retry_in` is None if it was the last. `where` is what a log line may say of the error.

    `exception` goes with the log record, which is written in `context`: the context variables that the job had set.
    """

    reason: Reason
    error: Error
    where: str
    retry_in: float | None = None
    exception: BaseException | None = None
    context: Context = field(default_factory=copy_context)
    is_garbled: bool = False  # the exception's message is huge, or is not valid text, so a log gets `error`'s traceback


class Run(Struct, eq=False):
    """This is the `CurrentJob` that handlers see.

    `row` and `notes` follow the store, and only the worker's thread changes them. The slot that runs the handler
    leaves the outcome in `result`, `verdict` or `snooze`.
    """

    row: Row
    notes: Notes
    definition: Definition
    owner: "ClaimedJobs"
    claimed_at: int
    attempt: int
    started: int = 0
    ended: int = 0
    arguments: dict[str, Any] = None  # type: ignore[assignment]  # set before any handler can look
    runner: "Task[None] | int | None" = None
    stop: StopReason | None = None
    result: Raw = NOTHING
    context: Context | None = None  # of a `def` handler, while it runs
    result_error: str = ""
    failure: AttemptFailure | None = None
    snooze: float | None = None
    reported_progress: Progress | None = None
    callbacks: tuple[Callable[[], object], ...] = ()
    is_start_recorded: bool = False  # its start
    interrupted: bool = False
    may_know_of_stop: bool = False  # the handler has been told of a stop, or has asked to be
    overdue: bool = False  # it has ignored its timeout, and no longer counts as a slot
    cause: Cause | None = None  # of the ending that is on its way to the store, or there
    is_closed: bool = False
    completed: bool = False  # inside the handler's transaction, which may yet roll back
    end_span: Callable[[], None] | None = None
    permit: "LocalPermit | None" = None
    has_slot: bool = True  # once it has started
    excused: float = 0.0  # seconds that its neighbours have taken from it, which its timeout does not count
    waits: "set[PendingWait] | None" = None  # for the results of other jobs; None until its first
    programs: "JobPrograms | None" = None
    is_forced: bool = False  # to stop, by its timeout or the end of the grace

    @property
    def client(self) -> "StoreClient":
        """The link to the store that has the job."""
        return self.owner.core.client

    def __repr__(self) -> str:
        return f"<job {self.id} of {self.task}, attempt {self.attempt}>"

    @property
    def id(self) -> str:
        return self.row.id

    @property
    def task(self) -> str:
        return self.row.task

    @property
    def queue(self) -> str:
        return self.row.queue

    @property
    def label(self) -> str | None:
        return self.row.label or None

    @property
    def tenant(self) -> str | None:
        return self.row.tenant or None

    @property
    def meta(self) -> dict[str, Any]:
        return codec.decode(self.notes.meta) or {}

    @property
    def scheduled_for(self) -> datetime | None:
        return to_datetime(self.notes.scheduled_for) if self.notes.scheduled_for else None

    @property
    def features(self) -> dict[str, Any]:
        return self.notes.features

    @property
    def state(self) -> Any:
        return codec.decode(self.notes.state)

    @property
    def cancelled(self) -> bool:
        if self.stop is not None:
            self.may_know_of_stop = True
        return self.may_know_of_stop and self.stop is not None

    @property
    def has_returned(self) -> bool:
        """Whether the handler got to its end, and not because it gave up at a stop."""
        if not (self.started and self.ended) or self.failure or self.snooze is not None:
            return False
        return self.stop is None or (self.stop == "cancel" and not self.may_know_of_stop)

    @property
    def timeout(self) -> float:
        """In seconds; none unless it is above 0."""
        return self.notes.timeout or self.definition.timeout

    def on_cancel(self, callback: Callable[[], object]) -> None:
        with stop_lock:
            self.may_know_of_stop = True
            if self.stop is None:
                self.callbacks += (callback,)
                return
        callback()

    def progress(self, fraction: float, message: str = "") -> None:
        self.reported_progress = Progress(checks.fraction("progress", fraction), storable(str(message), 1000))
        self.owner.note_progress(self)

    def save(self, state: Any) -> None:
        self.owner.session.call(self.owner.save(self, self._stored_state(state)))

    async def asave(self, state: Any) -> None:
        await self.owner.session.acall(self.owner.save(self, self._stored_state(state)))

    def complete(self, transaction: object, result: Any = None) -> None:
        self.owner.core.client.run(self.owner.complete(self, transaction, result), transaction)

    async def acomplete(self, transaction: object, result: Any = None) -> None:
        await self.owner.core.client.arun(self.owner.complete(self, transaction, result), transaction)

    def begin_wait(self, id: str, blocks_for: Definition | None, wake: Callable[[], object]) -> ResultWait | None:
        """This is what a handle calls before it waits for the result of job `id`."""
        return self.owner.waits.begin(self, id, blocks_for, wake) if self.owner.waits else None

    def wake_waits(self) -> None:
        for wait in list(self.waits or ()):
            wait.wake()

    def note_write(self, move: Move, stamp: int) -> None:
        """Catch up with a write of this worker's, after which the job is still running."""
        self.row, self.notes = replace(self.row, stamp=stamp, notes=move.notes), decode_notes(move.notes)

    def stored_result(self, result: Any) -> Raw:
        try:
            return Raw(self.definition.signature.result.dump(result, self.owner.core.max_size))
        except InvalidValue as error:
            raise InvalidValue(f"cannot store the result of {self.task}: {error}") from None

    def _stored_state(self, state: Any) -> Raw:
        try:
            return Raw(untyped_codec("state").dump(state, self.owner.core.max_size))
        except InvalidValue as error:
            raise InvalidValue(f"cannot save the state of job {self.id}: {error}") from None
