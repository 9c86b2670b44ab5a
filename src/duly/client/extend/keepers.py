"""A keeper is a durable actor: a record, an inbox of messages, and a function that handles them.

It is how a feature keeps state without keeping it in a process. Any worker that knows the keeper's kind may claim it
when a message is due, and one run of its function is called a turn.
"""

from collections.abc import Callable, Iterable
from math import inf
from typing import Any, Final, Protocol, TypeAlias, TypeVar

from msgspec import Struct

from duly.model.clock import NOW, SECOND, When
from duly.model.notes import Notes
from duly.model.reads import JobsInLane
from duly.model.rows import Inbox, Row
from duly.model.writes import Ack, Add, Change, Check, Delete, Insert, Post, Put, Refusal, Write, writes_of
from duly.runtime.procedures import Procedure
from duly.runtime.user_code_threads import UserCodeThreads

T = TypeVar("T")

ANY_JOB: Final = "*"
NO_PERMIT: Final = 0


class Watch(Struct, frozen=True, gc=False):
    """A keeper's request for an inline turn when `job` finishes in this worker, within `lasts` microseconds.

    `job` may be `ANY_JOB`. `head` is a read of a line, which is made just after the asking turn commits.
    """

    job: str
    head: JobsInLane | None = None
    lasts: int = SECOND


class InlineContext(Struct, frozen=True, gc=False):
    """What an inline turn knows without reading: the last turn's `watch`, and the `head` that it read `at`."""

    watch: Watch
    head: list[Row]
    at: int


class PermitNotes(Protocol):
    """Reads and writes the permit id in a job's notes, for permit handoff. See `Turn.handoff_queue`."""

    def read(self, notes: Notes) -> tuple[str, int]:
        """Return the key of the one keeper whose permit the job needs (or else ""), and the job's permit id."""

    def lacks_any(self, notes: Notes) -> bool:
        """Return whether the job still needs a permit."""

    def write(self, notes: Notes, permit_id: int) -> None:
        """Set the permit id.

        With `NO_PERMIT`, the job may start, has nothing to give back, and returns to its line if it is interrupted.
        """


CodeRunner: TypeAlias = Callable[["Turn", Callable[[], None]], None]


def busy_key(keeper: str) -> str:
    """Return the key of the record that exists while a worker runs slow code for this keeper. It holds the state."""
    return f"busy {keeper}"


