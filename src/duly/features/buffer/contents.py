"""The items of a buffer. Each is waiting, being sent, or set aside."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from time import monotonic
from typing import TYPE_CHECKING

from msgspec.structs import replace

from duly.features.buffer.item import Item

if TYPE_CHECKING:
    from duly.features.buffer.journal import Journal


class Contents:
    """A buffer's items, mirrored in its journal if it has one. Use it only under the buffer's lock.

    A change that a caller asks for is written to the journal first, so that it is not made at all if that fails.
    """

    def __init__(self, journal: "Journal | None") -> None:
        self.journal = journal
        self.waiting: OrderedDict[str, Item] = OrderedDict()  # a plain dict gets slow to take from at its front
        self.sending: list[Item] = []
        self.failed: dict[str, Item] = {}
        self.tenants: dict[str, str] = {}
        """The tenant, by id, of each item that a tenant's job has added."""
        self.since = 0.0
        """When, by `monotonic`, the oldest waiting item came."""

    def __len__(self) -> int:
        return len(self.waiting) + len(self.sending)

    def remove(self, id: str) -> Item | None:
        items = self.waiting if id in self.waiting else self.failed
        if id not in items:
            return None
        if self.journal:
            self.journal.forget([id])
        self.tenants.pop(id, None)
        return items.pop(id)

    def clear(self) -> int:
        ids = [*self.waiting, *self.failed, *(item.id for item in self.sending)]
        if self.journal and ids:
            self.journal.forget(ids)
        self.waiting.clear()
        self.failed.clear()
        self.tenants.clear()
        self.sending = []
        return len(ids)

    def put_back(self, id: str | None) -> int:
        """Make one item that was set aside, or all, wait again. Return how many."""
        ids = [*self.failed] if id is None else [id] if id in self.failed else []
        if self.journal and ids:
            self.journal.put_back(ids)
        self._put_in_front([replace(self.failed.pop(id), retries=0) for id in ids])
        return len(ids)

    def adopt(self) -> int:
        """Take over the items that buffers which are gone have left in the journal. Return how many."""
        adopted = 0
        while self.journal and (found := self.journal.adopt()):
            self.failed |= {item.id: item for item, failed, _ in found if failed}
            self.tenants |= {item.id: tenant for item, _, tenant in found if tenant}
            self._put_in_front([item for item, failed, _ in found if not failed])
            adopted += len(found)
        return adopted

    def take(self, most: int) -> list[Item]:
        """Mark the oldest waiting items as being sent, and return them."""
        waiting = self.waiting
        self.sending = [waiting.popitem(last=False)[1] for _ in range(min(most, len(waiting)))]
        if waiting:
            age = (datetime.now(UTC) - next(iter(waiting.values())).time).total_seconds()
            self.since = max(self.since, monotonic() - max(age, 0))  # bounded, in case the wall clock was set
        return list(self.sending)

    def sent(self, items: list[Item]) -> None:
        """Forget these, which are all or some of the items that are being sent."""
        ids = {item.id for item in items}
        self.sending = [item for item in self.sending if item.id not in ids]
        for id in ids if self.tenants else ():
            self.tenants.pop(id, None)
        if self.journal:
            self.journal.forget(list(ids))

    def not_sent(self, may_retry: Callable[[int], bool], capacity: int) -> None:
        """Count a failure for the items being sent. Each waits again, or is set aside if it has no retry left.

        While `capacity` items are set aside, no more are. So memory stays bounded, and nothing is dropped.
        """
        items, self.sending = [replace(item, retries=item.retries + 1) for item in self.sending], []
        spent = {item.id: item for item in items if len(self.failed) < capacity and not may_retry(item.retries)}
        self.failed |= spent
        self._put_in_front([item for item in items if item.id not in spent])
        if self.journal:
            self.journal.count_retry([item.id for item in items], list(spent))

    def _put_in_front(self, items: Sequence[Item]) -> None:
        if not self.waiting:
            self.since = monotonic()
        for item in reversed(items):
            self.waiting[item.id] = item
            self.waiting.move_to_end(item.id, last=False)
