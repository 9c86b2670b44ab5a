"""One claimed job, from its claim until its outcome is stored."""

import threading
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Final, Protocol, TypeAlias

from msgspec import Raw
from msgspec.structs import replace

from duly.client import checks
from duly.client.error_text import storable
from duly.client.extend.plan import Cause
from duly.client.extend.streams import StreamWriter
from duly.client.retry import LimitLike
from duly.client.serialization import codec
from duly.client.serialization.codec import untyped_codec
from duly.client.tasks.acting_job import ResultWait
from duly.client.tasks.current_group import CurrentGroup
from duly.client.tasks.definition import Definition
from duly.model.clock import to_datetime
from duly.model.errors import InvalidValue
from duly.model.notes import Progress, decode_notes
from duly.model.rows import Row
from duly.model.writes import Change, Move, Refusal
from duly.runtime.procedures import Answer, Procedure
from duly.worker.completion.failures import is_last_attempt
from duly.worker.run_state import RunState

if TYPE_CHECKING:
    from concurrent.futures import Future

    from duly.client.core import Core
    from duly.client.store_client import StoreClient
    from duly.worker.completion.reporter import JobReporter
    from duly.worker.store_session import StoreSession

stop_lock: Final = threading.RLock()
"""Held while any run is being stopped, or is given an `on_cancel` callback."""


class Run(RunState, kw_only=True):
    """A job that this worker has claimed. It is also the `CurrentJob` that `duly.current()` gives its handler.

    Several threads share a run. Here and in `RunState`, the fields are grouped by who writes them. They are kept in
    one object because each further object would slow every job.
    """

    # Written by the worker's thread.
    owner: "RunOwner"
    claimed_at: int
    is_start_recorded: bool = False
    cause: Cause | None = None  # set once the outcome is planned
    is_closed: bool = False  # the outcome is stored or the job was taken away, so nothing more is written to it
    permit: "Permit | None" = None  # a standby job gets this from the slot of the job before it

    # Written by the handler's thread, or by threads that the handler has started.
    arguments: dict[str, Any] = None  # type: ignore[assignment]  # set before any handler can look
    is_timed: bool = False  # the watchdog has been given its timeout
    completed: bool = False  # by `complete()`, inside a transaction that may yet roll back
    end_span: Callable[[], None] | None = None
    programs: "Programs | None" = None
    stream: StreamWriter | None = None  # from the first `emit`
    plan_outcome: "Callable[[Core, Run, bool], tuple[Cause, Change]] | None" = None
    """An integration's wrapper of `outcomes.plan_outcome`. The writes that it adds must have no guards."""

    # Written under `stop_lock`.
    callbacks: tuple[Callable[[], object], ...] = ()  # from `on_cancel`
    is_forced: bool = False  # its timeout or the end of the grace is stopping it
    interrupted: bool = False  # an exception has been raised in its thread
    overdue: bool = False  # it has ignored its timeout
    has_slot: bool = True  # False if it has given up its slot, because it is overdue or waits for a result
    waits: set[Any] | None = None  # its `PendingWait`s for other jobs' results; None until the first

    # Written by the contention monitor's thread.
    excused: float = 0.0  # seconds that other jobs have kept it waiting, which do not count towards its timeout

    @property
    def client(self) -> "StoreClient":
        return self.owner.core.client

    def __repr__(self) -> str:
        return f"<job {self.id} of {self.task}, attempt {self.attempt}>"

    @property
    def queue(self) -> str:
        return self.row.queue

    @property
    def last_attempt(self) -> bool:
        return is_last_attempt(self)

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
    def group(self) -> CurrentGroup | None:
        return self.owner.core.ports.group_of(self)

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

    def spent(self, limit: LimitLike | str, amount: float) -> None:
        if feedback := self.owner.core.ports.limit_feedback:
            feedback.spend(self, limit, amount)

    def emit(self, item: Any) -> None:
        (self.stream or self.owner.core.ports.streams.writer(self)).emit(item)

    async def aemit(self, item: Any) -> None:
        await (self.stream or self.owner.core.ports.streams.writer(self)).aemit(item)

    def save(self, state: Any) -> None:
        self.owner.session.call(self.owner.save(self, self._stored_state(state)))

    async def asave(self, state: Any) -> None:
        await self.owner.session.acall(self.owner.save(self, self._stored_state(state)))

    def complete(self, transaction: object, result: Any = None) -> None:
        self.client.run(self.owner.complete(self, transaction, result), transaction)

    async def acomplete(self, transaction: object, result: Any = None) -> None:
        await self.client.arun(self.owner.complete(self, transaction, result), transaction)

    def begin_wait(self, id: str, blocks_for: Definition | None, wake: Callable[[], object]) -> ResultWait | None:
        """Note that the handler is about to wait for the result of job `id`. A `Handle` calls this."""
        return self.owner.begin_wait(self, id, blocks_for, wake)

    def wake_waits(self) -> None:
        for wait in list(self.waits or ()):
            wait.wake()

    def note_write(self, move: Move, stamp: int) -> None:
        """Update `row` and `notes` after a write by this worker that leaves the job running."""
        self.row, self.notes = replace(self.row, stamp=stamp, notes=move.notes), decode_notes(move.notes)

    def stored_result(self, result: Any) -> Raw:
        """Encode a handler's return value for the store."""
        try:
            return Raw(self.definition.signature.result.dump(result, self.owner.core.max_size))
        except InvalidValue as error:
            raise InvalidValue(f"cannot store the result of {self.task}: {error}") from None

    def _stored_state(self, state: Any) -> Raw:
        try:
            return Raw(untyped_codec("state").dump(state, self.owner.core.max_size))
        except InvalidValue as error:
            raise InvalidValue(f"cannot save the state of job {self.id}: {error}") from None


