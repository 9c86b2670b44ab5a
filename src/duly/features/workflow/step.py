"""`Step` is a job, sleep or wait as a workflow's code holds it."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from duly.client.tasks.call import Call
from duly.features.gates.long_running import is_long_running
from duly.features.workflow.history import StepKind, StepRecord
from duly.model.clock import When
from duly.model.errors import DulyError

if TYPE_CHECKING:
    from duly.features.workflow.branches import Scheduler

R_co = TypeVar("R_co", covariant=True)


class Step(Generic[R_co]):
    """A job, sleep or wait that a workflow has begun. Awaiting it, any number of times, gives its result or error."""

    call: Call[Any] | str | None = None  # for a wait, the key of the signal's keeper
    undo: Call[Any] | Callable[[Any], Call[Any] | None] | None = None
    record: StepRecord | None = None  # None until the history is known to have it
    ended: tuple[int, Any, DulyError | None] | None = None  # when, with the result or the error
    is_error_handled = False  # the code has awaited it, alone or in `flow.all`
    is_dropped = False  # see `Scheduler.dropped`
    is_lost = False  # it was dropped before the code had seen it end
    is_dropped_by_failure = False  # it was dropped because another branch of `flow.all` failed

    def __init__(
        self, scheduler: "Scheduler", kind: StepKind, name: str, decode: Callable[[Any], Any] | None, due: When
    ) -> None:
        self.scheduler = scheduler
        self.kind = kind
        self.name = name
        self.decode = decode
        self.due = due
        branch = scheduler.current
        self.serial = len(scheduler.steps)  # its place in the order in which the code makes steps
        # Until the code first forks, a step's index in the history is its serial. A later step is known by its branch
        # and its position there, and its index is -1 until it has been found or given one.
        self.index = -1 if scheduler.has_forked else self.serial
        self.branch = branch.name
        self.position = branch.steps_made if scheduler.has_forked else None
        self.after_index = branch.latest_index
        self.after_dropped = branch.after_dropped
        scheduler.add(self)

    def __await__(self) -> Generator[Any, None, R_co]:
        scheduler = self.scheduler
        if self.ended is None:
            scheduler.refuse_if_closing()
            yield self
        assert self.ended is not None
        at, result, error = self.ended
        self.is_error_handled = True
        if not self.is_lost:
            scheduler.current.see(at, self.index)
            if error:
                scheduler.failures.append(self)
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
