"""`Group` is what users hold: in a group's block, in its members and callbacks, and from `app.groups.get`."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, Final, TypeVar

from msgspec import convert
from msgspec.structs import replace

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.enqueue.dependent_checks import check_together
from duly.client.enqueue.pipeline import enqueue
from duly.client.jobs.audit import audited
from duly.client.jobs.control import STOP_NOTIFICATION
from duly.client.jobs.handle import Handle
from duly.client.tasks.call import Call, with_option
from duly.client.tasks.current_group import GroupState
from duly.features.groups.fences import ADDER, Adder
from duly.features.groups.info import GroupInfo, require_group
from duly.features.groups.notes import CALLBACK, MEMBER, group_in
from duly.features.groups.stored import CALLBACKS, writes_to_cancel
from duly.features.groups.waiting import async_wait_for, wait_for
from duly.model.errors import DulyError, InvalidOption
from duly.model.reads import JobsById, RecordsByKey
from duly.model.writes import Check
from duly.runtime.procedures import Procedure, Request, read

if TYPE_CHECKING:
    from duly.worker.run import Run

R = TypeVar("R")

_CALLS_PER_COMMIT: Final = 1000


class GroupClosed(DulyError):
    """The caller cannot add to this group. Only the group's block and its running members can."""


class Group:
    """A set of jobs that can grow while it runs. `total` counts its members, and the other counts add up to that.

    From `app.groups.get` and in a callback, the state and counts are a snapshot. In the block and in a member, each is
    read from the store when it is used.
    """

    def __init__(self, core: Core, id: str, snapshot: GroupInfo | None = None) -> None:
        self.id = id
        self._core = core
        self._snapshot = snapshot
        self._transaction: object = None  # the block's, while it lasts

    def __repr__(self) -> str:
        return f"<duly.Group {self.id}>"

    @property
    def state(self) -> GroupState:
        """One of "open" (its block has not ended), "running", "cancelling", and at the end "done" or "cancelled"."""
        return (self._snapshot or self.info()).state

    @property
    def total(self) -> int:
        return (self._snapshot or self.info()).total

    @property
    def pending(self) -> int:
        """How many members have not finished."""
        return (self._snapshot or self.info()).pending

    @property
    def done(self) -> int:
        return (self._snapshot or self.info()).done

    @property
    def dead(self) -> int:
        return (self._snapshot or self.info()).dead

    @property
    def cancelled(self) -> int:
        """How many members were cancelled, or removed before they finished."""
        return (self._snapshot or self.info()).cancelled

    def info(self) -> GroupInfo:
        """Read the group as it is now. Raises `GroupNotFound` if it has been pruned."""
        return self._core.client.run(require_group(self.id), self._route(self._transaction))

    async def ainfo(self) -> GroupInfo:
        """`info`, for async code."""
        return await self._core.client.arun(require_group(self.id), self._route(self._transaction))

    def add(self, call: Call[R]) -> Handle[R]:
        """Enqueue a call as a member, and return its handle. A call that its unique key turns away is no member."""
        return self._store([call])[0]

    async def aadd(self, call: Call[R]) -> Handle[R]:
        """`add`, for async code."""
        return (await self._astore([call]))[0]

    def add_many(self, calls: Iterable[Call[Any]]) -> int:
        """Enqueue calls as members, and return how many jobs that made.

        It takes a thousand calls at a time, so a generator of any length needs little memory.
        """
        added = 0
        for some in _chunks(calls):
            with _noting(added):
                added += sum(handle.created for handle in self._store(some))
        return added

    async def aadd_many(self, calls: Iterable[Call[Any]] | AsyncIterable[Call[Any]]) -> int:
        """`add_many`, for async code. It also takes an async iterator."""
        added = 0
        async for some in _achunks(calls):
            with _noting(added):
                added += sum(handle.created for handle in await self._astore(some))
        return added

    def cancel(self) -> bool:
        """Cancel every member, also those that are added later. Return False if the group had already finished.

        It returns at once, and workers do the cancelling. The group then finishes, and `then` is enqueued.
        """
        return self._core.client.run(self._cancel(), self._route(self._transaction))

    async def acancel(self) -> bool:
        """`cancel`, for async code."""
        return await self._core.client.arun(self._cancel(), self._route(self._transaction))

    def wait(self, timeout: Duration | None = None) -> GroupInfo:
        """Wait until the group has finished, and return its counts. It does not wait for `then` to run.

        Raises `TimeoutError` or `GroupNotFound`. A handler that calls this gives up its slot while it waits.
        """
        self._check_may_wait()
        return self._update(wait_for(self._core, self.id, timeout))

    async def async_wait(self, timeout: Duration | None = None) -> GroupInfo:
        """`wait`, for async code."""
        self._check_may_wait()
        return self._update(await async_wait_for(self._core, self.id, timeout))

    def _update(self, info: GroupInfo) -> GroupInfo:
        self._snapshot = self._snapshot and info
        return info

    def _cancel(self) -> Procedure[bool]:
        return audited(self._core, _cancel(self.id), "group.cancelled", group=self.id)

    def _store(self, calls: list[Call[R]]) -> list[Handle[R]]:
        client, calls = self._core.client, self._as_members(calls)
        client.run(self._check_may_add(), self._route(calls[0].transaction))
        return client.run(enqueue(self._core, calls), calls[0].transaction)

    async def _astore(self, calls: list[Call[R]]) -> list[Handle[R]]:
        client, calls = self._core.client, self._as_members(calls)
        await client.arun(self._check_may_add(), self._route(calls[0].transaction))
        return await client.arun(enqueue(self._core, calls), calls[0].transaction)

    def _as_members(self, calls: list[Call[R]]) -> list[Call[R]]:
        """Check the calls, and return them with their group and their transaction."""
        core, members, checked = self._core, [], None
        transaction = self._transaction_for(check_call(core, calls[0], "a group's member"))
        for call in calls:
            if type(call) is not Call or call.options is not checked:  # in bulk, calls mostly share their options
                checked = check_call(core, call, "a group's member").options
                options = self._as_member(call).options
            if self._transaction_for(call) is not transaction:
                raise InvalidOption("the calls of one add_many must all be within the same transaction, or none.")
            # From the spool, a member could reach the store after its group has finished.
            members.append(replace(call, options=options, transaction=transaction, may_spool=False))
        return members

    def _route(self, transaction: object) -> object:
        """Return the transaction to read through. A framework's own connection may lead to another database."""
        ambient = self._core.ports.ambient
        return None if ambient and ambient.knows(transaction) else transaction

    # The block and the members, which hold the group open, override these.

    def _as_member(self, call: Call[R]) -> Call[R]:
        return with_option(call, MEMBER, self.id)

    def _transaction_for(self, call: Call[Any]) -> object:
        return call.transaction

    def _check_may_add(self) -> Procedure[None]:
        raise GroupClosed(
            f"cannot add to group {self.id} here, since it could finish meanwhile. Add to it inside its `with` block, "
            "or from a member with duly.current().group."
        )

    def _check_may_wait(self) -> None:
        pass