BeginWait: TypeAlias = Callable[[Run, str, Definition | None, Callable[[], object]], ResultWait | None]
"""Frees the slot of a run that waits for another job's result. See `execution/result_waits.py`."""


# The classes below describe what a run refers to. Their implementations import `Run`, so this file cannot import them.


class RunOwner(Protocol):
    """The part of `ClaimedJobs` that a run uses to reach its worker."""

    pid: int
    core: "Core"
    session: "StoreSession"
    reporter: "JobReporter"
    threads: set[Any]
    begin_wait: BeginWait

    def note_progress(self, run: Run) -> None: ...

    def save(self, run: Run, state: Raw) -> Procedure[None]: ...

    def complete(self, run: Run, transaction: object, result: Any) -> Procedure[None]: ...

    def rewrite(self, run: Run, plan: Callable[[], Change]) -> Procedure[bool]: ...

    def reread(self, ids: list[str]) -> Procedure[None]: ...

    def catch_up(self, run: Run, found: Row | None) -> bool: ...


class Programs(Protocol):
    """The processes that a run's handler has started. See `timeouts/programs.py`."""

    @property
    def ended(self) -> "Future[None] | None": ...

    def end(self) -> None: ...


class Permit(Protocol):
    """A limit's permit that may pass from this run to another in the same worker. See `permits/`."""

    def pass_on(self, run: Run) -> Run | None:
        """Give the permit to a standby job, and return that. A slot calls this before it reports `run` as finished."""

    def prepare_transfer(self, run: Run) -> "Transfer | None":
        """Return the write that must commit with the outcome of `run`, if any. Call this before planning that."""


class Transfer(Protocol):
    """The write that moves a permit to another job's stored notes."""

    def add_to(self, outcome: Change) -> Change: ...

    def conclude(self, answer: Answer, refusal: Refusal | None) -> Refusal | None:
        """Take in the store's answer to the whole change, and return the refusal of the outcome itself, if any."""
