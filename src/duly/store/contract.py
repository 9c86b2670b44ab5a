"""This module is the contract: what every store must do. `tests/conformance/` holds each store to it.

A store knows jobs, records and messages, and no feature by name. Its one operation is the `Exchange`.

Names (queues, tasks, places, keys, kinds, tags) are text without control characters, of at most 1,500 bytes. Bodies,
notes, values and messages are any bytes at all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import inf
from typing import TYPE_CHECKING, Any, Final, Literal, TypeAlias

from msgspec import Struct

from duly.model.clock import NEVER, SECOND
from duly.model.reads import Read
from duly.model.rows import Inbox, Row
from duly.model.writes import ABSENT, ARRIVAL, Change, Insert, Put, Refusal

if TYPE_CHECKING:
    from duly.store.admin import StoreAdmin

PROMOTIONS_PER_CLAIM: Final = 1000
MESSAGES_PER_INBOX: Final = 1000
FULL_BUDGET: Final = 16 * 2**20
BYTES_PER_COUNT: Final = 64

Channel: TypeAlias = Literal["work", "results"]
"""Where notifications go. Workers listen on "work", and callers that wait for a job listen on "results"."""

JOBS_NOTIFICATION: Final = "jobs "
"""Followed by a queue's name, the notification that the queue has new jobs."""

KEEPER_NOTIFICATION: Final = "keeper "
"""Followed by a kind of keeper, the notification that such a keeper has a new message."""

ANYTHING: Final = "*"
"""The notification that a listener gives when it may have missed others."""

UNANNOUNCED: Final = "?"
"""The notification that a waiter's listener gives after a commit that may be a caller's, if the store cannot tell."""

BROADCAST: Final = "!"
"""The first character of a notification that every waiter must get."""

BURST_NOTIFICATION: Final = BROADCAST + "burst"
BURST_SIZE: Final = 32
"""So many jobs at once are worth waking every worker for."""

WAITER_KEY: Final = "waiter:"
"""The start of the key `waiter:GROUP:LOAD:NAME` of a waiter's record. `Store.listener` says what those are for."""


class Lane(Struct, frozen=True, gc=False):
    """A lane to claim from. It is skipped while the record `unless` exists, which is how a queue is paused."""

    state: Literal["ready", "held"]
    place: str
    unless: str = ""


class Claim(Struct, gc=False):
    """A worker's request for jobs and keepers. In this order, a claim:

    1. Makes ready the due jobs of the lane ("scheduled", ""), earliest first and at most PROMOTIONS_PER_CLAIM. Each
       keeps its `rank` and `due`. This happens even if `limit` is 0.
    2. Finds the first `limit` of `lanes` that have jobs; say there are k. From the head of each in turn it takes up to
       ceil(limit / k) jobs, until it has `limit`. They become running, with `worker_id` as their place. It takes no
       more once their notes and bodies add up to the exchange's `budget`.
    3. Takes up to `keepers` keepers of these `kinds` that have a due message and are not claimed, longest waiting
       first, each with at most MESSAGES_PER_INBOX messages. Each keeper's record gets a new stamp and no expiry, and
       is created empty if absent. The keeper stays claimed by `worker_id` until an `Ack`, or for `keeper_timeout`
       microseconds. An inbox takes no more messages once their bodies add up to the budget, and the claim takes no more
       keepers once their values and messages do.
    """

    worker_id: str
    lanes: Sequence[Lane] = ()
    limit: int = 0
    kinds: Sequence[str] = ()
    keepers: int = 0
    keeper_timeout: int = 5 * SECOND


