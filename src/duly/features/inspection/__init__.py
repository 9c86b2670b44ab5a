"""What an operator asks of a store. The dashboard, the command line and the HTTP API are thin layers over this."""

from collections.abc import Callable
from typing import Literal, Unpack

from duly.client import checks
from duly.client.core import Core
from duly.client.jobs import queries
from duly.client.jobs.audit import audited
from duly.client.jobs.control import clean_id
from duly.client.jobs.filters import Cursor, Filters, JobFilters
from duly.client.jobs.job import Job, job_of
from duly.features.inspection import bulk, dead, limits, pages, queue_snapshot
from duly.features.inspection.details import job_details
from duly.features.inspection.types import DeadGroup, JobDetails, LimitInfo, Page, QueueInfo, UnknownJobs, Wait
from duly.features.limits.rules import declared_sizes

__all__ = ["DeadGroup", "Inspector", "JobDetails", "LimitInfo", "Page", "QueueInfo", "UnknownJobs", "Wait"]

Progress = Callable[[int], object]


class Inspector:
    """`app.inspect`. It needs only the store's URL, and no look takes long however many jobs are stored."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def queues(self) -> list[QueueInfo]:
        """Each queue that has jobs, is paused or has a worker. By name."""
        return self._core.client.run(queue_snapshot.queues())

    def page(
        self,
        limit: int = 50,
        after: str | None = None,
        *,
        patience: checks.Duration | None = None,
        **filters: Unpack[JobFilters],
    ) -> Page:
        """Up to `limit` jobs: waiting ones in the order in which they will run, finished ones newest first.

        After `patience` (by default 60 ms), a search among many jobs gives what it has, and a `next` to go on from.
        """
        limit, cursor = checks.integer("limit", limit, 1, 10_000), Cursor.parse(after) if after else None
        seconds = checks.duration_or_none("patience", patience)
        return self._core.client.run(pages.page(Filters.of(filters), limit, cursor, seconds))

    def job(self, id: str) -> JobDetails | None:
        """A job with its data, and why it is waiting. None if there is no such job."""
        return self._core.client.run(job_details(self._core, clean_id(id)))

    def dead_groups(self, limit: int = 100) -> list[DeadGroup]:
        """The largest groups of dead jobs, largest first."""
        return self._core.client.run(dead.largest_groups(checks.integer("limit", limit, 1)))

    def running(self, worker: str, limit: int = 100) -> list[Job]:
        """The jobs that a worker has claimed."""
        worker, limit = checks.name("a worker's id", worker), checks.integer("limit", limit, 1, 10_000)
        return [job_of(row) for row in self._core.client.run(queries.lane_head("running", worker, limit))]

    def limits(self) -> list[LimitInfo]:
        """The limits that are in use, and those that this app declares. By name."""
        return self._core.client.run(limits.limits(declared_sizes(self._core.tasks.values())))

    def unknown(self) -> list[UnknownJobs]:
        """The waiting jobs that no live worker both knows and serves, most numerous first."""
        return self._core.client.run(queue_snapshot.unknown())

    def retry_all(self, *, progress: Progress | None = None, **filters: Unpack[JobFilters]) -> int:
        """`app.retry` for each dead job that fits, or with `state` each cancelled or scheduled one. Gives how many.

        `progress` is called after each commit, with the number of jobs in it.
        """
        return self._act(bulk.RETRY, progress, filters)

    def cancel_all(self, *, progress: Progress | None = None, **filters: Unpack[JobFilters]) -> int:
        """`app.cancel` for each unfinished job that fits. Gives how many."""
        return self._act(bulk.CANCEL, progress, filters)

    def remove_all(self, *, progress: Progress | None = None, **filters: Unpack[JobFilters]) -> int:
        """`app.remove` for each job that fits: with no filter, every job. Gives how many."""
        return self._act(bulk.REMOVE, progress, filters)

    def count_for(self, action: Literal["retry", "cancel", "remove"], **filters: Unpack[JobFilters]) -> int | None:
        """How many jobs `retry_all`, `cancel_all` or `remove_all` would take now. None if only a search could tell."""
        chosen = bulk.BY_VERB[checks.choice("action", action, bulk.BY_VERB)]
        return self._core.client.run(bulk.count(chosen, Filters.of(chosen.effective_filters(filters))))

    def _act(self, action: bulk.Action, progress: Progress | None, given: JobFilters) -> int:
        core, named = self._core, action.effective_filters(given)
        acting = bulk.act_on_all(core, action, Filters.of(named), progress)
        done = core.client.run(audited(core, acting, f"jobs.{action.name}", **named))
        core.client.run(dead.prune_empty_groups())
        return done
