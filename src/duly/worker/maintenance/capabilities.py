"""Publishes which tasks each worker can run, so that a process with no tasks can tell why a job waits.

Workers with the same code share one record, which is named by its digest. Each worker points to it from a small record
of its own, so that leases need not carry it.
"""

from collections.abc import Iterable
from typing import Final

from msgspec import Struct, json

from duly.client.core import Core
from duly.client.serialization.fingerprint import digest
from duly.model.clock import SECOND, after
from duly.model.reads import RecordsByKey
from duly.model.rows import FINISHED, Count
from duly.model.writes import Put
from duly.runtime.procedures import Procedure, Request, read
from duly.worker.leases import WorkerInfo, live_workers, runnable_versions

CAPABILITIES_KEY: Final = "repertoire "
_POINTER_KEY: Final = CAPABILITIES_KEY + "of "
_REPEAT: Final = 60 * SECOND
_KEEP: Final = 3600


class Capabilities(Struct):
    """The tasks that a worker can run."""

    tasks: dict[str, int]  # the newest version of each, by name and by alias
    queues: set[str]  # those that the tasks name
    finds_more: bool = False  # it may load other tasks when their jobs come


class CapabilityPublisher:
    """Stores one worker's capabilities, once a minute and whenever it has loaded more tasks."""

    def __init__(self, core: Core, worker: str) -> None:
        self._core = core
        self._worker = worker
        self._task_count = -1
        self._published_at = 0

    def publish(self) -> Procedure[None]:
        tasks, now = dict(self._core.tasks), self._core.client.clock()
        if len(tasks) == self._task_count and 0 <= now - self._published_at < _REPEAT:
            return
        versions, finds_more = runnable_versions(tasks), bool(self._core.ports.find_task)
        queues = {tasks[name].options.queue for name in versions}
        stored = json.encode(Capabilities(versions, queues, finds_more), order="sorted")
        name, expires = digest(stored), after(_KEEP)
        yield Request(
            [
                Put(CAPABILITIES_KEY + name, stored, expires=expires),
                Put(_POINTER_KEY + self._worker, name.encode(), expires=expires),
            ]
        )
        self._task_count, self._published_at = len(tasks), now


class WorkerGroup(Struct):
    """Workers that can run the same jobs. Until their capabilities are published, they count as knowing every task."""

    workers: list[WorkerInfo]
    capabilities: Capabilities | None
    queues: set[str] | None  # None: every queue

    def serves(self, queue: str) -> bool:
        return self.queues is None or queue in self.queues

    def knows(self, task: str, version: int, is_parked: bool = False) -> bool:
        """Return whether they can run this version of a task. `is_parked` says that a worker has failed to find it."""
        if (known := self.capabilities) is None:
            return True
        return known.tasks[task] >= version if task in known.tasks else known.finds_more and not is_parked


class LiveWorkers(Struct):
    """All workers that have a lease, in groups."""

    groups: list[WorkerGroup]

    def serving(self, queue: str) -> list[WorkerInfo]:
        return [worker for group in self.groups if group.serves(queue) for worker in group.workers]


def group_live_workers(counts: Iterable[Count]) -> Procedure[LiveWorkers]:
    return (yield from group_workers((yield from live_workers()), counts))


def group_workers(workers: list[WorkerInfo], counts: Iterable[Count]) -> Procedure[LiveWorkers]:
    """Read these workers' capabilities, and group the workers by them and by their queues.

    A worker that was given no queues serves those that its tasks name, and any other that `counts` shows to have jobs
    of them.
    """
    if not workers:
        return LiveWorkers([])
    pointers = yield from read(RecordsByKey([_POINTER_KEY + worker.id for worker in workers]))
    keys = {record.key.removeprefix(_POINTER_KEY): CAPABILITIES_KEY + record.value.decode() for record in pointers}
    shared = yield from read(RecordsByKey(list(set(keys.values()))))
    published = {record.key: json.decode(record.value, type=Capabilities) for record in shared}
    unfinished = {(count.queue, count.task) for count in counts if count.state not in FINISHED}
    groups: dict[tuple[str, ...], WorkerGroup] = {}
    for worker in workers:
        key = keys.get(worker.id, "")
        if worker.remote:  # it says what it can run with each claim
            published[key := worker.id] = Capabilities(worker.tasks, set())
        if (group_key := (key, *(worker.queues or ()))) not in groups:
            known, queues = published.get(key), set(worker.queues) if worker.queues else None
            if known and queues is None:
                queues = known.queues | {queue for queue, task in unfinished if task in known.tasks}
            groups[group_key] = WorkerGroup([], known, queues)
        groups[group_key].workers.append(worker)
    return LiveWorkers(list(groups.values()))
