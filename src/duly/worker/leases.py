"""Leases, by which a worker shows that it is alive.

A lease is one record for each worker, not for each job. It expires unless a heartbeat renews it. Any worker may then
recover the jobs that are running under its id.
"""

import os
import socket
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Final

from msgspec import Struct, json

from duly.client.jobs.queries import records
from duly.client.tasks.definition import Definition
from duly.model.clock import NEVER, after
from duly.model.reads import RecordsByKey
from duly.model.rows import Record
from duly.model.writes import Delete, Put
from duly.runtime.procedures import Procedure, read

LEASE_KEY: Final = "worker:"
_LONGEST_HEARTBEAT: Final = 2.0


class WorkerInfo(Struct, frozen=True):
    """A live worker process. `queues` is None if it serves every queue that holds jobs of its tasks.

    A `remote` worker serves through the HTTP API. Its host and pid are what it says they are, and only it has `tasks`:
    the newest version that it can run of each, by name. `clock_ahead` is by how many seconds its clock is surely ahead
    of the store's, or behind if negative.
    """

    id: str
    host: str
    pid: int
    queues: list[str] | None
    concurrency: int
    started_at: datetime
    tasks: dict[str, int] = {}
    remote: bool = False
    clock_ahead: float = 0.0


def new_worker(queues: Sequence[str] | None, concurrency: int, pid: int | None = None) -> WorkerInfo:
    """Describe a worker on this host, under a new id."""
    host, pid = socket.gethostname(), pid or os.getpid()
    id = f"{host}-{pid}-{os.urandom(3).hex()}"
    return WorkerInfo(id, host, pid, list(queues) if queues else None, concurrency, datetime.now(UTC))


def heartbeat_interval(lease: float | None) -> float:
    return min(lease / 4, _LONGEST_HEARTBEAT) if lease else _LONGEST_HEARTBEAT


def runnable_versions(tasks: Mapping[str, Definition]) -> dict[str, int]:
    """Return the version of each task that a Python worker runs, by name. Remote tasks are left out."""
    declared = dict(tasks)  # a handler may meanwhile import a module that declares more
    return {name: definition.version for name, definition in declared.items() if not definition.remote}


def lease_renewal(worker: WorkerInfo, lease: float | None) -> Put:
    return Put(LEASE_KEY + worker.id, json.encode(worker), expires=after(lease) if lease else NEVER)


def lease_removal(id: str) -> Delete:
    return Delete(LEASE_KEY + id)


def live_workers() -> Procedure[list[WorkerInfo]]:
    """Return the workers that have a lease, except for web servers, which have one only to run keepers."""
    return [worker for worker in map(worker_in, (yield from records(LEASE_KEY))) if worker.concurrency]


def worker_in(lease: Record) -> WorkerInfo:
    """Decode the description of its worker that a lease holds."""
    return json.decode(lease.value, type=WorkerInfo)


def leases_of(ids: Sequence[str]) -> RecordsByKey:
    return RecordsByKey([LEASE_KEY + id for id in ids])


def without_lease(ids: Sequence[str]) -> Procedure[list[str]]:
    """Return those of these workers' ids that have no lease."""
    live = {record.key for record in (yield from read(leases_of(ids)))}
    return [id for id in ids if LEASE_KEY + id not in live]
