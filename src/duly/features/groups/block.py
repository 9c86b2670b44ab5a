"""The `with` block of `app.group`, which makes a group and holds it open."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.enqueue.pipeline import build_job, check_transaction
from duly.client.enqueue.tenant_inheritance import current_tenant, with_tenant
from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.extend.plan import EnqueuePlan
from duly.client.tasks.call import Call
from duly.features.groups.group import Group, GroupClosed, check_call
from duly.features.groups.producers import ProducerLeases
from duly.features.groups.stored import Callbacks, Header, writes_to_cancel, writes_to_close, writes_to_open
from duly.features.offline.planned_job import PlannedJob, pack
from duly.model.errors import InvalidOption
from duly.model.writes import Change
from duly.runtime.procedures import Procedure, write


class _BlocksGroup(Group):
    """A group as its block sees it."""

    def __init__(self, core: Core, transaction: object) -> None:
        super().__init__(core, core.client.ids.next()[0])
        self._transaction = transaction
        self._is_open = True

    def _end_block(self) -> None:
        self._is_open, self._transaction = False, None

    def _transaction_for(self, call: Call[Any]) -> object:
        if self._is_open:
            _check_same_transaction(call, self._transaction)
        return self._transaction

    def _check_may_add(self) -> Procedure[None]:
        if not self._is_open:
            raise GroupClosed(f"cannot add to group {self.id}: its block has ended, so only its members can.")
        yield from ()

    def _check_may_wait(self) -> None:
        if self._is_open:
            raise InvalidOption(f"group {self.id} cannot finish before its block ends. Wait for it after the block.")


class GroupBlock:
    """The context manager that `app.group(...)` returns, for `with` or `async with`. It gives the new `Group`."""

    def __init__(
        self,
        core: Core,
        leases: ProducerLeases,
        then: Call[Any] | None,
        on_dead: Call[Any] | None,
        transaction: object = None,
    ) -> None:
        self._core = core
        self._leases = leases
        self._then = None if then is None else check_call(core, then, "then")
        self._on_dead = None if on_dead is None else check_call(core, on_dead, "on_dead")
        self._transaction = transaction
        self._group: _BlocksGroup | None = None

    def within(self, transaction: object) -> "GroupBlock":
        """Store the group and the block's members through the caller's connection. Commit after the block has ended."""
        check_transaction(self._core, transaction)
        return GroupBlock(self._core, self._leases, self._then, self._on_dead, transaction)

    def __enter__(self) -> Group:
        return self._core.client.run(self._open(), self._transaction)

    async def __aenter__(self) -> Group:
        return await self._core.client.arun(self._open(), self._transaction)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._ending(error) as ending:
            self._core.client.run(ending, self._transaction)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._ending(error) as ending:
            await self._core.client.arun(ending, self._transaction)

    def _open(self) -> Procedure[Group]:
        if self._group:
            raise InvalidOption("this app.group(...) is already in use. Call app.group again for another group.")
        then, on_dead = self._packed(self._then), self._packed(self._on_dead)
        header = Header(self._core.keep, then.job.task if then else None, on_dead.job.task if on_dead else None)
        group = _BlocksGroup(self._core, self._transaction)
        yield from self._send(writes_to_open(group.id, header, msgpack.encode(Callbacks(then, on_dead))))
        self._leases.hold(group.id)
        self._group = group
        return group

    @contextmanager
    def _ending(self, error: BaseException | None) -> Iterator[Procedure[object]]:
        """Yield the procedure that closes the group, or cancels it. Its failure must not hide the block's `error`."""
        group, self._group = self._group, None
        assert group is not None
        group._end_block()
        try:
            yield self._send(writes_to_close(group.id) if error is None else writes_to_cancel(group.id))
        except Exception as failure:
            advice = f"Group {group.id} may still be open. If so, `duly doctor` reports it, and you can cancel it."
            if error is None:
                failure.add_note(advice)
                raise
            if self._transaction is None:  # a failed transaction takes the group with it
                log.warning("cancelling a group whose block raised has failed with %s. %s", locate(failure), advice)
        finally:
            self._leases.release(group.id)

    def _send(self, change: Change) -> Procedure[object]:
        """Send a change the way that the block's members go, so that it arrives in order with them."""
        ambient = self._core.ports.ambient
        return ambient.send(change, self._transaction) if ambient else write(change)

    def _packed(self, call: Call[Any] | None) -> PlannedJob | None:
        """Return a callback in its stored form. No hook has seen it yet, and its delay and deadline have not begun."""
        if call is None:
            return None
        _check_same_transaction(call, self._transaction)
        (call,) = with_tenant([call], current_tenant())
        options = call.options
        packed = pack(EnqueuePlan(call, build_job(self._core, call), options.first_notes()), self._core.client.clock())
        return replace(packed, due=options.due, extra={name: options.extra[name] for name in packed.extra})


def _check_same_transaction(call: Call[Any], transaction: object) -> None:
    if call.transaction is not None and call.transaction is not transaction:
        raise InvalidOption(
            f"{call.task} is within a transaction that its group is not in, and could commit after the group ends. "
            "Write `with app.group(...).within(transaction)` instead."
        )
