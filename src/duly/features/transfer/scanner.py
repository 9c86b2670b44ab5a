"""Reads everything that a transfer takes from a store, a page at a time."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, Final, TypeAlias

from duly.client.store_client import StoreClient
from duly.features.audit.blocks import PREFIX as AUDIT
from duly.features.backpressure.sampler import PRESSURE_KEY
from duly.features.cron.sync import ALIVE_KEY
from duly.features.history.shared_records import PREFIX as HISTORY
from duly.model.clock import NEVER
from duly.model.reads import ALL_QUEUES, Counts, JobsById, JobsInLane, Messages, Places, Read, RecordsByPrefix
from duly.model.rows import STATES, AddressedMessage, Record, Row, State
from duly.runtime.procedures import Request, read
from duly.store.contract import WAITER_KEY
from duly.worker.leases import LEASE_KEY
from duly.worker.maintenance.capabilities import CAPABILITIES_KEY
from duly.worker.maintenance.clock_set_back import CLOCK_KEY

Page: TypeAlias = list[Row] | list[Record] | list[AddressedMessage]

DONE_OR_CANCELLED: Final[tuple[State, ...]] = ("done", "cancelled")
UNFINISHED: Final[tuple[State, ...]] = tuple(state for state in STATES if state not in DONE_OR_CANCELLED)

# The prefixes of the keys that describe a store and its workers, and not its jobs.
_LEFT_BEHIND: Final = (
    LEASE_KEY,
    WAITER_KEY,
    CLOCK_KEY,
    CAPABILITIES_KEY,
    ALIVE_KEY,
    PRESSURE_KEY,
    "transfer:",
    HISTORY,
    AUDIT,
)
_LAST_CHARACTER: Final = "\U0010ffff"
_ID: Final = re.compile(rb"(?<![0-9a-f])[0-9a-f]{24}(?![0-9a-f])")
_FIRST_PAGE: Final = 4
_LARGEST_PAGE: Final = 1000
_BYTES_PER_PAGE: Final = 4 * 2**20
_LANES_AT_ONCE: Final = 200


def count_jobs(client: StoreClient, finished: bool = False) -> int:
    return sum(
        count.jobs
        for count in client.run(read(Counts([ALL_QUEUES])))
        if finished or count.state not in DONE_OR_CANCELLED
    )


def unfinished(client: StoreClient, bodies: bool) -> Iterator[Page]:
    """Yield the records, then the messages, then the unfinished jobs, each lane in its order. No page is empty."""
    return filter(None, chain(_records(client), _messages(client), _jobs(client, UNFINISHED, bodies)))


def everything(client: StoreClient, bodies: bool, finished: bool) -> Iterator[Page]:
    """Yield what is unfinished, and the finished jobs that it names, such as a workflow's steps.

    With `finished`, yield all finished jobs.
    """
    named: set[str] = set()
    for page in unfinished(client, bodies):
        yield page
        if not finished:
            yield from _named_in(client, page, named, bodies)
    if finished:
        yield from filter(None, _jobs(client, DONE_OR_CANCELLED, bodies))


def _named_in(client: StoreClient, page: Page, seen: set[str], bodies: bool) -> Iterator[list[Row]]:
    """Yield the finished jobs that a page names, and those that they name in turn."""
    ids = _ids_in(page)
    while ids:
        some = [id for _ in range(min(len(ids), _LARGEST_PAGE)) if (id := ids.pop()) not in seen]
        rows = [row for row in client.run(read(JobsById(some))) if row.state in DONE_OR_CANCELLED] if some else []
        seen.update(row.id for row in rows)
        ids += _ids_in(rows)
        rows.sort(key=lambda row: row.id)
        for start in range(0, len(rows), _LANES_AT_ONCE):
            part = rows[start : start + _LANES_AT_ONCE]
            if bodies:
                part = sorted(client.run(read(JobsById([row.id for row in part], True))), key=lambda row: row.id)
            yield part


def _ids_in(page: Page) -> list[str]:
    """Return all that looks like a job's id in a page, so that no feature's format need be known."""
    texts = []
    for each in page:
        if isinstance(each, Row):
            if b'"features"' in each.notes or b'"merged_into"' in each.notes:
                texts.append(each.notes)
        else:
            texts += each.key.encode(), each.value if isinstance(each, Record) else each.body
    return [id.decode() for id in dict.fromkeys(_ID.findall(b" ".join(texts)))]


def _records(client: StoreClient) -> Iterator[list[Record]]:
    def cursor(record: Record) -> str:
        return next((prefix + _LAST_CHARACTER for prefix in _LEFT_BEHIND if record.key.startswith(prefix)), record.key)

    for page in _pages(client, partial(RecordsByPrefix, ""), "", cursor, lambda record: len(record.value)):
        yield [record for record in page if not record.key.startswith(_LEFT_BEHIND)]


def _messages(client: StoreClient) -> Iterator[list[AddressedMessage]]:
    def cursor(message: AddressedMessage) -> tuple[str, int, int]:
        return (message.key, NEVER + 1, 0) if message.key.startswith(_LEFT_BEHIND) else message.cursor

    for page in _pages(client, Messages, None, cursor, lambda message: len(message.body)):
        yield [message for message in page if not message.key.startswith(_LEFT_BEHIND)]


def _jobs(client: StoreClient, states: tuple[State, ...], bodies: bool) -> Iterator[list[Row]]:
    """Yield the jobs in these states. Most lanes are short, so the heads of many are read at once."""
    for state in states:
        after = None
        while places := client.run(read(Places(state, "", _LANES_AT_ONCE, after))):
            lanes = [partial(JobsInLane, state, place, bodies=bodies) for place in places]
            heads: list[list[Row]] = client.batcher.call(Request(reads=[lane(_FIRST_PAGE) for lane in lanes])).reads
            yield list(chain.from_iterable(heads))
            for lane, head in zip(lanes, heads, strict=True):
                if len(head) == _FIRST_PAGE:
                    yield from _pages(client, lane, head[-1].cursor, lambda row: row.cursor, _size_of)
            after = places[-1]


def _size_of(row: Row) -> int:
    return len(row.notes) + len(row.body or b"")


def _pages(
    client: StoreClient,
    ask: Callable[[int, Any], Read],
    after: Any,
    cursor: Callable[[Any], Any],
    size: Callable[[Any], int],
) -> Iterator[list[Any]]:
    """Yield the pages of one read. They grow for as long as they stay small in bytes."""
    limit = _FIRST_PAGE * 4
    while page := client.run(read(ask(limit, after))):
        yield page
        if len(page) < limit:
            return
        fits = _BYTES_PER_PAGE * limit // (1 + sum(map(size, page)))
        after, limit = cursor(page[-1]), max(1, min(limit * 4, fits, _LARGEST_PAGE))
