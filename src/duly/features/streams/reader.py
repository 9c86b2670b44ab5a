"""The reader fetches a stream a page at a time, and waits for a notification when it has caught up."""

import re
from collections import deque
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any, Final, NamedTuple, Self

from duly.client.jobs.control import find_job, find_merge_target
from duly.client.jobs.handle import Handle, await_wakeup, deadline_in, wait_for_wakeup
from duly.client.jobs.results import Subscription
from duly.client.serialization import codec
from duly.features.streams import chunks
from duly.model.errors import InvalidOption, InvalidValue, ResultTimeout, StoreError, StoreUnavailable
from duly.model.ids import is_id
from duly.model.notes import decode_notes
from duly.model.reads import JobsById
from duly.model.rows import FINISHED, Record, Row
from duly.runtime.procedures import Procedure, Request, wait

_CHUNKS_PER_READ: Final = 64
_POLL_GAP: Final = 2.0
_CURSOR: Final = re.compile(r"(?:([0-9a-f]{24})-)?([0-9]{1,16})")


class StoredItem(NamedTuple):
    """An item as its stored JSON, with its place in the stream. `source` is its job's id, if that is a merge target."""

    json: bytes
    source: str
    number: int
    attempt: int
    restarted: bool

    @property
    def cursor(self) -> str:
        return f"{self.source}-{self.number}" if self.source else str(self.number)


def parse_cursor(after: object) -> tuple[str, int]:
    """Return the source and the number in a cursor, or in a count of items."""
    if not (type(after) in (int, str) and (parts := _CURSOR.fullmatch(str(after)))):
        raise InvalidOption("after must be the number of items to skip, or the cursor of an earlier reader.")
    return parts[1] or "", int(parts[2])


