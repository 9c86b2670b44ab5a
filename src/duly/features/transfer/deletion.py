"""Deletes a store's contents: from a source that has been copied, or from a target that is to start again."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from duly.client.store_client import StoreClient
from duly.features.transfer import scanner
from duly.features.transfer.scanner import Page
from duly.features.transfer.sealing import Seal
from duly.model.reads import JobsById, RecordsByKey
from duly.model.rows import AddressedMessage, Record, Row
from duly.model.writes import Ack, Delete, Remove, Write
from duly.runtime.procedures import Request, read


def discard(seal: Seal, finished: bool) -> None:
    """Empty a target. Each page commits with the seal, so nothing is deleted that a later import has stored."""
    seal.update(phase="undoing")
    for page in scanner.everything(seal.client, False, finished):
        seal.update(_deletions(page))


def erase_copied(source: Seal, target: StoreClient, advance: Callable[[int], object]) -> None:
    """Delete from the source what the target is seen to have, unless it has changed since it was read."""
    client, state = source.client, source.state
    for page in scanner.everything(client, False, state.finished):
        if copied := _copied(page, target, state.last_message):
            client.batcher.call(Request(_deletions(copied)))
            advance(len(copied) if isinstance(copied[0], Row) else 0)


def _copied(page: list[Any], target: StoreClient, last_message: int) -> Page:
    """Return those of a page's jobs, records or messages that the target has."""
    if not page or isinstance(page[0], AddressedMessage):
        return [message for message in page if message.id <= last_message]
    if isinstance(page[0], Row):
        ids = {job.id for job in target.run(read(JobsById([job.id for job in page])))}
        return [job for job in page if job.id in ids]
    records = target.run(read(RecordsByKey([record.key for record in page])))
    contents = {record.key: (record.value, record.count) for record in records}
    return [record for record in page if contents.get(record.key) == (record.value, record.count)]


def _deletions(page: Page) -> list[Write]:
    writes: list[Write] = []
    inboxes: dict[tuple[str, str], list[int]] = defaultdict(list)
    for each in page:
        if isinstance(each, Row):
            writes.append(Remove(each))
        elif isinstance(each, Record):
            writes.append(Delete(each.key, each.stamp))
        else:
            inboxes[each.kind, each.key].append(each.id)
    return writes + [Ack(kind, key, ids) for (kind, key), ids in inboxes.items()]
