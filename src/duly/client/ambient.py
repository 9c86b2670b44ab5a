"""How a web framework ties new jobs to whichever transaction its caller has open."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from duly.client.tasks.call import Call
from duly.model.writes import Change
from duly.runtime.procedures import Procedure

if TYPE_CHECKING:
    from duly.client.jobs.handle import Handle

R = TypeVar("R")


class AmbientTransaction(Protocol):
    def knows(self, transaction: object) -> bool:
        """Whether this is one of the framework's own connections."""

    def enqueue(self, calls: Sequence[Call[R]]) -> "Procedure[list[Handle[R]]]":
        """Stands in for `store_jobs`, and sees that the jobs are stored, now or after a commit."""

    def send(self, change: Change, transaction: object) -> Procedure[None]:
        """The same for a change with no guards, such as a signal. `transaction` is what `within` was given, or None."""
