"""This module counts and lists the runs of workflows. Stalled and dead runs come first."""

from collections.abc import Collection, Iterable
from typing import Final, Literal, TypeAlias, get_args

from msgspec import Struct

from duly.client.core import Core
from duly.client.jobs.job import Job, job_of
from duly.client.jobs.queries import places, records
from duly.client.search.filters import Cursor, Filters, cursor_text, parse_cursor
from duly.features.inspection import pages
from duly.features.workflow.declaration import declared_names
from duly.features.workflow.names import DECLARED_PREFIX, STALLED_LINE, WAITING_LINE
from duly.model.reads import ALL_QUEUES, Counts, JobsById, LineSizes, SearchFilter, SearchLane
from duly.model.rows import FINISHED, State
from duly.runtime.procedures import Procedure, read, together

RunStanding: TypeAlias = Literal["stalled", "dead", "active", "done", "cancelled"]
"""The list that a run is in. "active" is every unfinished run that has not stalled, whether it has begun or not."""
STANDINGS: Final[tuple[RunStanding, ...]] = get_args(RunStanding)

_Source: TypeAlias = Literal["stalled", "begun"] | State
"""Where runs are read from: one of their workflow's two lines, or the other jobs of a state."""
_SOURCES: Final[dict[_Source, RunStanding]] = {
    "stalled": "stalled",
    "dead": "dead",
    "begun": "active",
    "running": "active",
    "ready": "active",
    "held": "active",
    "scheduled": "active",
    "done": "done",
    "cancelled": "cancelled",
}
_LINES: Final[dict[str, str]] = {"stalled": STALLED_LINE, "begun": WAITING_LINE}
_MOST_STALLED: Final = 1_000_000
_MOST_BEGUN: Final = 1000  # only tells whether any held run has not begun, so it need not be exact
_MOST_SOURCES_PER_PAGE: Final = 12
_SEARCH_SECONDS: Final = 0.02


class WorkflowCounts(Struct):
    """How many runs one workflow has in each source. "held" may be too high, by as much as "begun" is too low."""

    name: str
    by_source: dict[_Source, int]

    def count(self, standing: RunStanding) -> int:
        return sum(runs for source, runs in self.by_source.items() if _SOURCES[source] == standing)


class _RunCursor(Struct, array_like=True):
    """Where a list of runs goes on: in this source of this workflow, after a cursor of that source's own."""

    source: _Source
    workflow: str
    after: str | None = None


def workflow_names(core: Core) -> Procedure[set[str]]:
    """Returns the names of the workflows that this app or any worker has declared, or that have a run under way."""
    names = {record.key.removeprefix(DECLARED_PREFIX) for record in (yield from records(DECLARED_PREFIX))}
    names = (names - core.tasks.keys()) | declared_names(core)
    for prefix in _LINES.values():
        names |= {line.removeprefix(prefix) for line in (yield from places("held", prefix))}
    return names


def count_runs(names: Collection[str]) -> Procedure[list[WorkflowCounts]]:
    """Returns the counts of those workflows that have runs, sorted by name."""
    workflows = {name: WorkflowCounts(name, dict.fromkeys(_SOURCES, 0)) for name in sorted(names)}
    counts, stalled, begun = yield from together(
        [
            read(Counts([ALL_QUEUES])),
            read(LineSizes([STALLED_LINE + name for name in workflows], _MOST_STALLED)),
            read(LineSizes([WAITING_LINE + name for name in workflows], _MOST_BEGUN)),
        ]
    )
    for count in counts:
        if count.task in workflows:
            workflows[count.task].by_source[count.state] = count.jobs
    for workflow, *sizes in zip(workflows.values(), stalled, begun, strict=True):
        runs = workflow.by_source
        runs["stalled"], runs["begun"], runs["held"] = sizes[0], sizes[1], max(0, runs["held"] - sum(sizes))
    return [workflow for workflow in workflows.values() if any(workflow.by_source.values())]


def list_runs(
    workflows: Iterable[WorkflowCounts], standing: RunStanding | None, limit: int, after: str
) -> Procedure[tuple[list[Job], str | None]]:
    """Returns up to `limit` runs, by standing and then by workflow, and the `after` of the next page if there is one.

    A page may be short, since it reads a bounded number of sources, and searches each for a bounded time.
    """
    start = parse_cursor(after, _RunCursor) if after else None
    order = list(_SOURCES)
    cursors = [
        start if start and (start.source, start.workflow) == (source, each.name) else _RunCursor(source, each.name)
        for each in workflows
        for source, runs in each.by_source.items()
        if runs and standing in (None, _SOURCES[source])
        if not start or (order.index(source), each.name) >= (order.index(start.source), start.workflow)
    ]
    cursors.sort(key=lambda cursor: (order.index(cursor.source), cursor.workflow))
    found: list[Job] = []
    for number, cursor in enumerate(cursors):
        if len(found) < limit and number < _MOST_SOURCES_PER_PAGE:
            jobs, cursor.after = yield from _read_source(cursor, limit - len(found))
            found += jobs
            if cursor.after is None:
                continue
        return found, cursor_text(cursor)
    return found, None


def standing_of(job: Job) -> RunStanding:
    if job.state in FINISHED:
        return _SOURCES[job.state]
    return "stalled" if job.line == STALLED_LINE + job.task else "active"


def has_begun(job: Job) -> bool:
    """Whether an unfinished run is in its keeper's hands, and no longer waits for a time, a permit or a worker."""
    return job.line in (WAITING_LINE + job.task, STALLED_LINE + job.task)


def _read_source(cursor: _RunCursor, limit: int) -> Procedure[tuple[list[Job], str | None]]:
    if cursor.source in _LINES:
        return (yield from _read_line(_LINES[cursor.source] + cursor.workflow, limit, cursor.after))
    filters = Filters.of({"state": cursor.source, "task": cursor.workflow})
    page = yield from pages.page(filters, limit, cursor.after, _SEARCH_SECONDS)
    return [job for job in page.jobs if not has_begun(job)], page.next


def _read_line(line: str, limit: int, after: str | None) -> Procedure[tuple[list[Job], str | None]]:
    """Returns the runs of a line from its end, where the newest are."""
    last = parse_cursor(after, Cursor) if after else None
    past = (last.position, last.id) if last else None
    hits = yield from read(SearchLane("held", line, SearchFilter(), limit + 1, limit + 1, past, reverse=True))
    shown = hits[:limit]
    rows = {row.id: row for row in (yield from read(JobsById([hit.id for hit in shown])))} if hits else {}
    jobs = [job_of(rows[hit.id]) for hit in shown if hit.id in rows and rows[hit.id].place == line]
    has_more = len(hits) > limit or (hits and hits[-1].last)
    return jobs, cursor_text(Cursor("held").moved_to(shown[-1])) if has_more else None
