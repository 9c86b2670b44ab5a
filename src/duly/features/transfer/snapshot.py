"""A store's contents at one moment.

No store can hold still for a long read. So a snapshot is read while no worker runs, and then the stamps are read
again. Stamps never repeat: if both readings agree, nothing changed between them.
"""

from collections.abc import Iterator
from typing import Final

from duly.client.core import Core
from duly.client.jobs.queries import places
from duly.client.store_client import StoreClient
from duly.features.transfer import scanner
from duly.features.transfer.outcome import Item, TransferError
from duly.features.transfer.scanner import OVER, Page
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
    if workers := client.run(live_workers()):
        raise TransferError(
            f"{client} has live workers, such as {workers[0].id}. Stop them, and run this again. One that was "
            "killed counts until its lease runs out, or until `duly dismiss` names it."
        )


class Snapshot:
    """Making one takes back the jobs of lost workers, as the next worker would have."""

    def __init__(self, core: Core, finished: bool) -> None:
        self._client = client = core.client
        self._finished = finished
        refuse_workers(client)
        for holder in client.run(places("running")):
            client.run(recover_worker(core, JobReporter(core.events, True), holder, lambda: True))
        self.jobs = scanner.count_jobs(client, finished)
        self.last_message = 0
        self._horizon = client.batcher.call(Request()).now + _MAY_EXPIRE
        self._fingerprint = 0

    def items(self) -> Iterator[list[Item]]:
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
        """Call this once `items` has been read to its end."""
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
        """A record that merely expires is no change, and nothing writes a short-lived one by itself."""
        total = 0
        for each in page:
            if isinstance(each, Row):
                total += 0 if each.state in OVER else hash(f"{each.id} {each.stamp}")
            elif isinstance(each, AddressedMessage):
                total += hash(f"{each.key} {each.id}")
            elif each.expires > self._horizon:
                total += hash(f"{each.key} {each.stamp} {each.count}")
        return total

    def _insert(self, job: Row) -> Insert:
        """Numbers of arrival are the store's own. The next store gives new ones, in the order of the line."""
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