class _MembersGroup(Group):
    """A group as a running member sees it. The member holds it open for as long as this attempt holds the job."""

    def __init__(self, core: Core, id: str, run: "Run") -> None:
        super().__init__(core, id)
        self._run = run
        self._adder = Adder.of(run.id, run.notes)

    def _as_member(self, call: Call[R]) -> Call[R]:
        return with_option(super()._as_member(call), ADDER, self._adder)

    def _check_may_add(self) -> Procedure[None]:
        run = self._run
        if run.completed and not run.ended:  # `complete` has the job locked, in the handler's own transaction
            return
        jobs = yield from read(JobsById([run.id], notes=False))
        if run.is_closed or run.cause or [(job.state, job.place) for job in jobs] != [("running", run.row.place)]:
            raise self._adder.has_lost_job(self.id)

    def _check_may_wait(self) -> None:
        raise InvalidOption(f"a member cannot wait for its own group {self.id}, which waits for it. Use then= instead.")


def group_of(core: Core, run: "Run") -> Group | None:
    """Return what `duly.current().group` is for a running job."""
    if (id := group_in(run.notes)) is None:
        return None
    if snapshot := run.notes.features.get(CALLBACK):
        return Group(core, id, convert(snapshot, GroupInfo))
    return _MembersGroup(core, id, run)


def clean_group_id(id: object) -> str:
    if not isinstance(id, str):
        raise InvalidOption(f"a group's id is a string, such as group.id; got {checks.kind_of(id)}.")
    return id.strip().lower()


def check_call(core: Core, call: Call[R], what: str) -> Call[R]:
    if type(call) is not Call:
        raise InvalidOption(f"{what} must be a call made with task.bind(...); got {checks.kind_of(call)}.")
    if call.core is not core:
        raise InvalidOption(f"{call.task} belongs to another app, so it cannot be {what}.")
    check_together(core, call)
    return call


def _cancel(id: str) -> Procedure[bool]:
    """Cancel a group unless it has finished. The notification makes workers check the jobs that they have claimed."""
    for unfinished in (yield from read(RecordsByKey([CALLBACKS + id], values=False))):
        change = (Check(unfinished.key, unfinished.stamp), *writes_to_cancel(id))
        return not (yield Request([change], wake=[STOP_NOTIFICATION + id])).refusals
    return False


@contextmanager
def _noting(added: int) -> Iterator[None]:
    try:
        yield
    except DulyError as error:
        if added:
            error.add_note(f"Before this, add_many had added {added:,} members.")
        raise


def _chunks(calls: Iterable[Call[Any]]) -> Iterator[list[Call[Any]]]:
    if not isinstance(calls, Iterable):
        raise InvalidOption(f"add_many takes a list or an iterator of calls; got {checks.kind_of(calls)}.")
    rest = iter(calls)
    while some := list(islice(rest, _CALLS_PER_COMMIT)):
        yield some


async def _achunks(calls: Iterable[Call[Any]] | AsyncIterable[Call[Any]]) -> AsyncIterator[list[Call[Any]]]:
    if not isinstance(calls, AsyncIterable):
        for some in _chunks(calls):
            yield some
        return
    some = []
    async for call in calls:
        some.append(call)
        if len(some) == _CALLS_PER_COMMIT:
            yield some
            some = []
    if some:
        yield some
