"""How a group is stored: its records, and the messages that its keeper sums into a `Tally`.

Producers and members write no record that the keeper or another member writes often, so none waits for another's lock.
"""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Final, Literal, TypeAlias

from msgspec import Struct, json, msgpack

from duly.features.offline.planned_job import PlannedJob
from duly.model.rows import AddressedMessage, Message
from duly.model.writes import Delete, Post, Put, Write

KIND: Final = "group"

# Each of these is followed by the group's id.
HEADER: Final = "group:"
"""The record of the group's `Header`. The group exists for as long as this does."""
CALLBACKS: Final = "group callbacks:"
"""The record of the calls of `then` and `on_dead`. It exists until the group finishes, even if it has neither."""
OPEN: Final = "group open:"
"""The record that exists until the block ends, or the group is cancelled."""
PRODUCER: Final = "group producer:"
"""The record that the producer renews while it is inside the block."""
CANCELLED: Final = "group cancelled:"
"""The record that exists once the group is cancelled. Workers look for it before they start a member."""
TALLY: Final = "group tally:"
"""The keeper's record, which holds the `Tally`."""

Standing: TypeAlias = Literal["pending", "done", "dead", "cancelled"]
"""The count that a member is in."""

# A message has one entry on each line. Any other entry is a move, such as "pending dead 1". An empty one only wakes.
_ADDED: Final = b"+"  # followed by a new member's id
_HELD: Final = b"!"  # followed by the id of a member that waits to be cancelled
_CANCEL: Final = b"cancel"


class Header(Struct, omit_defaults=True):
    """What is fixed when a group is made: how long it is kept once it has finished, and its callbacks' tasks."""

    keep: float | None
    then: str | None = None
    on_dead: str | None = None


class Callbacks(Struct, omit_defaults=True):
    """The calls that a group's keeper enqueues."""

    then: PlannedJob | None = None
    on_dead: PlannedJob | None = None


class Tally(Struct, omit_defaults=True):
    """The state of a group's keeper.

    The ids of the members are kept only so that they can be cancelled. Older ones are in numbered pages, from
    `first_page` up to `next_page`, and the newest are in `ids`. Each id takes 12 bytes.
    """

    total: int = 0
    done: int = 0
    dead: int = 0
    cancelled: int = 0
    is_cancelled: bool = False
    has_had_death: bool = False
    has_reported_death: bool = False
    then_job: str | None = None
    on_dead_job: str | None = None
    finished: int = 0
    prune_at: int = 0
    first_page: int = 0
    next_page: int = 0
    ids: bytes = b""

    @property
    def pending(self) -> int:
        return self.total - self.done - self.dead - self.cancelled

    @property
    def has_ids(self) -> bool:
        return bool(self.ids) or self.first_page < self.next_page

    def take(self, messages: Iterable[Message | AddressedMessage]) -> None:
        """Add these messages to the tally. Their order does not matter."""
        ids = []
        for entry, times in Counter(b"\n".join(message.body for message in messages).splitlines()).items():
            if entry.startswith(_ADDED):
                self.total += 1
                ids.append(entry[1:])
            elif entry.startswith(_HELD):
                self.is_cancelled = True
                ids.append(entry[1:])
            elif entry == _CANCEL:
                self.is_cancelled = True
            elif entry:
                before, after, members = entry.decode().split()
                self._count(before, -times * int(members))
                self._count(after, times * int(members))
                self.has_had_death |= after == "dead"
        self.ids += bytes.fromhex(b"".join(ids).decode())

    def _count(self, standing: str, members: int) -> None:
        if standing != "pending":
            setattr(self, standing, getattr(self, standing) + members)


decode_header: Final = json.Decoder(Header).decode


def decode_tally(stored: bytes) -> Tally:
    return msgpack.decode(stored, type=Tally) if stored else Tally()


def page_key(group: str, number: int) -> str:
    """Return the key of the record that holds one page of members' ids."""
    return f"group members:{group}:{number}"


def dead_prefix(group: str) -> str:
    """Return the prefix of the empty records that list a group's dead jobs. Each key ends with a job's id."""
    return f"group dead:{group}:"


def added(group: str, member: str) -> Post:
    """Return the message about a new member. It wakes nobody, since it cannot finish the group."""
    return Post(KIND, TALLY + group, _ADDED + member.encode(), coalesces=True, wakes=False)


@lru_cache(maxsize=1024)  # each member of a large group sends the same one
def moved(group: str, before: Standing, after: Standing, members: int = 1) -> Post:
    """Return the message that members have gone from one count to another."""
    return Post(KIND, TALLY + group, f"{before} {after} {members}".encode(), coalesces=True)


def held(group: str, member: str) -> Post:
    """Return the message that a member of a cancelled group waits for the keeper to cancel it."""
    return Post(KIND, TALLY + group, _HELD + member.encode())


def writes_to_open(group: str, header: Header, callbacks: bytes) -> tuple[Write, ...]:
    return Put(HEADER + group, json.encode(header)), Put(CALLBACKS + group, callbacks), Put(OPEN + group, b"")


def writes_to_close(group: str) -> tuple[Write, ...]:
    return Delete(OPEN + group), Post(KIND, TALLY + group, b"")


def writes_to_cancel(group: str) -> tuple[Write, ...]:
    return Delete(OPEN + group), Put(CANCELLED + group, b""), Post(KIND, TALLY + group, _CANCEL)


def is_unrepeatable(message: AddressedMessage) -> bool:
    """Whether delivering this message twice would make a group's counts wrong."""
    return message.kind == KIND and bool(message.body)
