"""What duly tells a tracer. With none installed, each of these places costs one test for None."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final, Protocol, TypeAlias, TypeVar

from duly.client.tasks.call import Call
from duly.model.notes import Notes, Trace
from duly.model.rows import Row, State
from duly.runtime.procedures import Procedure

if TYPE_CHECKING:
    from duly.client.jobs.handle import Handle

R = TypeVar("R")

LINKS: Final = "links"
"""In a fused job's notes: the trace of each member, by its id."""

Enqueue: TypeAlias = "Callable[[Sequence[Call[R]]], Procedure[list[Handle[R]]]]"


class Tracer(Protocol):
    """None of these raises an error of its own: a fault in tracing must not cost a job."""

    def send(self, calls: Sequence[Call[R]], enqueue: "Enqueue[R]") -> "Procedure[list[Handle[R]]]":
        """Give every call a trace, and enqueue them."""

    def begin(self, run: Any) -> Callable[[], None] | None:
        """In a worker's `Run`'s own context. What it returns is called there once the run has its outcome."""

    def begin_workflow(self, job: Row, notes: Notes) -> tuple[Trace, Callable[[], None]] | None:
        """The trace for its steps, and what to call if the turn commits."""

    def end_workflow(self, job: Row, notes: Notes, state: State, trace: Trace) -> None:
        """Once its end is stored."""

    def mute(self) -> None:
        """Record nothing that is begun in the current context, whose code will be replayed."""