class Reader:
    """The `StreamReader` of a handle. It holds no connection, so it needs no closing. One thread at a time may use it.

    It reads the stream of its *source*: the handle's job, or else the job that this has been merged into.
    """

    def __init__(self, handle: Handle[Any], after: int | str, timeout: float | None) -> None:
        source, number = parse_cursor(after)
        self._handle = handle
        self._client = handle._core.client
        self._timeout = timeout
        self._current = StoredItem(b"", source, number, 0, False)
        self._fetched: deque[StoredItem] = deque()
        self._source = handle.id  # never the cursor's, which may come from someone who must not read other jobs
        self._number = number  # of the last item that was fetched
        self._counted_in = source  # the job that has that item; "" means the first source that has any
        self._is_watched = False  # the store will tell when the source ends
        self._subscription: Subscription | None = None
        self.is_over = False
        """Whether every item has been fetched."""
        self.job: Row | None = None
        """Once it is over, the finished job, or None if there is no such job."""

    @property
    def number(self) -> int:
        return self._current.number

    @property
    def cursor(self) -> str:
        return self._current.cursor

    @property
    def attempt(self) -> int:
        return self._current.attempt

    @property
    def restarted(self) -> bool:
        return self._current.restarted

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not self._fetched:
            self._client.run(self._fetch(deadline_in(self._timeout)))
        return self._take(StopIteration)

    async def __anext__(self) -> Any:
        if not self._fetched:
            await self._client.arun(self._fetch(deadline_in(self._timeout)))
        return self._take(StopAsyncIteration)

    def next_page(self, timeout: float) -> Procedure[list[StoredItem]]:
        """Return the next items without decoding them. There are none at the timeout, or once it `is_over`."""
        with suppress(ResultTimeout):
            yield from self._fetch(deadline_in(timeout))
        page, self._fetched = list(self._fetched), deque()
        return page

    def _take(self, stop: type[Exception]) -> Any:
        if self._fetched:
            self._current = self._fetched.popleft()
            return codec.decode(self._current.json)
        with suppress(InvalidValue):  # the job is done, and only its result is at fault
            self._handle._unpack([self.job])
        raise stop

    def _fetch(self, deadline: float | None) -> Procedure[None]:
        """Read until there are items, or the stream is over."""
        if not self._is_watched:
            yield from self._handle._until_stored(deadline)
        while not (self._fetched or self.is_over):
            subscription = self._subscription
            if subscription is None or subscription.is_set:
                try:
                    if (yield from self._read()):
                        continue
                except StoreUnavailable:  # try again at the next notification or poll
                    if subscription:
                        subscription.is_set = False
            if self._client.test_clock if deadline is None else monotonic() >= deadline:
                if subscription:
                    subscription.set()  # so that the next call looks, even if it does not wait
                advice = "It goes on; ask again, or cancel it" if deadline else "Call jobs.drain() to run it"
                raise ResultTimeout(f"job {self._handle.id} has no more items yet. {advice}.")
            if subscription is None or subscription.is_closed:  # read once more, for what came before it
                self._subscription = self._client.results.subscribe([self._source, chunks.notification(self._source)])
            else:
                yield from self._wait(subscription, min(deadline or inf, monotonic() + _POLL_GAP))

    def _wait(self, subscription: Subscription, until: float) -> Procedure[None]:
        id, definition = self._source, self._handle._definition
        yield from wait(
            lambda: wait_for_wakeup(id, definition, subscription.waking, until),
            lambda: await_wakeup(id, subscription.waking, until),
        )
        subscription.set()  # after a timeout too, since notifications can be lost
        if subscription.is_closed:
            raise StoreError("the app was closed while this stream was read.")

    def _read(self) -> Procedure[bool]:
        """Read the source's state and its next items, at one instant. Return False if there is nothing new."""
        source, subscription, is_caught_up = self._source, self._subscription, False
        state = JobsById([source], watch=bool(subscription and not self._is_watched), notes=False)
        more = chunks.chunks_after(source, self._number if self._counted_in in ("", source) else 0, _CHUNKS_PER_READ)
        try:
            if subscription:
                subscription.is_set = False
            jobs, page = (yield Request(reads=[state, more])).reads if is_id(source) else ([], [])
            if jobs and jobs[0].state not in FINISHED:
                self._add(page)
                self._is_watched, is_caught_up = self._is_watched or state.watch, len(page) < _CHUNKS_PER_READ
                return bool(page)
            self._is_watched = False  # a watch ends with its job, even if that is then retried
            yield from self._read_ended(jobs[0] if jobs else None, page)
            return True
        finally:
            if subscription and not is_caught_up:  # also if the read failed, or the caller was interrupted
                subscription.is_set = True

    def _read_ended(self, ended: Row | None, page: list[Record]) -> Procedure[None]:
        """Take a page from a source that has ended or gone. If it has no more, end, or go on to another source."""
        if ended and not _is_same(ended, self.job):  # `ended` has no notes
            self.job = yield from find_job(ended.id)
            if not _is_same(ended, self.job):
                return
        notes = decode_notes(self.job.notes) if ended and self.job else None
        if page and (not notes.merged_into if notes else self._can_outlast_source(page)):
            return self._add(page)
        if notes and chunks.FEATURE in notes.features:
            self._counted_in = self._counted_in or self._source
        is_own = self._source == self._handle.id and not (notes and notes.merged_into)
        job = (ended and self.job) if is_own else (yield from find_merge_target(self._handle.id))
        if job is None or _is_same(job, ended):
            self.job, self.is_over, self._subscription = job, True, None
        elif job.id != self._source:
            self._source, self._subscription = job.id, None

    def _can_outlast_source(self, page: list[Record]) -> bool:
        """Return whether to go on although the source is gone, as a batch is at once when it is taken apart."""
        first, _ = next(chunks.decode(page[0]).numbered())
        has_gap = first > (self._number if self._counted_in == self._source else 0) + 1  # it is being deleted
        return self._source != self._handle.id and not has_gap

    def _add(self, page: list[Record]) -> None:
        source, is_new_source = "" if self._source == self._handle.id else self._source, False
        if page and self._counted_in not in ("", self._source):
            is_new_source, self._number = self._number > 0, 0
        for chunk in map(chunks.decode, page):
            for number, item in chunk.numbered():
                if number > self._number:
                    restarted = is_new_source if number == 1 else chunk.follows_restart(number)
                    self._fetched.append(StoredItem(item, source, number, chunk.attempt, restarted))
            self._counted_in, self._number = self._source, chunk.last


def _is_same(job: Row, other: Row | None) -> bool:
    return other is not None and (job.id, job.stamp) == (other.id, other.stamp)