class Exchange(Struct, gc=False):
    """One round trip and one commit: the changes, then pruning, then the claim, then the reads.

    Changes succeed or fail independently. No two writes in one exchange name the same job or record, except `Add`s
    without a cap and equal `Check`s, so a store may check every guard before it writes. `Post`s and ARRIVAL ranks take
    their numbers in the order given. What the changes write gets `stamp`; what the claim writes gets `stamp + 1`.

    The budget bounds the bytes of the reply. The refusals, the claimed jobs, the claimed keepers and the reads may
    each spend `budget` bytes. Each takes no more items once it has spent them, so each always gives at least one.
    Notes, bodies and values count, and a `Count` costs BYTES_PER_COUNT; places, search hits and sizes are bounded by
    their own limits. A store with a server reports the refusals past the budget as `busy`, except in a caller's
    transaction.

    A sender has one exchange in flight at a time, and its `sequence` rises. If a reply is lost, it sends
    the same exchange again. That writes nothing, and gets the same refusals and those claimed jobs that nobody has
    written to since; claimed keepers may be left out, and reads are made anew. A store with a server remembers a sender
    for an hour or more, and a stray copy that arrives after a later exchange writes nothing. A resend may have a
    smaller budget, or even other changes: only the copy that arrives first is applied, and every copy is answered with
    that one's refusals.

    As for the other fields:
    - `prune` deletes up to that many finished jobs that are past their `due`, and up to that many expired records. Its
      cost does not depend on how many queues have no such job. A store that has to load jobs in order to prune or
      promote them may stop short if they are very large.
    - `wake` has notifications to send on the "work" channel after the commit.
    - `announce` has notifications to send on the "results" channel after the commit.
    - `now`, if set, replaces the store's clock.
    - `durable` makes the store raise `NotDurable` if a crash of its server would lose the exchange.
    """

    sender: str
    sequence: int
    stamp: int
    changes: Sequence[Change] = ()
    reads: Sequence[Read] = ()
    wake: Sequence[str] = ()
    claim: Claim | None = None
    prune: int = 0
    now: int | None = None
    durable: bool = False
    budget: int = FULL_BUDGET
    announce: Sequence[str] = ()

    def single_insert(self, largest_body: float = inf) -> tuple[Insert, Put | None] | None:
        """Return the writes of an exchange that only stores one new job and at most one new record, or else None.

        That is the exchange of a single enqueue, for which a store may have a quicker route.
        """
        if len(self.changes) != 1 or self.claim or self.prune or self.reads or self.announce:
            return None
        job, put = self.changes[0], None
        if type(job) is tuple:
            if len(job) == 2 and type(second := job[1]) is Put and second.expect == ABSENT:
                put = second
            elif len(job) != 1:
                return None
            job = job[0]
        return (job, put) if type(job) is Insert and job.rank != ARRIVAL and len(job.body) <= largest_body else None


class Reply(Struct, gc=False):
    """The store's reply to an `Exchange`.

    - `refusals` is keyed by the index of the change, and `reads` has one list for each read.
    - `jobs` are the claimed jobs with their bodies, lane by lane.
    - `next_due` is when the same claim could next find something, as far as the store knows now: the earliest `due` in
      ("scheduled", ""), or the earliest time at which a keeper of those kinds can be claimed. It is at most `now` if
      `limit` was above 0 and jobs remain in a lane that is not skipped. It may be early, never late, and is after `now`
      if the claim found nothing to do.
    - `pruned` counts jobs and records.
    - `promoted` has the queues in which the claim made scheduled jobs ready. A resend may leave them out.
    - `jobs_left_out` has the ids of claimed jobs that did not fit the smaller budget of a resend to a server.
    - `cut` is set if the reads, which spend their budget in order, ran out of it. It is the index of the first read
      that may be incomplete. That read has the beginning of its answer (any part of it, if it has no order), and later
      reads have nothing. Only jobs, records, messages and counts come in part. A store may also charge for bytes that
      it had to load and then left out.
    """

    now: int
    refusals: dict[int, Refusal] = {}
    reads: list[list[Any]] = []
    jobs: list[Row] = []
    keepers: list[Inbox] = []
    next_due: int = NEVER
    pruned: int = 0
    promoted: list[str] = []
    jobs_left_out: list[str] = []
    cut: int | None = None


