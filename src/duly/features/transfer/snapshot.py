"""Reads a store's contents as of one moment.

No store can hold still for a long read. So a snapshot is read while no worker runs, and then the stamps are read again.
Stamps never repeat: if both readings agree, nothing changed between them.
"""

from collections.abc import Iterator
from typing import Final

from duly.client.core import Core
from duly.client.jobs.queries import places
from duly.client.store_client import StoreClient
from duly.features.transfer import scanner
from duly.features.transfer.outcome import Item, TransferError
from duly.features.transfer.scanner import DONE_OR_CANCELLED, Page
from duly.model.clock import SECOND
from duly.model.notes import decode_notes
from duly.model.rows import AddressedMessage, Record, Row
from duly.model.writes import ARRIVAL, Add, Insert, Post, Put
from duly.runtime.procedures import Request
from duly.worker.completion.reporter import JobReporter
from duly.worker.leases import live_workers
from duly.worker.maintenance.recovery import recover_worker

_HIGHEST_ARRIVAL: Final = 2**44
_MAY_EXPIRE: Final = 24 * 3600 * SECOND


def refuse_workers(client: StoreClient) -> None:
    """Raise if the store has a live worker."""
    if workers := client.run(live_workers()):
        raise TransferError(
            f"{client} has live workers, such as {workers[0].id}. Stop them, and run this again. One that was "
            "killed counts until its lease runs out, or until `duly dismiss` names it."
        )


class Snapshot:
    """One reading of a store. Making it first recovers the jobs of lost workers, as the next worker would have."""

    def __init__(self, core: Core, finished: bool) -> None:
        self._client = client = core.client
        self._finished = finished
        refuse_workers(client)
        for worker_id in client.run(places("running")):
            client.run(recover_worker(core, JobReporter(core.events, True), worker_id, lambda: True))
        self.jobs = scanner.count_jobs(client, finished)
        self.last_message = 0
        self._horizon = client.batcher.call(Request()).now + _MAY_EXPIRE
        self._fingerprint = 0

    def items(self) -> Iterator[list[Item]]:
        """Yield the store's contents, a page at a time, as the writes that would store them elsewhere."""
        for page in scanner.everything(self._client, True, self._finished):
            self._fingerprint += self._fingerprint_of(page)
            items: list[Item] = []
            for each in page:
                if isinstance(each, Row):
                    items.append(self._insert(each))
                elif isinstance(each, AddressedMessage):
                    self.last_message = max(self.last_message, each.id)
                    items.append(Post(each.kind, each.key, each.body, each.due))
                else:
                    items += _writes_of(each)
            yield items

    def confirm(self) -> None:
        """Raise if the store has changed since it was read. Call this once `items` has been read to its end."""
        again = sum(map(self._fingerprint_of, scanner.unfinished(self._client, bodies=False)))
        refuse_workers(self._client)
        if again != self._fingerprint:
            raise self.changed()

    def changed(self) -> TransferError:
        return TransferError(
            f"{self._client} changed while it was being read. Stop whatever enqueues or steers jobs there, and "
            "run this again."
        )

    def _fingerprint_of(self, page: Page) -> int:
        """Return a sum of hashes that changes with any write.

        Short-lived records are left out: to expire is no change, and nothing writes one of them alone.
        """
        total = 0
        for each in page:
            if isinstance(each, Row):
                total += 0 if each.state in DONE_OR_CANCELLED else hash(f"{each.id} {each.stamp}")
            elif isinstance(each, AddressedMessage):
                total += hash(f"{each.key} {each.id}")
            elif each.expires > self._horizon:
                total += hash(f"{each.key} {each.stamp} {each.count}")
        return total

    def _insert(self, job: Row) -> Insert:
        """Return the write that copies a job. The target renumbers an ordered line's arrivals, in the same order."""
        if job.state == "running":
            refuse_workers(self._client)
            raise self.changed()
        rank = job.rank
        if job.state == "held" and 0 < rank < _HIGHEST_ARRIVAL and decode_notes(job.notes).rank is not None:
            rank = ARRIVAL
        contents = job.body or b"", job.notes, job.label, job.tenant
        return Insert(job.id, job.queue, job.task, job.state, job.place, rank, job.due, *contents)


def _writes_of(record: Record) -> Iterator[Item]:
    if record.value or not record.count:
        yield Put(record.key, record.value, expires=record.expires)
    if record.count:
        yield Add(record.key, record.count, expires=record.expires)
