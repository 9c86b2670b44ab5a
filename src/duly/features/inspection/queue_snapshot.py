"""This module reads the state of the queues and workers, and finds the jobs that no worker can run."""

from collections import defaultdict
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from duly.client.jobs import control, queries
from duly.features.inspection.types import QueueInfo, UnknownJobs, Wait
from duly.model.clock import to_datetime
from duly.model.reads import Counts, JobsById, LineSizes, SearchFilter, SearchLane
from duly.model.rows import STATES, Count, State
from duly.runtime.procedures import Procedure, Request, read, together
from duly.worker.claiming.lanes import UNKNOWN_TASK_LINE, parse_line
from duly.worker.leases import WorkerInfo, live_workers
from duly.worker.maintenance.capabilities import LiveWorkers, group_workers

_MOST_COUNTED: Final = 100_000
_MOST_LINES: Final = 2000


class QueueSnapshot(Struct):
    """The job counts, the paused queues and the live workers, at one moment."""

    counts: list[Count]
    paused: list[str]
    live_workers: LiveWorkers

    @property
    def workers(self) -> list[WorkerInfo]:
        return [worker for group in self.live_workers.groups for worker in group.workers]

    @property
    def queue_names(self) -> list[str]:
        served = [queue for group in self.live_workers.groups for queue in group.queues or ()]
        return sorted({*[count.queue for count in self.counts], *self.paused, *served})

    def pause_of(self, queue: str) -> Wait | None:
        """Returns the wait for a queue's pause, or None if it is not paused."""
        text = f"The queue {queue} is paused. Resume it to let its jobs run."
        return Wait("paused", text, queue) if queue in self.paused else None

    def missing_worker(self, queue: str, task: str, version: int, is_held: bool = False) -> Wait | None:
        """Returns why no live worker can run such a job, or None if one can."""
        if not (groups := self.live_workers.groups):
            return Wait("no_worker", "No worker is running. Start one with `duly worker`.")
        serving = [group for group in groups if group.serves(queue)]
        if any(group.knows(task, version, is_held) for group in serving):
            return None
        if any(group.knows(task, version, is_held) for group in groups):
            cause = f"No live worker that knows {task} serves the queue {queue}."
            return Wait("unserved_queue", f"{cause} Start one that does, or add the queue to --queues.", queue)
        if newest := max(group.capabilities.tasks.get(task, 0) if group.capabilities else 0 for group in groups):
            cause = f"It needs version {version} of {task}, and live workers know only up to version {newest}."
            return Wait("unknown_version", f"{cause} Deploy the newer code to a worker.", task)
        cause = f"No live worker knows the task {task}."
        fix = "Deploy its code, or if it was renamed, give the new task this alias."
        return Wait("unknown_task", f"{cause} {fix}", task)


def read_snapshot(only: list[str] | None = None) -> Procedure[QueueSnapshot]:
    """Reads a snapshot. With `only`, it counts the jobs of just those queues."""
    reads: list[Procedure[list[Any]]] = [read(Counts(only)), control.paused(), live_workers()]
    counts, paused, workers = yield from together(reads)
    return QueueSnapshot(counts, paused, (yield from group_workers(workers, counts)))


def queues(snapshot: QueueSnapshot | None = None, only: list[str] | None = None) -> Procedure[list[QueueInfo]]:
    """Describes the queues that the store knows of, or else those in `only`."""
    snapshot = snapshot or (yield from read_snapshot())
    counts: dict[str, dict[State, int]] = defaultdict(lambda: dict.fromkeys(STATES, 0))
    for count in snapshot.counts:
        counts[count.queue][count.state] += count.jobs
    names = only or snapshot.queue_names
    oldest = yield from _oldest_due([name for name in names if counts[name]["ready"]])
    return [
        QueueInfo(
            name,
            counts[name],
            name in snapshot.paused,
            to_datetime(oldest[name]) if name in oldest else None,
            len(snapshot.live_workers.serving(name)),
        )
        for name in names
    ]


def _oldest_due(queues: list[str]) -> Procedure[dict[str, int]]:
    """Returns when each queue's oldest ready job was due. Priority or LIFO may put it last, so both ends are read."""
    if not queues:
        return {}
    reads = [
        SearchLane("ready", queue, SearchFilter(), 1, 2, reverse=back) for queue in queues for back in (False, True)
    ]
    ids = [hit.id for hits in (yield Request(reads=reads)).reads for hit in hits]
    rows = sorted((yield from read(JobsById(ids, notes=False))), key=lambda row: -row.due)
    return {row.queue: row.due for row in rows if row.state == "ready"}


def unknown(snapshot: QueueSnapshot | None = None) -> Procedure[list[UnknownJobs]]:
    """Returns the groups of waiting jobs that no live worker can run, largest first.

    Counts do not tell versions apart, so a job whose version is too new appears only once a worker has held it.
    """
    snapshot = snapshot or (yield from read_snapshot())
    jobs: dict[tuple[str, str], int] = defaultdict(int)
    for count in snapshot.counts:
        if count.state in ("scheduled", "held", "ready"):
            jobs[count.queue, count.task] += count.jobs
    found = {
        (queue, task): UnknownJobs(task, None, queue, number, why)
        for (queue, task), number in jobs.items()
        if (why := snapshot.missing_worker(queue, task, 1))
    }
    too_new: dict[str, UnknownJobs] = {}  # by line
    for line in (yield from queries.places("held", UNKNOWN_TASK_LINE, _MOST_LINES)):
        queue, task, version = parse_line(line)
        if (queue, task) not in found and (why := snapshot.missing_worker(queue, task, version, is_held=True)):
            too_new[line] = UnknownJobs(task, version, queue, 0, why)
    sizes = yield from read(LineSizes(list(too_new), _MOST_COUNTED // max(len(too_new), 1)))
    listed = [replace(each, jobs=size) for each, size in zip(too_new.values(), sizes, strict=True) if size]
    return sorted([*found.values(), *listed], key=lambda each: (-each.jobs, each.task, each.queue))
