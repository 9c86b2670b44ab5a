"""Counts and lists of what is in the store."""

from collections.abc import Iterable, Iterator, Sized
from typing import TYPE_CHECKING, Final

from duly.client import checks
from duly.client.store_client import StoreClient
from duly.model.reads import ALL_QUEUES, Counts, JobsById, JobsInLane, Places, RecordsByPrefix
from duly.model.rows import STATES, Count, Record, Row, State
from duly.runtime.procedures import Procedure, read

if TYPE_CHECKING:
    from duly.client.jobs.search import JobSearch

_PAGE: Final = 200
_LARGEST_PAGE: Final = 2000


def counts(queue: str | None, task: str | None) -> Procedure[dict[State, int]]:
    queue = None if queue is None else checks.name("queue", queue)
    task = None if task is None else checks.name("task", task)
    return by_state((yield from read(Counts([queue or ALL_QUEUES]))), None, task)


def by_state(counts: Iterable[Count], queue: str | None = None, task: str | None = None) -> dict[State, int]:
    totals = dict.fromkeys(STATES, 0)
    for count in counts:
        if queue in (None, count.queue) and task in (None, count.task):
            totals[count.state] += count.jobs
    return totals


def records(prefix: str, after: str = "", limit: int | None = None) -> Procedure[list[Record]]:
    """All of them, or the first `limit`, whose keys go on from `prefix` with something past `after`."""
    found: list[Record] = []
    last = after and prefix + after
    while size := _size(found, limit):
        found += (page := (yield from read(RecordsByPrefix(prefix, size, last))))
        if len(page) < size:
            break
        last = page[-1].key
    return found


def places(state: State, prefix: str = "", limit: int | None = None) -> Procedure[list[str]]:
    found: list[str] = []
    while size := _size(found, limit):
        found += (page := (yield from read(Places(state, prefix, size, found[-1] if found else None))))
        if len(page) < size:
            break
    return found


def lane_head(state: State, place: str, limit: int) -> Procedure[list[Row]]:
    """The head of a lane, less any job that leaves it meanwhile. Reading by id lets large jobs be cached."""
    ids = [job.id for job in (yield from read(JobsInLane(state, place, limit, notes=False)))]
    jobs = (yield from read(JobsById(ids))) if ids else []
    return sorted([job for job in jobs if (job.state, job.place) == (state, place)], key=lambda job: job.cursor)


def _size(found: Sized, limit: int | None) -> int:
    size = min(max(_PAGE, len(found)), _LARGEST_PAGE)
    return size if limit is None else min(size, limit - len(found))


def check_page(after: object, limit: object) -> tuple[str, int | None]:
    """For a list that is in order of name."""
    return checks.name("after", after) if after else "", None if limit is None else checks.integer("limit", limit, 1)


def rows(
    client: StoreClient, state: State | None, task: str | None, queue: str | None, label: str | None, tenant: str | None
) -> Iterator[Row]:
    """Finished jobs come first: jobs move toward those states, so one that moves is seldom met twice."""
    from duly.client.jobs.filters import Filters  # most programs never list jobs
    from duly.client.jobs.search import JobSearch

    filters = Filters.of({"state": state, "task": task, "queue": queue, "label": label, "tenant": tenant})
    return _found(client, JobSearch(filters, STATES[::-1]))


def _found(client: StoreClient, search: "JobSearch") -> Iterator[Row]:
    client.run(search.begin())
    while search.cursor:
        yield from client.run(search.take(_PAGE))
