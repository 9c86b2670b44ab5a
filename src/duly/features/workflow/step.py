"""`Step` is a job, sleep or wait as a workflow's code holds it."""

from collections.abc import Callable, Generator
from typing import Any, Generic, Protocol, TypeVar

from duly.client.tasks.call import Call
from duly.features.gates.long_running import is_long_running
from duly.features.workflow.history import StepKind, StepRecord
from duly.model.clock import When
from duly.model.errors import DulyError

R_co = TypeVar("R_co", covariant=True)


class StepScheduler(Protocol):
    """The part of `branches.Scheduler` that a step calls."""

    is_advancing: bool

    def add(self, step: "Step[Any]") -> None: ...
    def refuse_await(self) -> None: ...
    def note_seen(self, step: "Step[Any]", at: int, has_failed: bool) -> None: ...


class Step(Generic[R_co]):
    """A job, sleep or wait that a workflow has begun. Awaiting it, any number of times, gives its result or error."""

    # The scheduler sets these. Until the code first forks, a step's index in the history is its serial. A later step is
    # known by its branch and its position there, and its index is -1 until it has been found or given one.
    serial: int  # its place in the order in which the code makes steps
    index: int
    branch: str
    position: int | None
    after_index: int
    after_dropped: int

    def __init__(
        self, scheduler: StepScheduler, kind: StepKind, name: str, decode: Callable[[Any], Any] | None, due: When
    ) -> None:
        self.scheduler = scheduler
        self.kind = kind
        self.name = name
        self.decode = decode
        self.due = due
        self.call: Call[Any] | str | None = None  # for a wait, the key of the signal's keeper
        self.undo: Call[Any] | Callable[[Any], Call[Any] | None] | None = None
        self.record: StepRecord | None = None  # None until the history is known to have it
        self.ended: tuple[int, Any, DulyError | None] | None = None  # when, with the result or the error
        self.is_error_handled = False  # the code has awaited it, alone or in `flow.all`
        self.is_dropped = False  # see `Scheduler.dropped`
        self.is_lost = False  # it was dropped before the code had seen it end
        self.is_dropped_by_failure = False  # it was dropped because another branch of `flow.all` failed
        scheduler.add(self)

    def __await__(self) -> Generator[Any, None, R_co]:
        scheduler = self.scheduler
        if self.ended is None:
            if not scheduler.is_advancing:
                scheduler.refuse_await()
            yield self
        assert self.ended is not None
        at, result, error = self.ended
        self.is_error_handled = True
        if not self.is_lost:
            scheduler.note_seen(self, at, error is not None)
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<duly.Step {self.serial + 1}: {self.kind} {self.name}>"

    @property
    def needs_cleanup(self) -> bool:
        """Whether dropping it may leave work to do: an undo, a child workflow's undos, or a signal to give back."""
        if self.undo or not self.is_lost:
            return bool(self.undo)
        call = self.call
        return self.kind == "wait" or bool(
            isinstance(call, Call) and call.definition and is_long_running(call.definition)
        )
