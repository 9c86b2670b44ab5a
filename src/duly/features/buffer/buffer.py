"""`Buffer`, the object that users add items to."""

import atexit
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import import_module
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any, Final, Generic, Self, TypeVar, Unpack

from msgspec.structs import replace

from duly.client import checks
from duly.client.checks import Duration
from duly.client.enqueue.tenant_inheritance import current_tenant
from duly.client.extend.events import Events, L, log
from duly.client.retry import Retry
from duly.client.serialization import codec
from duly.client.serialization.codec import untyped_codec
from duly.client.tasks.task import Producer
from duly.features.buffer.contents import Contents
from duly.features.buffer.flusher import Flusher, FlushRequest
from duly.features.buffer.item import Data, Item
from duly.features.buffer.sender import checked_send
from duly.features.buffer.settings import BufferOptions, Settings, WhenFull, checked
from duly.model.clock import system_clock
from duly.model.errors import DulyError, InvalidOption, InvalidValue
from duly.model.ids import Ids
from duly.runtime.threads import ForkAware

if TYPE_CHECKING:
    from duly.features.buffer.journal import Journal

R = TypeVar("R")

_LARGEST_STORED_ITEM: Final = 256 * 2**20
_TIMEOUT_AT_EXIT: Final = 10.0
_now: Final = datetime.now
_started: Final[set["Buffer"]] = set()  # the open buffers that may have items to send at exit


class BufferFull(DulyError):
    """The buffer is at its capacity, and the item was not added."""


