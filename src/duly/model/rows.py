"""This module defines what a store keeps, in the form in which it gives them back: jobs, records and messages."""

from typing import Final, Literal, TypeAlias, get_args

from msgspec import Struct

State: TypeAlias = Literal["scheduled", "held", "ready", "running", "done", "dead", "cancelled"]
STATES: Final[tuple[State, ...]] = get_args(State)
FINISHED: Final[frozenset[State]] = frozenset({"done", "dead", "cancelled"})
ORDERED_BY_DUE: Final[frozenset[State]] = FINISHED | {"scheduled"}

MAX_PRIORITY: Final = 1000
_PRIORITY_SHIFT: Final = 53


def rank_of(priority: int, instant: int, lifo: bool = False) -> int:
    """Return a job's sort key, a signed 64-bit number. Lower runs first: by priority, then by time."""
    return (-priority << _PRIORITY_SHIFT) + (-instant if lifo else instant)


def split_rank(rank: int) -> tuple[int, int, bool]:
    """Return the arguments from which `rank_of` made this rank."""
    band = (rank + (1 << _PRIORITY_SHIFT - 1)) >> _PRIORITY_SHIFT
    offset = rank - (band << _PRIORITY_SHIFT)
    return -band, abs(offset), offset < 0


class Row(Struct, array_like=True, gc=False):
    """A stored job. It stands in one *lane*, named by its state and its place:

    | state                 | place                              | due                 | lane's order |
    | --------------------- | ---------------------------------- | ------------------- | ------------ |
    | scheduled             | "", or a name if a keeper moves it | when it is due      | due, id      |
    | held                  | its line                           | since when it waits | rank, id     |
    | ready                 | its queue                          | since when it waits | rank, id     |
    | running               | its worker's id                    | as before the claim | rank, id     |
    | done, dead, cancelled | its queue                          | when it is pruned   | due, id      |

    Every write gives the job a new stamp, so one stamp stands for one value of every field. `queue`, `task`, `label`
    and `tenant` never change; "" is no tag. `body` is None where a read did not ask for it.
    """

    id: str
    queue: str
    task: str
    state: State
    place: str
    rank: int
    due: int
    stamp: int
    label: str
    tenant: str
    notes: bytes = b""
    body: bytes | None = None

    @property
    def cursor(self) -> tuple[int, str]:
        """The job's position in its lane, from which a read can continue."""
        return self.due if self.state in ORDERED_BY_DUE else self.rank, self.id


class Record(Struct, array_like=True, gc=False):
    """A value or a counter under a key. From the instant `expires` on, every read and guard treats it as absent."""

    key: str
    stamp: int
    expires: int
    count: int = 0
    value: bytes = b""


class Message(Struct, array_like=True, gc=False):
    """A message for a keeper. Ids rise in the order in which the store took the messages."""

    id: int
    due: int
    body: bytes = b""


class Inbox(Struct, gc=False):
    """A claimed keeper: its record, newly stamped, and its due messages in order of (due, id)."""

    kind: str
    record: Record
    messages: list[Message]


class Count(Struct, array_like=True, gc=False):
    """The number of jobs of one queue, task and state."""

    queue: str
    task: str
    state: State
    jobs: int

    @property
    def cursor(self) -> tuple[str, str, str]:
        return self.queue, self.task, self.state


class AddressedMessage(Struct, array_like=True, gc=False):
    """A message, with the keeper that it is for."""

    kind: str
    key: str
    id: int
    due: int
    body: bytes = b""

    @property
    def cursor(self) -> tuple[str, int, int]:
        return self.key, self.due, self.id


class SearchHit(Struct, array_like=True, gc=False):
    """A job that a search found. `position` is its sort key in its lane, and `size` is the size of its notes.

    The job at which a search used up its budget is marked `last`, so that the next search can continue from it. That
    job is given even if it does not match the filter; `fits` is then false.
    """

    state: State
    place: str
    position: int
    id: str
    size: int
    fits: bool = True
    last: bool = False
