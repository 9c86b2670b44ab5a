"""Fills a sealed target. Each batch commits with the seal's count of what is done, so none is ever stored twice."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Final

from msgspec.structs import replace

from duly.features.transfer import deletion, scanner
from duly.features.transfer.outcome import Item, Moved, TransferError
from duly.features.transfer.scanner import DONE_OR_CANCELLED
from duly.features.transfer.sealing import Seal, SealState
from duly.features.transfer.snapshot import refuse_workers
from duly.model.errors import DulyError
from duly.model.reads import JobsById
from duly.model.rows import AddressedMessage, Record, Row
from duly.model.writes import Insert, Post, Put
from duly.runtime.procedures import Request, read

_ITEMS_PER_COMMIT: Final = 2000
_BYTES_PER_COMMIT: Final = 4 * 2**20


def prepare(seal: Seal, token: str, notice: str, *, resume: bool, discard: bool) -> None:
    """Seal the target and leave it empty. With `resume`, keep what an earlier try of this same import stored."""
    client, found = seal.client, seal.found
    refuse_workers(client)
    # A store that would refuse the jobs must do so before it is sealed or emptied.
    client.batcher.call(Request(durable=True))
    fresh = SealState(token, "filling", notice, Moved())
    if found is None:
        if not discard and next(scanner.unfinished(client, bodies=False), None):
            raise TransferError(
                f"{client} is not empty: it has {scanner.count_jobs(client):,} unfinished jobs, or schedules, "
                "pauses or other state. Use an empty store or namespace, or discard what it has with --replace."
            )
        seal.set(fresh)
    elif found.phase not in ("filling", "undoing") and (found.token, found.phase) != (token, "full"):
        raise seal.sealed_error()
    elif resume and not discard and (found.token, found.phase) == (token, "filling"):
        seal.update()  # its new stamp stops the earlier import, if that still runs
        return
    elif not discard:
        undo(seal)
    if discard:
        deletion.discard(seal, finished=True)
    seal.set(fresh)


def undo(seal: Seal) -> None:
    """Discard an unfinished import, unless the store has been given anything else since it began."""
    if (state := seal.state).phase != "undoing":
        counts: Counter[type] = Counter()
        for page in scanner.unfinished(seal.client, bodies=False):
            counts[type(page[0])] += len(page)
        jobs, messages, records = counts[Row], counts[AddressedMessage], counts[Record]
        if (jobs, messages) != (state.unfinished, state.moved.messages) or records > state.moved.records:
            raise TransferError(
                f"{seal.client} has part of an import, and has been used since. If that was of a file, import the "
                "same file again. Otherwise remove the new jobs, or discard everything there with --replace."
            )
    deletion.discard(seal, finished=False)


def give_up(seal: Seal) -> None:
    """Undo a failed import, and lift its seal. If that fails too the seal stays, and the next try starts there."""
    with suppress(DulyError):
        undo(seal)
        seal.lift()


def fill(seal: Seal, pages: Iterable[list[Item]], advance: Callable[[int], object]) -> None:
    """Store the items that the seal does not count as stored. A finished job that the target has is skipped."""
    advance(seal.state.moved.jobs)
    for batch in _batches(islice(chain.from_iterable(pages), seal.state.moved.items, None)):
        jobs = (moved := replace(seal.state.moved)).count(batch)
        finished = [item.id for item in batch if type(item) is Insert and item.state in DONE_OR_CANCELLED]
        if finished and (existing := {job.id for job in seal.client.run(read(JobsById(finished)))}):
            batch = [item for item in batch if type(item) is not Insert or item.id not in existing]
        seal.update(batch, moved=moved, unfinished=seal.state.unfinished + jobs - len(finished))
        advance(jobs)


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Cut items into batches that each fit one change, which may name a job or a record only once."""
    batch: list[Item] = []
    names: set[str] = set()
    size = 0
    for item in items:
        if isinstance(item, Insert):
            name, weight = item.id, len(item.body) + len(item.notes)
        elif isinstance(item, Post):
            name, weight = "", len(item.body)
        else:
            name, weight = item.key, len(item.value) if isinstance(item, Put) else 0
        if (name and name in names) or len(batch) == _ITEMS_PER_COMMIT or size > _BYTES_PER_COMMIT:
            yield batch
            batch, names, size = [], set(), 0
        batch.append(item)
        names.add(name)
        size += weight
    if batch:
        yield batch