class Turn:
    """One run of a keeper. Its function reads `state` and `messages`, and leaves here what is to be committed.

    The new state, the writes and the deletion of the messages commit as one change. If a guard among the writes fails,
    the function is called again with a fresh turn, so it should have no other effects. It runs on the worker's own
    thread, so it must leave a user's code to `run_in_thread` or `run_on_worker_thread`.
    """

    def __init__(
        self,
        inbox: Inbox,
        now: int,
        refused: list[tuple[Write, Refusal]],
        threads: UserCodeThreads | None = None,
        inline: InlineContext | None = None,
        keepers_claimed: int = 1,
        runner: CodeRunner | None = None,
    ) -> None:
        # What the function reads
        self.kind = inbox.kind
        self.key = inbox.record.key
        self.messages = list(inbox.messages)
        """The messages that are due. One that the function takes out of this list is delivered again."""
        self.now = now
        """The store's time at the claim."""
        self.refused = refused
        """Each write whose guard has failed in an earlier try of this turn."""
        self.keepers_claimed = keepers_claimed
        """How many keepers the worker has in hand."""
        self.inline = inline
        """Set if this is an inline turn, which commits together with the job outcomes that post its messages.

        It has only those messages. Others may be waiting, and if the commit is refused, these may never have been true.
        An inline turn is dropped if it reads, or clears `messages`.
        """

        # What the function leaves
        self.state = inbox.record.value
        """The keeper's state, as bytes. It is empty at first, and leaving it empty deletes the record."""
        self.writes: list[Write] = []
        self.events: list[tuple[str, dict[str, Any]]] = []
        self.afterwards: list[Callable[[], None]] = []
        self.wake: list[str] = []
        """After the commit, `events` are emitted, `afterwards` are called, and these notifications are sent."""
        self.outlasts_claim = False
        """Set this if the guards among `writes` are enough to make them right.

        If the claim has lapsed, they then commit all the same, without the state, and the messages are delivered again.
        """
        self.is_postponed = False
        """Set this on finding the keeper's `busy_key`. Nothing commits; the messages return when the claim lapses."""
        self.watch: Watch | None = None
        """Set this if job outcomes will post the next messages. If they come soon, here, that turn is inline."""
        self.handoff_queue = ""
        """Set this to a queue if its jobs wait in the line named `key` only for this keeper's permits, in any order.

        The worker may then claim some as standby jobs, and start each when a job that has a permit ends.
        """

        self.ran_user_code = False
        self._threads = threads
        self._runner = runner
        self._stamp = inbox.record.stamp
        self._only_summed: dict[str, bool] = {}  # for each record that `add_if_disjoint` has seen

    def run_in_thread(self, task: str, work: Iterable[T], timeout: float = inf) -> Procedure[list[T]]:
        """Run a user's code on another thread. That may take longer than the claim lasts; see `outlasts_claim`."""
        return (self._threads or UserCodeThreads()).collect(task, work, timeout)

    def run_on_worker_thread(self, code: Callable[[], None]) -> None:
        """Call a user's code that is nearly always quick.

        If it proves slow, the worker keeps its lease and writes the keeper's `busy_key`, and the turn still commits
        unless another has.
        """
        self.ran_user_code = True
        if self._runner:
            self._runner(self, code)
        else:
            code()

    def add(self, change: Change) -> None:
        """Add a change's writes to the turn's commit."""
        self.writes += writes_of(change)

    def add_if_disjoint(self, change: Change) -> bool:
        """Add a change, unless it names a record that an earlier one added by this method has named.

        Return whether it was added. Additions to a counter with no cap may share a record.
        """
        named = {
            write.key: type(write) is Add and write.cap is None
            for write in writes_of(change)
            if isinstance(write, Put | Add | Delete | Check)
        }
        if not all(named[key] and self._only_summed[key] for key in named.keys() & self._only_summed.keys()):
            return False
        self._only_summed |= named
        self.add(change)
        return True

    def batch_size(self, most: int) -> int:
        """Return how many jobs to take on: fewer at each new try, since one that moves spoils the whole turn."""
        return max(1, most >> 2 * len(self.refused))

    def emit(self, name: str, /, **data: Any) -> None:
        """Emit an event after the commit."""
        self.events.append((name, data))

    def emit_for_job(self, name: str, job: Row | Insert, /, **data: Any) -> None:
        """Emit an event about a job after the commit."""
        self.emit(name, id=job.id, task=job.task, queue=job.queue, **data)

    def emit_death(self, job: Row | Insert, notes: Notes) -> None:
        """Emit the event for a job that this turn ends as dead, with the last failure in its notes."""
        self.emit_for_job("job.dead", job, attempts=notes.attempts, reason=notes.reason, error=notes.failures[-1].error)

    def schedule(self, due: When = NOW, body: bytes = b"") -> None:
        """Post this keeper a message, so that it gets another turn at `due`."""
        self.writes.append(Post(self.kind, self.key, body, due))

    def change(self) -> tuple[Write, ...]:
        """Return the change that commits this turn."""
        record = Put(self.key, self.state, self._stamp) if self.state else Delete(self.key, self._stamp)
        if self.inline:
            return (record, *self.writes)
        return (record, Ack(self.kind, self.key, [message.id for message in self.messages]), *self.writes)


Keeper: TypeAlias = Callable[[Turn], Procedure[None]]
"""A keeper's function. Its reads go in one exchange with those of the other keepers that were claimed with it."""
