"""Finds the lanes that have jobs for a worker, without reading about every queue.

A notification names the queue that has got a job, so only that queue is looked up. Notifications can be lost, so the
lanes that have jobs are also listed with each heartbeat, or less often if there are very many.
"""

from collections.abc import Collection, Iterable
from math import inf
from time import monotonic
from typing import Any, Final

from duly.client.core import Core
from duly.client.jobs.control import paused
from duly.client.jobs.queries import places
from duly.model.reads import ALL_QUEUES, Counts, Places
from duly.model.rows import FINISHED, Count
from duly.runtime.procedures import Procedure, Request, read, together
from duly.worker.claiming.lanes import (
    FEW_LANES,
    RUN_ALONE_LINE,
    UNKNOWN_TASK_LINE,
    Lanes,
    line_lane,
    parse_line,
    ready_lane,
)
from duly.worker.leases import runnable_versions

_QUEUES_PER_READ: Final = 1000
_LANES_LISTED_FREELY: Final = 200
_LANES_LISTED_PER_SECOND: Final = 500


class LaneFinder:
    """Keeps a worker's `Lanes` up to date.

    A worker that was given no `queues` serves those that its tasks name, and any other that has jobs of its tasks.
    With `alone`, it serves only the lines of jobs that need a process of their own.
    """

    def __init__(self, core: Core, lanes: Lanes, queues: Collection[str] | None, alone: bool) -> None:
        self._core = core
        self._lanes = lanes
        self._chosen = None if queues is None else set(queues)
        self._alone = alone
        self._tasks = runnable_versions(core.tasks)
        self._named = self._named_queues()
        self._notified: dict[str, None] = {}
        self._wants_listing = False
        self._waiting = self._waiting_when_listed = 0
        self._listing_debt: float = 0  # lanes that the last listing read, less the jobs that were claimed since
        self._listed_at = 0.0
        self.running = 0
        """How many jobs that this worker could run were running, in any worker, at the last refresh."""
        self.has_jobs_to_isolate = False
        """Whether the last listing found a job of this worker's tasks that waits for a process of its own."""
        self._add_queues(sorted(self._named))

    def may_serve(self, queue: str) -> bool:
        return self._chosen is None or queue in self._chosen

    def note_new_job(self, queue: str) -> bool:
        """Note that a queue has got a job. Return whether it takes a refresh to tell if the job is for this worker."""
        if queue in self._lanes.queues or self._alone:
            return False
        if queue in self._named:
            self._add_queues([queue], urgent=True)
        elif self._chosen is None:
            self._notified[queue] = None
            return True
        return False

    def note_claimed(self, jobs: int) -> None:
        self._listing_debt -= jobs

    def demand_listing(self) -> None:
        """Make the next listing happen, whatever it costs."""
        self._listing_debt = -inf

    def refresh(self) -> Procedure[None]:
        """Read the job counts: the totals, the queues that notifications named, and queues that may have emptied."""
        self._wants_listing = True
        notified, self._notified = list(self._notified), {}
        unnamed = self._lanes.queues - self._named if len(self._lanes) <= FEW_LANES else set()
        scope = [ALL_QUEUES] if self._chosen is None else list(self._chosen)
        totals, counts = (yield Request(reads=[Counts(scope), Counts([*notified, *unnamed])])).reads
        if find := self._core.ports.find_task:
            for name in {count.task for count in totals if count.state not in FINISHED} - self._core.tasks.keys():
                find(name)
        self._tasks, self._named = runnable_versions(self._core.tasks), self._named_queues()
        mine = [count for count in totals if count.task in self._tasks]
        self.running = sum(count.jobs for count in mine if count.state == "running")
        self._waiting = sum(count.jobs for count in mine if count.state in ("ready", "held"))
        busy = self._busy_queues(counts)
        self._lanes.forget(map(ready_lane, unnamed - busy - self._named))
        self._add_queues([queue for queue in notified if queue in busy], urgent=True)
        if len(self._named) <= FEW_LANES:
            self._add_queues(sorted(self._named))

    def list_lanes(self) -> Procedure[None]:
        """Read the names of all lanes that have jobs, if there has been a refresh since the last listing."""
        while self._wants_listing and self._has_earned_listing():
            self._wants_listing, self._listing_debt = False, 0
            reads: list[Procedure[Any]] = [
                self._list_queues(),
                places("held", UNKNOWN_TASK_LINE),
                places("held", RUN_ALONE_LINE),
            ]
            queues, unknown, alone = yield from together(reads)
            self._follow_lines(unknown + alone, (yield from paused()) if alone else [])
            self._listing_debt += queues + len(unknown) + len(alone)
            self._waiting_when_listed, self._listed_at = self._waiting, monotonic()

    def _has_earned_listing(self) -> bool:
        """Return whether enough time has passed, or enough jobs have come or gone, to pay for another listing."""
        earned = (monotonic() - self._listed_at) * _LANES_LISTED_PER_SECOND
        return self._listing_debt <= _LANES_LISTED_FREELY + earned + abs(self._waiting - self._waiting_when_listed)

    def _list_queues(self) -> Procedure[int]:
        """Add the queues that have ready jobs for this worker. Return how many queues were listed."""
        if self._alone or (self._chosen is not None and len(self._chosen) <= FEW_LANES):
            return 0
        total, after = 0, None
        while True:
            page: list[str] = yield from read(Places("ready", "", _QUEUES_PER_READ, after))
            new = [queue for queue in page if queue not in self._lanes.queues]
            busy = self._busy_queues((yield from read(Counts(new)))) if new and self._chosen is None else set()
            self._add_queues([queue for queue in new if queue in busy or queue in self._named])
            total += len(page)
            if len(page) < _QUEUES_PER_READ:
                return total
            after = page[-1]

    def _follow_lines(self, lines: list[str], paused_queues: list[str]) -> None:
        """Add the lines whose jobs this worker can run, and forget those that have emptied."""
        self.has_jobs_to_isolate, listed = False, set(lines)
        self._lanes.forget(
            [lane for lane in self._lanes.upcoming() if lane.state == "held" and lane.place not in listed]
        )
        for line in lines:
            queue, task, version = parse_line(line)
            if self.may_serve(queue) and version <= self._tasks.get(task, 0):
                if line.startswith(RUN_ALONE_LINE) == self._alone:
                    self._lanes.add(line_lane(line, queue), urgent=True)
                elif not self._alone and queue not in paused_queues:
                    self.has_jobs_to_isolate = True

    def _named_queues(self) -> set[str]:
        """Return the queues that the worker was given, or else those that its tasks name."""
        if self._chosen is not None:
            return self._chosen
        return {self._core.tasks[task].options.queue for task in self._tasks}

    def _busy_queues(self, counts: list[Count]) -> set[str]:
        """Return the queues that have unfinished jobs of this worker's tasks."""
        return {count.queue for count in counts if count.task in self._tasks and count.state not in FINISHED}

    def _add_queues(self, queues: Iterable[str], urgent: bool = False) -> None:
        for queue in () if self._alone else queues:
            self._lanes.add(ready_lane(queue), urgent)
