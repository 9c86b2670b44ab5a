"""Reads the audit log, newest entry first."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain, islice
from time import monotonic
from typing import Any, Final

from msgspec import Struct

from duly.client.store_client import StoreClient
from duly.features.audit import blocks, sections
from duly.features.audit.blocks import BLOCK
from duly.features.audit.filters import Filters, name_of
from duly.model.clock import NEVER, to_datetime
from duly.model.errors import StoreError
from duly.model.reads import RecordsByKey, RecordsByPrefix
from duly.model.rows import Record
from duly.runtime.procedures import read

_FIRST_READ: Final = 2
_MOST_PER_READ: Final = 512
_BYTES_PER_READ: Final = 2**20


class AuditEntry(Struct, frozen=True):
    """One thing that happened. `at` is by the clock of the machine that did it."""

    number: int
    at: datetime
    action: str
    actor: str
    job: str | None
    task: str | None
    queue: str | None
    details: dict[str, Any]


class AuditPage(Struct, frozen=True):
    """A page of the log. `next` is the `after` of the page that follows, or None at the end."""

    entries: list[AuditEntry]
    next: str | None


def exact_time(entry: AuditEntry) -> str:
    """Return an entry's time to the millisecond and with its zone, in a form that `since` and `until` take."""
    return f"{entry.at:%Y-%m-%d %H:%M:%S}.{entry.at.microsecond // 1000:03} UTC"


def page(client: StoreClient, limit: int, before: int, filters: Filters, patience: float) -> AuditPage:
    """Return up to `limit` matching entries whose numbers are below `before`, or those found in `patience` seconds."""
    found: list[AuditEntry] = []
    if filters.job is not None and not (filters.job.isascii() and filters.job.isalnum()):
        return AuditPage([], None)
    give_up_at, needles = monotonic() + patience, filters.needles()
    for reached, block in _search(client, before, filters):
        found += islice(_matches(reached, block, before, filters, needles), limit + 1 - len(found))
        if len(found) > limit:
            return AuditPage(found[:limit], str(found[limit - 1].number))
        if 1 < reached < before and monotonic() >= give_up_at:
            return AuditPage(found, str(reached))
    return AuditPage(found, None)


def newest_blocks(client: StoreClient, before: int = NEVER) -> Iterator[Record]:
    """Yield the blocks that start before this entry, newest first."""
    return chain.from_iterable(_pages(client, BLOCK, before))


def _search(client: StoreClient, before: int, filters: Filters) -> Iterator[tuple[int, bytes]]:
    """Yield the first number and the bytes of each block that may have a match, newest first.

    A block that the index has ruled out may come without its bytes, to show how far the search has got.
    """
    if filters.job is not None:
        for records in _pages(client, blocks.index_prefix(filters.job), before):
            yield from _blocks_at(client, [blocks.first_number(each.key) for each in records])
        return
    indexed = 0 if filters == Filters() else client.run(blocks.current_head()).indexed
    if before > indexed:
        for block in newest_blocks(client, before):
            if (first := blocks.first_number(block.key)) < indexed:
                break
            yield first, block.value
    for records in _pages(client, sections.prefix_for(name_of(filters.actor or "")), min(before, indexed)):
        firsts = (first for each in records for first in sections.candidates(each, filters) if first < before)
        yield from _blocks_at(client, firsts)
        yield sections.oldest_block(records[-1]), b""


def _pages(client: StoreClient, prefix: str, before: int) -> Iterator[list[Record]]:
    """Yield records a page at a time."""
    after, size = blocks.block_key(before, prefix), _FIRST_READ
    while before and (records := client.run(read(RecordsByPrefix(prefix, size, after)))):
        yield records
        if len(records) < size:
            return
        after, size = records[-1].key, _next_size(size, records)


def _blocks_at(client: StoreClient, firsts: Iterable[int]) -> Iterator[tuple[int, bytes]]:
    """Yield the blocks that start at these numbers, which descend. Some may have been pruned."""
    keys, size = map(blocks.block_key, firsts), _FIRST_READ
    while batch := list(islice(keys, size)):
        records = client.run(read(RecordsByKey(batch)))
        yield from sorted(((blocks.first_number(each.key), each.value) for each in records), reverse=True)
        size = _next_size(size, records)


def _next_size(size: int, records: list[Record]) -> int:
    """Return how many records to read next. Reads start small, since one full block is more than most callers want."""
    largest = max((len(each.value) for each in records), default=0)
    return min(4 * size, _MOST_PER_READ, _BYTES_PER_READ // (largest + 1) + 1)


def _matches(first: int, block: bytes, before: int, filters: Filters, needles: list[bytes]) -> Iterator[AuditEntry]:
    """Yield a block's matching entries, newest first."""
    if not all(needle in block for needle in needles):
        return
    lines = blocks.lines_of(block)
    for needle in needles:
        lines = [line for line in lines if needle in line]
    try:
        for line in reversed(lines):
            number, event = int(line.partition(b" ")[0]), blocks.decode_event(blocks.event_of(line))
            if number < before and filters.match(event):
                about = event.job or None, event.task or None, event.queue or None
                yield AuditEntry(number, to_datetime(event.at), event.action, event.actor, *about, event.details or {})
    except (ValueError, OverflowError):
        raise StoreError(f"the audit log is damaged at or after entry {first}. Run `duly audit verify`.") from None