class Buffer(ForkAware, Generic[Data]):
    """Collects items, and hands them to `send` in batches, on a thread of its own. A task as `send` is enqueued.

    A batch is sent when it has `size` items, or once an item has waited for `interval`. A batch that fails is tried
    again `retries` times, and then in parts, and the items that still fail are set aside. With `path`, items must be
    plain data, and are kept in a SQLite file until they have been sent. With `fsync` too, each `add` waits for the
    disk. Any thread may use a buffer.
    """

    def __init__(
        self,
        send: Callable[[list[Item[Data]]], object] | Producer[[list[Item[Data]]], Any],
        *,
        size: int | None = 20,
        interval: Duration | None = 5,
        capacity: int = 1000,
        retries: int | Retry = 3,
        path: str | os.PathLike[str] | None = None,
        fsync: bool = False,
        when_full: WhenFull = "raise",
    ) -> None:
        given = {"size": size, "interval": interval, "capacity": capacity, "retries": retries, "when_full": when_full}
        settings = Settings(**checked(given))
        self._send = checked_send(send)
        self._events = Events(system_clock)
        self._journal = _journal_at(path, fsync)
        self._closing: FlushRequest | None = None
        self._begin(settings)
        _watch_exit()
        self.watch_forks()
        self._flusher.adopt()
        if self._contents.waiting:
            self._wake()

    def _begin(self, settings: Settings) -> None:
        """Start empty, as a new buffer and a forked child both do."""
        self._contents = Contents(self._journal)
        self._flusher = Flusher(self._send, settings, self._contents, self._events)
        self._id_prefix = Ids(system_clock).next()[0]
        self._numbers = count(10**11)  # all of one length, so that ids sort in the order of their adds
        self._evicted = 0  # since the last warning
        self._warn_at = 0.0

    def add(self, data: Data) -> str:
        """Add an item, and return its id. This never waits for a send, unless the buffer is full and set to "block"."""
        contents, flusher, journal, evicted = self._contents, self._flusher, self._journal, None
        waiting, tenant = contents.waiting, current_tenant()
        if journal:
            stored = _stored(data)
            data = codec.decode(stored)  # a copy, the same as would be sent after a crash
        with flusher.lock:
            if len(waiting) + len(contents.sending) >= flusher.settings.capacity or self._closing:
                evicted = self._make_room()
            id = f"{self._id_prefix}{next(self._numbers)}"
            item = Item(id, data, _now(UTC))
            if journal:
                if flusher.thread is None:
                    contents.adopt()  # a forked child has not yet taken over what earlier processes left
                journal.add(item, stored, tenant)
            if tenant:
                contents.tenants[id] = tenant
            waiting[id] = item
            if (held := len(waiting)) == 1 and not evicted:
                contents.since = monotonic()
                self._wake()
            elif held == flusher.settings.size or flusher.thread is None:
                self._wake()
        if log.isEnabledFor(logging.DEBUG):
            if evicted:
                log.debug("buffer evicted item %s", evicted.id)
            log.debug("buffer added item %s, and holds %d", id, held + len(contents.sending))
        if evicted:
            if monotonic() >= self._warn_at:
                self._warn_of_evictions()
            self._events.emit("buffer.evicted", id=evicted.id, item=evicted)
        if self._events.observed:
            self._events.emit("buffer.added", id=id, count=held + len(contents.sending))
        return id

    async def aadd(self, data: Data) -> str:
        """Like `add`, but any wait for room or for the file leaves the event loop free."""
        if self._journal or len(self) >= self._flusher.settings.capacity:
            return await _on_a_thread(self.add, data)
        return self.add(data)

    def remove(self, id: str) -> bool:
        """Drop one item. Return False if it is not here, or is being sent at this moment."""
        with self._flusher.lock:
            self._check_open()
            self._flusher.changed.notify_all()
            return self._contents.remove(id) is not None

    def clear(self) -> int:
        """Drop every item, and return how many there were. A send under way goes on, but is not tried again."""
        with self._flusher.lock:
            self._check_open()
            self._flusher.changed.notify_all()
            return self._contents.clear()

    def failed(self) -> list[Item[Data]]:
        """Return the items that were set aside."""
        with self._flusher.lock:
            return list(self._contents.failed.values())

    def retry(self, id: str | None = None) -> int:
        """Put one item that was set aside, or all, back at the front with their retries restored. Return how many."""
        with self._flusher.lock:
            self._check_open()
            self._wake()
            return self._contents.put_back(id)

    def configure(self, **options: Unpack[BufferOptions]) -> None:
        """Change options. The new values apply at once, also to the items that are already here."""
        flusher, changes = self._flusher, checked(options)
        with flusher.lock:
            flusher.settings = replace(flusher.settings, **changes)
            flusher.changed.notify_all()
            if flusher.thread:
                flusher.wake()

    def on(self, pattern: str) -> Callable[[L], L]:
        """Call a function with each event whose name fits, as in `@buffer.on("buffer.*")`."""
        return self._events.decorator(pattern)

    def flush(self, timeout: Duration | None = None) -> int:
        """Send what is waiting, even during a back-off, and return how many items were sent.

        A failure raises nothing.
        """
        return self._request_flush("manual", checks.duration_or_none("timeout", timeout))

    async def aflush(self, timeout: Duration | None = None) -> int:
        """`flush`, for async code."""
        return await _on_a_thread(self.flush, timeout)

    def close(self, timeout: Duration | None = None) -> None:
        """Take no more items, and send the rest. What cannot be sent stays in the file, or else in `failed()`."""
        self._request_flush("close", checks.duration_or_none("timeout", timeout))
        if not self._flusher.is_current_thread:
            self._events.background_loop.close()
        _started.discard(self)

    async def aclose(self, timeout: Duration | None = None) -> None:
        """`close`, for async code."""
        await _on_a_thread(self.close, timeout)

    def __len__(self) -> int:
        """The items that are waiting or being sent."""
        with self._flusher.lock:
            return len(self._contents)

    def __bool__(self) -> bool:
        return True  # so that `if buffer:` asks whether there is one

    def __repr__(self) -> str:
        return f"<duly.Buffer of {len(self)} items>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def before_fork(self) -> None:
        self._flusher.lock.acquire()
        if self._journal:
            self._journal.disconnect()

    def after_fork(self, in_child: bool) -> None:
        """Resume in the parent, or start empty in the child. The items stay the parent's, or both would send them."""
        if not in_child:
            return self._flusher.lock.release()
        if self._journal:
            self._journal.close()
        if self._closing:
            self._closing = FlushRequest("close", done=True)
        return self._begin(self._flusher.settings)

    def _wake(self) -> None:
        """Wake the flusher. If that starts its thread, also arrange to flush at exit."""
        if self._flusher.thread is None:
            _started.add(self)
        self._flusher.wake()

    def _request_flush(self, trigger: str, timeout: float | None) -> int:
        """Ask the flusher to send everything, wait for it, and return how many items it sent."""
        flusher = self._flusher
        with flusher.lock:
            if (request := self._closing) is None:
                request = FlushRequest(trigger)
                if flusher.thread or (self._journal and trigger == "manual"):
                    flusher.requests.append(request)
                    self._wake()
                else:
                    request.done = True
                    if self._journal:
                        self._journal.close()
                if trigger == "close":
                    self._closing = request
                    flusher.changed.notify_all()
            # Waiting on the condition lets go of the lock, even for a signal handler that has interrupted `add`.
            in_time = flusher.is_current_thread or flusher.changed.wait_for(lambda: request.done, timeout)
        self._warn_of_evictions()
        if not in_time:
            log.error("buffer waited %g s for a send (%s); %d items are unsent", timeout, trigger, len(self))
        return request.sent if request.trigger == trigger else 0

    def _check_open(self) -> None:
        if self._closing:
            raise DulyError("this buffer is closed. Make a new one, or close it later.")

    def _make_room(self) -> Item[Data] | None:
        """Wait for room, evict an item or raise, as `when_full` says. Return the evicted item, if any."""
        contents, flusher = self._contents, self._flusher

        def may_go_on() -> bool:
            return len(contents) < flusher.settings.capacity or self._closing is not None

        if not flusher.is_current_thread:
            flusher.changed.wait_for(may_go_on, flusher.time_to_wait_for_room())
            flusher.changed.wait_for(lambda: may_go_on() or flusher.settings.when_full != "block")
        self._check_open()
        if may_go_on():
            return None
        if flusher.settings.when_full == "drop_oldest":
            if not contents.waiting:  # every item is being sent
                return None
            self._evicted += 1
            return contents.remove(next(iter(contents.waiting)))
        raise BufferFull(
            f"the buffer holds {len(contents):,} items, and its capacity is {flusher.settings.capacity:,}: its sends "
            'are failing or cannot keep up. Raise size or capacity, or choose when_full="block" or "drop_oldest".'
        )

    def _warn_of_evictions(self) -> None:
        with self._flusher.lock:
            evicted, self._evicted = self._evicted, 0
        if evicted:
            self._warn_at = monotonic() + 1
            log.warning("buffer is full, and has evicted its %d oldest items", evicted)


