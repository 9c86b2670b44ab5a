"""This package answers an operator's questions about a store, and acts on many jobs at once.

`Inspector` is the entry point, and each of its methods calls one module. The dashboard, the command line and the HTTP
API are thin layers over it.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Unpack

from duly.client import checks
from duly.client.core import Core
from duly.client.jobs import queries
from duly.client.jobs.control import clean_id
from duly.client.jobs.job import Job, job_of
from duly.client.search.filters import Filters, JobFilters
from duly.features.inspection import bulk, dead, limits, pages, queue_snapshot
from duly.features.inspection.details import job_details
from duly.features.inspection.types import DeadGroup, JobDetails, LimitInfo, Page, QueueInfo, UnknownJobs, Wait
from duly.features.limits.rules import declared_sizes

__all__ = ["DeadGroup", "Inspector", "JobDetails", "LimitInfo", "Page", "QueueInfo", "UnknownJobs", "Wait"]

Progress = Callable[[int], object]


class Inspector:
    """The queries and bulk actions of `app.inspect`.

    They need only the store's URL, not the app's tasks. Every query is quick, however many jobs are stored.
    """

    def __init__(self, core: Core) -> None:
        self._core = core

    def queues(self) -> list[QueueInfo]:
        """Returns each queue that has jobs, is paused or has a worker, sorted by name."""
        return self._core.client.run(queue_snapshot.queues())

    def page(
        self,
        limit: int = 50,
        after: str | None = None,
        *,
        patience: checks.Duration | None = None,
        **filters: Unpack[JobFilters],
    ) -> Page:
        """Returns up to `limit` jobs: waiting ones in the order in which they will run, finished ones newest first.

        With `search`, `since` or `until`, the newest come first whatever their state.

        After `patience` (by default 60 ms), a long search returns what it has, and a `next` to continue from.
        """
        limit, seconds = checks.integer("limit", limit, 1, 10_000), checks.duration_or_none("patience", patience)
        return self._core.client.run(pages.page(self._checked(filters), limit, after, seconds))

    def job(self, id: str) -> JobDetails | None:
        """Returns a job with its data and the reason why it is waiting, or None if there is no such job."""
        return self._core.client.run(job_details(self._core, clean_id(id)))

    def dead_groups(self, limit: int = 100) -> list[DeadGroup]:
        """Returns the largest groups of dead jobs, largest first."""
        return self._core.client.run(dead.largest_groups(checks.integer("limit", limit, 1)))

    def running(self, worker: str, limit: int = 100) -> list[Job]:
        """Returns the jobs that a worker has claimed."""
        worker, limit = checks.name("a worker's id", worker), checks.integer("limit", limit, 1, 10_000)
        return [job_of(row) for row in self._core.client.run(queries.lane_head("running", worker, limit))]

    def limits(self) -> list[LimitInfo]:
        """Returns the limits that are in use and those that this app declares, sorted by name."""
        return self._core.client.run(limits.limits(declared_sizes(self._core.tasks.values())))

    def unknown(self) -> list[UnknownJobs]:
        """Returns the groups of waiting jobs that no live worker can run, largest first."""
        return self._core.client.run(queue_snapshot.unknown())

    def retry_all(self, *, progress: Progress | None = None, **filters: Unpack[JobFilters]) -> int:
        """Retries every dead job that matches, or with `state` every cancelled or scheduled one. Returns how many.

        `progress` is called after each commit, with the number of jobs in it.
        """
        return self._act(bulk.RETRY, progress, filters)

    def cancel_all(self, *, progress: Progress | None = None, **filters: Unpack[JobFilters]) -> int:
        """Cancels every unfinished job that matches. Returns how many."""
        return self._act(bulk.CANCEL, progress, filters)

    def remove_all(self, *, progress: Progress | None = None, **filters: Unpack[JobFilters]) -> int:
        """Removes every job that matches: with no filter, every job. Returns how many."""
        return self._act(bulk.REMOVE, progress, filters)

    def count_for(self, action: Literal["retry", "cancel", "remove"], **filters: Unpack[JobFilters]) -> int | None:
        """Returns how many jobs `retry_all`, `cancel_all` or `remove_all` would take. None if it takes long to tell."""
        chosen = bulk.BY_VERB[checks.choice("action", action, bulk.BY_VERB)]
        return self._core.client.run(bulk.preview(self._core, chosen, filters)).total

    def _checked(self, filters: Mapping[str, Any]) -> Filters:
        return Filters.of(filters, self._core.client.clock)

    def _act(self, action: bulk.Action, progress: Progress | None, given: JobFilters) -> int:
        return self._core.client.run(bulk.act_on_all(self._core, action, given, progress)).jobs
