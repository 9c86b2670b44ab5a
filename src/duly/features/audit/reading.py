"""Reads the audit log, newest entry first."""

from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice
from typing import Any, Final

from msgspec import Struct

from duly.client.store_client import StoreClient
from duly.features.audit import blocks
from duly.features.audit.blocks import BLOCK
from duly.model.clock import NEVER, to_datetime
from duly.model.errors import StoreError
from duly.model.reads import RecordsByKey, RecordsByPrefix
from duly.model.rows import Record
from duly.runtime.procedures import read

_LARGEST_PAGE: Final = 128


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


def page(client: StoreClient, limit: int, before: int, job: str | None) -> AuditPage:
    """Return up to `limit` entries whose numbers are below `before`."""
    found = list(islice(_entries(client, before, job), limit + 1))
    return AuditPage(found[:limit], str(found[limit - 1].number) if len(found) > limit else None)


def newest_blocks(client: StoreClient, before: int = NEVER) -> Iterator[Record]:
    """Yield the blocks that start before this entry, newest first."""
    return chain.from_iterable(_pages(client, BLOCK, before))


def _entries(client: StoreClient, before: int, job: str | None) -> Iterator[AuditEntry]:
    needle = b"" if job is None else b' ["%b",' % job.encode(errors="replace")
    for block in newest_blocks(client, before) if job is None else _indexed_blocks(client, job, before):
        if needle in block.value:
            for line in reversed(blocks.lines_of(block.value)):
                if needle in line and (entry := _entry(line, block)).number < before and job in (None, entry.job):
                    yield entry


def _indexed_blocks(client: StoreClient, job: str, before: int) -> Iterator[Record]:
    """Yield the blocks that may have entries about this job, newest first."""
    if not (job.isascii() and job.isalnum()):
        return
    for index_records in _pages(client, blocks.index_prefix(job), before):
        keys = [blocks.block_key(blocks.first_number(each.key)) for each in index_records]
        yield from sorted(client.run(read(RecordsByKey(keys))), key=lambda block: block.key)


def _pages(client: StoreClient, prefix: str, before: int) -> Iterator[list[Record]]:
    """Yield records a page at a time. Pages start small, since one full block is more than most callers want."""
    after, size = blocks.block_key(before, prefix), 2
    while records := client.run(read(RecordsByPrefix(prefix, size, after))):
        yield records
        if len(records) < size:
            return
        after, size = records[-1].key, min(size * 4, _LARGEST_PAGE)


def _entry(line: bytes, block: Record) -> AuditEntry:
    try:
        number, event = int(line.partition(b" ")[0]), blocks.decode_event(blocks.event_of(line))
        about = event.job or None, event.task or None, event.queue or None
        return AuditEntry(number, to_datetime(event.at), event.action, event.actor, *about, event.details or {})
    except (ValueError, OverflowError):
        first = blocks.first_number(block.key)
        raise StoreError(f"the audit log is damaged at or after entry {first}. Run `duly audit verify`.") from None