class Connection(ABC):
    """A connection to the store. One thread at a time may use it, though not always the same one."""

    @abstractmethod
    def exchange(self, exchange: Exchange) -> Reply:
        """Try an exchange once, connecting and migrating first if need be.

        Raises `StoreUnavailable` (also after 3 s of silence), `StoreFull` or `StoreError`, and never a driver's error.
        No message holds a password or a job's data. After any exception, KeyboardInterrupt included, the next call
        starts clean.
        """

    @abstractmethod
    def close(self) -> None:
        """Release every socket, file and thread. A later exchange connects again."""


class Listener(ABC):
    """A receiver of one channel's notifications. Equal ones may be merged, and an outage or flood may lose some."""

    @abstractmethod
    def wait(self) -> list[str]:
        """Block until there are notifications, and return them. Return none if interrupted.

        It connects if need be, and returns [ANYTHING] as soon as it is listening, and whenever else notifications may
        have been missed. It notices a dead connection within 10 s. It raises `StoreError`s, after which it can be
        called again.
        """

    @abstractmethod
    def interrupt(self) -> None:
        """Make the current `wait`, and every later one, return. Any thread may call this, at any time."""

    @abstractmethod
    def close(self) -> None: ...


class Transaction(ABC):
    """The caller's own open transaction. An exchange through it has only changes and reads, and is never resent.

    Its writes commit or roll back with the caller's, and its notifications go out no earlier than the commit. It waits
    for locks, so nothing is refused as busy. A refusal leaves the transaction usable. A driver's error that asks for
    the whole transaction to be tried again is let through. It may notify the end of a job that nobody watches.
    """

    @abstractmethod
    def exchange(self, exchange: Exchange) -> Reply:
        """Make an exchange. Raises `InvalidOption` if the caller's connection is an async one."""

    async def aexchange(self, exchange: Exchange) -> Reply:
        return self.exchange(exchange)


class Store(ABC):
    """One namespace at one address. Making a store, a connection or a listener does no I/O."""

    description: str
    """The address, fit for a log: it holds no password."""

    has_server = True
    """Whether another process does the work of an exchange, while this one is free to do other things."""

    works_in_parallel = False
    """Whether two exchanges on two connections take less time than one after the other."""

    has_memory_limit = False
    """Whether `StoreFull` means that memory has run out, so that deleting jobs makes room at once."""

    memory_used: float | None = None
    """The share of its memory limit that the server used at the last exchange that pruned. None if there is none."""

    is_also_a_cache = False
    """Whether the server evicts other programs' data to make room, so that being nearly full is its normal state."""

    interceptor: Callable[[Exchange, Callable[[Exchange], Reply]], Reply] | None = None
    """If set, senders call it for each try, with the exchange and the connection's own `exchange`."""

    def may_be_volatile(self) -> bool:
        """Return whether a `durable` exchange could be refused."""
        return False

    @abstractmethod
    def connection(self) -> Connection: ...

    @abstractmethod
    def listener(self, channel: Channel, waiter: str = "") -> Listener:
        """Return a listener. Without a `waiter`, it gets all of the channel's notifications.

        `waiter` is a name of up to 32 lower-case letters and digits, and only for the "work" channel. Such a listener
        gets an exchange's notifications if one of them starts with BROADCAST, or if, after that exchange's writes, the
        first key of some group under WAITER_KEY has its name. Keys of expired records count until they are pruned. So
        one job wakes one worker of each group. Where there is no choice of waiters, a store may notify any.
        """

    @abstractmethod
    def admin(self) -> "StoreAdmin":
        """Return the store's admin. Import its module only here, since most programs never ask for it."""

    @abstractmethod
    def within(self, transaction: object) -> Transaction:
        """Wrap the caller's connection or session.

        If it does not lead to this store's database, `InvalidOption` is raised here or at the first exchange.
        """
