"""A keeper is a record, an inbox and a function. It is how a feature keeps state without keeping it in a process."""

from collections.abc import Callable
from typing import Any, Final, NamedTuple, Protocol, TypeAlias

from duly.model.clock import SECOND
from duly.model.notes import Notes
from duly.model.reads import JobsInLane
from duly.model.rows import Inbox, Row
from duly.model.writes import Ack, Add, Change, Check, Delete, Put, Refusal, Write, writes_of
from duly.runtime.procedures import Procedure
from duly.runtime.user_code_threads import UserCodeThreads

ANY_JOB: Final = "*"
LONGEST_WATCH: Final = SECOND
NO_PERMIT: Final = 0


class Watch(NamedTuple):
    """For the ending of this job, for `lasts` microseconds at most. `head` is read just after the turn commits."""

    job: str
    head: JobsInLane | None = None
    lasts: int = LONGEST_WATCH


class InlineContext(NamedTuple):
    """The last turn's watch, and the jobs that it found at the head of the line at that instant."""

    watch: Watch
    head: list[Row]
    at: int


class PermitNotes(Protocol):
    """How a job's notes say that a keeper has given it a permit. See `Turn.relays_in`."""

    def read(self, notes: Notes) -> tuple[str, int]:
        """The key of the one keeper whose permit the job needs, or "", and its ticket for that."""

    def lacks_any(self, notes: Notes) -> bool: ...

    def write(self, notes: Notes, permit_id: int) -> None:
        """With NO_TICKET, the job may start, has nothing to give back, and returns to its line if interrupted."""


CodeRunner: TypeAlias = Callable[["Turn", Callable[[], None]], None]


def busy_key(keeper: str) -> str:
    """The key of a record that exists while a worker runs slow code for this keeper. It holds the keeper's state."""
    return f"busy {keeper}"


class Turn:
    """One keeper, claimed. What its function leaves here commits as one change, with the deletion of `messages`.

    An empty `state` deletes the record. `now` is the store's time at the claim, and `crowd` how many keepers the worker
    has in hand. If a guard among `writes` fails, the function is called again with a fresh turn, so it should have no
    other effects; `refused` then has each write that has failed so far. After the commit `events` are emitted,
    `afterwards` are called, and `wake` is announced.

    The function runs on the worker's own thread, so it leaves a user's code to `aside`. That may take longer than the
    claim lasts. If their own guards are enough to make `writes` right, set `outlasts_claim`: they then commit all the
    same, without the state, and the messages are delivered again.

    Code that is nearly always quick may go to `run_inline` instead. If it proves slow, the worker keeps its lease, and
    the turn still commits unless another has. A worker that finds the keeper's `busy_key` should set `is_postponed`:
    nothing is then committed, and the messages are delivered again when the claim lapses.

    Set `watch` if endings will post the next messages. If those come soon, in this worker, the next turn is `early`:
    it has their messages alone, and commits with them. Other messages may be waiting, and if the commit is refused,
    these may never have been true. An early turn is dropped if it reads, or clears `messages`.

    Set `relays_in` to a queue if its jobs wait in the line named by `key` for nothing but this keeper's permits, in no
    strict order. The worker may then claim some, and start each as one that has a permit ends.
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
        self._runner = runner
        self.ran_user_code = self.is_postponed = False
        self.keepers_claimed = keepers_claimed
        self.inline = inline
        self.watch: Watch | None = None
        self.handoff_queue = ""
        self.run_in_thread = (threads or UserCodeThreads()).collect
        self.outlasts_claim = False
        self.refused = refused
        self.kind = inbox.kind
        self.key = inbox.record.key
        self.state = inbox.record.value
        self.messages = list(inbox.messages)
        self.now = now
        self.writes: list[Write] = []
        self.events: list[tuple[str, dict[str, Any]]] = []
        self.afterwards: list[Callable[[], None]] = []
        self.wake: list[str] = []
        self._stamp = inbox.record.stamp
        self._only_summed: dict[str, bool] = {}  # for each record that `add_if_apart` has named

    def run_on_worker_thread(self, code: Callable[[], None]) -> None:
        """Call a user's code on the worker's own thread."""
        self.ran_user_code = True
        self._runner(self, code) if self._runner else code()

    def add(self, change: Change) -> None:
        self.writes += writes_of(change)

    def add_if_disjoint(self, change: Change) -> bool:
        """Add it unless it names a record that an earlier one added this way has named. Plain sums may share one."""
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
        """How many jobs to take on. One that moves meanwhile spoils the whole turn, so each new try takes on fewer."""
        return max(1, most >> 2 * len(self.refused))

    def emit(self, name: str, /, **data: Any) -> None:
        self.events.append((name, data))

    def change(self) -> tuple[Write, ...]:
        record = Put(self.key, self.state, self._stamp) if self.state else Delete(self.key, self._stamp)
        if self.inline:
            return (record, *self.writes)
        return (record, Ack(self.kind, self.key, [message.id for message in self.messages]), *self.writes)


Keeper: TypeAlias = Callable[[Turn], Procedure[None]]
"""It may yield requests for reads, which go in one exchange with those of the other keepers claimed with it. A message
that it takes out of `turn.messages` is delivered again."""