@cache
def _watch_exit() -> None:
    """Register the exit hooks, once.

    `atexit` alone is too late. By then thread pools refuse work, so an async send cannot even look up a host, and the
    children of `multiprocessing` never get there. So buffers are also flushed by the earlier hook that shuts those
    pools down.
    """

    def at_exit(action: Callable[[Buffer], object]) -> None:
        for buffer in list(_started):
            action(buffer)

    atexit.register(at_exit, lambda buffer: buffer.close(_TIMEOUT_AT_EXIT))
    with suppress(RuntimeError):  # the exit has begun
        import_module("concurrent.futures.thread")  # its hook must be registered before ours, to run after it
        threading._register_atexit(at_exit, lambda buffer: buffer._request_flush("exit", _TIMEOUT_AT_EXIT))  # type: ignore[attr-defined]


def _journal_at(path: object, fsync: bool) -> "Journal | None":
    if path is None:
        if fsync:
            raise InvalidOption("fsync needs a file to write to. Give the buffer a path= too.")
        return None
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or path == ":memory:":
        raise InvalidOption('path must name a file, as in path="events.db". Leave it out to keep items in memory.')
    from duly.features.buffer.journal import Journal  # a buffer in memory need not load SQLite

    # Resolved, since buffers that reach one file by two names must still see each other's locks.
    return Journal(os.path.realpath(os.path.expanduser(path)), fsync)


def _stored(data: object) -> bytes:
    try:
        return untyped_codec("data").dump(data, _LARGEST_STORED_ITEM)
    except InvalidValue as error:
        raise InvalidValue(f"cannot add this item to a buffer that has a path: {error}") from None


async def _on_a_thread(function: Callable[[Any], R], argument: object) -> R:
    import asyncio  # whoever awaits has loaded it already

    return await asyncio.to_thread(function, argument)
