"""This module spares a process from reading a large job or record again and again while it is unchanged."""

import threading
from collections import OrderedDict
from time import monotonic
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar

from msgspec.structs import replace

from duly.model.reads import JobsById, Read, RecordsByKey
from duly.model.rows import Record, Row
from duly.runtime.procedures import Answer, Procedure, Request, intercept
from duly.runtime.threads import ForkAware

T = TypeVar("T")

_LARGE: Final = 4096
_MOST_BYTES: Final = 128 * 2**20
_SECONDS_KEPT: Final = 60

_Key: TypeAlias = tuple[str, str]
"""What was read (a record, a job, or a job with its body), and its key or id."""


class _Entry(NamedTuple):
    """A cached job or record, or only its stamp."""

    stamp: int
    item: Row | Record | None  # None until it has been read twice with this stamp: most things are read only once
    size: int
    used_at: float


class LargeValueCache(ForkAware):
    """A cache of the large jobs and records that a process polls for by id or key. Thread-safe.

    The store is still asked each time, but only for their stamps, so an answer is never out of date.
    """

    def __init__(self) -> None:
        self.watch_forks()

    def _reset(self) -> None:
        self._lock = threading.RLock()  # a signal's handler may read a job
        self._entries: OrderedDict[_Key, _Entry] = OrderedDict()  # the least recently used come first
        self._size = 0

    def around(self, procedure: Procedure[T]) -> Procedure[T]:
        """Run a procedure with its requests going through this cache."""
        return intercept(procedure, self.answer)

    def answer(self, request: Request) -> Procedure[Answer]:
        """Answer a request with the help of the cache, and remember the large items in the answer."""
        if request.changes or not request.reads:
            return (yield request)
        answer = (yield from self._read_through(request)) if self._entries else (yield request)
        for read, found in zip(request.reads, answer.reads, strict=True):
            if kind := _kind_of(read):
                for item in found:
                    size = _size_of(item)
                    if size >= _LARGE or (self._entries and (kind, _name_of(item)) in self._entries):
                        self._remember((kind, _name_of(item)), item, size)
        return answer

    def _read_through(self, request: Request) -> Procedure[Answer]:
        """Make the reads, asking the store only for the stamps of what is cached.

        If a cached value proves to have changed, all the reads are made again, so that they see one instant.
        """
        cached = [self._cached_for(read) for read in request.reads]
        while any(cached):
            pairs = [_split(read, items) for read, items in zip(request.reads, cached, strict=True)]
            answer = yield replace(request, reads=[read for pair in pairs for read in pair])
            lists, merged, is_current = iter(answer.reads), [], True
            for items in cached:
                merged.append(found := next(lists))
                for stamp_only in next(lists) if items else ():
                    if (item := items[_name_of(stamp_only)]).stamp == stamp_only.stamp:
                        found.append(replace(item))
                    else:
                        del items[_name_of(stamp_only)]
                        is_current = False
            if is_current:
                answer.reads = merged
                return answer
        return (yield request)

    def _cached_for(self, read: Read) -> dict[str, Any]:
        if not (kind := _kind_of(read)):
            return {}
        with self._lock:
            self._evict()
            entries = [(name, self._entries.get((kind, name))) for name in _names_in(read)]
        return {name: entry.item for name, entry in entries if entry and entry.item}

    def _remember(self, key: _Key, item: Row | Record, size: int) -> None:
        with self._lock:
            if old := self._entries.pop(key, None):
                self._size -= old.size
            if size >= _LARGE:
                is_repeat = old and old.stamp == item.stamp
                entry = _Entry(
                    item.stamp, replace(item) if is_repeat else None, size if is_repeat else _LARGE, monotonic()
                )
                self._entries[key] = entry
                self._size += entry.size
                self._evict()

    def _evict(self) -> None:
        entries, long_ago = self._entries, monotonic() - _SECONDS_KEPT
        while entries and (self._size > _MOST_BYTES or next(iter(entries.values())).used_at < long_ago):
            self._size -= entries.popitem(last=False)[1].size


def _kind_of(read: Read) -> str:
    """Return what a read fetches, as the first part of a cache key, or "" if its answer is never cached."""
    if type(read) is JobsById and read.notes:
        return "job with body" if read.bodies else "job"
    return "record" if type(read) is RecordsByKey and read.values else ""


def _names_in(read: Any) -> list[str]:
    return read.ids if type(read) is JobsById else read.keys


def _name_of(item: Row | Record) -> str:
    return item.id if isinstance(item, Row) else item.key


def _size_of(item: Row | Record) -> int:
    return len(item.notes) + len(item.body or b"") if isinstance(item, Row) else len(item.value)


def _split(read: Read, cached: dict[str, Any]) -> list[Read]:
    """Split a read in two: one for what is not cached, and one for the stamps of what is."""
    if not cached:
        return [read]
    others = [name for name in _names_in(read) if name not in cached]
    if isinstance(read, JobsById):
        return [replace(read, ids=others), replace(read, ids=list(cached), bodies=False, notes=False)]
    return [RecordsByKey(others), RecordsByKey(list(cached), values=False)]
