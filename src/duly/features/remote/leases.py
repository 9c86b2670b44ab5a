"""Renews the leases of remote workers, and records which jobs each says that it has.

Only that record can show that the reply to a claim never arrived: the worker stays alive, but never names those jobs.
"""

from collections.abc import Sequence
from typing import Final, Literal

from msgspec import Struct, json

from duly.client.core import Core
from duly.features.remote.attempts import REMOTE_PREFIX, is_late, is_under_way, jobs_of, run_of
from duly.features.remote.types import Held, RemoteWorker, Stop
from duly.model.clock import after, to_datetime
from duly.model.notes import decode_notes
from duly.model.rows import Record, Row
from duly.model.writes import Put
from duly.runtime.procedures import Procedure, Request
from duly.worker.leases import WorkerInfo, lease_renewal, leases_of, worker_in

RENEWED_JOBS_KEY: Final = "remote roll:"
_KEPT_WITHOUT_LEASES: Final = 3600


class RenewedJobs(Struct, array_like=True):
    """The ids of the jobs that a worker named when it last renewed its lease, and when that was."""

    at: int
    jobs: set[str]


def versions_of(core: Core, worker: RemoteWorker) -> dict[str, int]:
    """Return the newest version that a worker can run of each task, by name and by alias."""
    known = [(core.tasks[name], version) for name, version in worker.tasks.items() if name in core.tasks]
    return {alias: version for definition, version in known for alias in definition.aliases} | worker.tasks


def next_lease(core: Core, worker: RemoteWorker) -> Procedure[Put]:
    """Return the write that renews a worker's lease."""
    answer = yield Request(reads=[leases_of([REMOTE_PREFIX + worker.id])])
    return _lease(core, worker, answer.reads[0], answer.now)


def renew(core: Core, worker: RemoteWorker, attempts: Sequence[Held]) -> Procedure[list[Stop]]:
    """Renew a worker's lease and record its jobs. Return the attempts that should stop."""
    worker_id = REMOTE_PREFIX + worker.id
    answer = yield Request(reads=[leases_of([worker_id]), *([jobs_of(attempts)] if attempts else [])])
    jobs = {job.id: job for rows in answer.reads[1:] for job in rows if job.place == worker_id}
    renewed, stops = RenewedJobs(answer.now, set()), []
    for attempt in attempts:
        if reason := _reason_to_stop(core, attempt, jobs.get(attempt.id), answer.now):
            stops.append(Stop(attempt.id, attempt.token, reason))
        if reason != "lost":
            renewed.jobs.add(attempt.id)
    expires = after(core.lease or _KEPT_WITHOUT_LEASES)
    lease = _lease(core, worker, answer.reads[0], answer.now)
    yield Request([(lease, Put(RENEWED_JOBS_KEY + worker_id, json.encode(renewed), expires=expires))])
    return stops


def _lease(core: Core, worker: RemoteWorker, last: list[Record], now: int) -> Put:
    since = worker_in(last[0]).started_at if last else to_datetime(now)
    id, tasks = REMOTE_PREFIX + worker.id, versions_of(core, worker)
    info = WorkerInfo(id, worker.host, worker.pid, worker.queues, worker.concurrency, since, tasks, remote=True)
    return lease_renewal(info, core.lease)


def _reason_to_stop(
    core: Core, attempt: Held, job: Row | None, now: int
) -> Literal["cancel", "timeout", "lost"] | None:
    if job is None or not is_under_way(job, notes := decode_notes(job.notes), int(attempt.token, 16)):
        return "lost"
    if notes.cancel:
        return "cancel"
    return "timeout" if is_late(run_of(core, job, notes, now)) else None
