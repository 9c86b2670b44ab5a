"""This module has the page that compares all tasks, and the page of one task."""

from collections.abc import Callable
from operator import itemgetter
from typing import Final

from starlette.exceptions import HTTPException
from starlette.responses import Response

from duly.client.jobs.job import job_of
from duly.features.history import Span
from duly.features.history.tasks import TaskSpan, read_tasks
from duly.model.reads import JobsById
from duly.runtime.procedures import read
from duly.web.pages import charts
from duly.web.pages.context import PAGE_SIZE, PageContext

_MOST_SLOWDOWNS: Final = 4
_CHARTED_ROWS: Final = 2

# Each order's label and key. A task whose key is None comes last in either direction.
_ORDERS: Final[dict[str, tuple[str, Callable[[TaskSpan], float | str | None]]]] = {
    "task": ("Task", lambda each: each.task),
    "slowdown": ("Slowdown", lambda each: each.slowdown.factor if each.slowdown else None),
    "throughput": ("Done/min", lambda each: each.attempts.done),
    "failed": ("Failed", lambda each: each.attempts.failure_share if each.attempts.attempts else None),
    "wait-median": ("Wait, median", lambda each: each.wait.median if each.wait else None),
    "wait-p95": ("Wait, 95th", lambda each: each.wait.p95 if each.wait else None),
    "wait-p99": ("Wait, 99th", lambda each: each.wait.p99 if each.wait else None),
    "run-median": ("Run, median", lambda each: each.run.median if each.run else None),
    "run-p95": ("Run, 95th", lambda each: each.run.p95 if each.run else None),
    "run-p99": ("Run, 99th", lambda each: each.run.p99 if each.run else None),
}


def tasks(context: PageContext) -> Response:
    span, text, start = _span(context), context.text("q").strip(), context.number("start")
    order = context.text("sort") if context.text("sort") in _ORDERS else "slowdown"
    is_reversed = bool(context.text("reverse"))
    is_descending = (order == "task") == is_reversed
    [table] = context.read(read_tasks(span, context.app.core.client.clock()))
    found = [each for each in table.tasks() if text.casefold() in each.task.casefold()]
    found.sort(key=lambda each: -each.attempts.attempts)  # the busiest come first among equals
    slowed = [each for each in _sorted(found, "slowdown", is_descending=True) if each.slowdown]
    shown = _sorted(found, order, is_descending=is_descending)[start : start + PAGE_SIZE]
    return context.render(
        "tasks",
        span=span,
        text=text,
        start=start,
        order=order,
        orders={name: label for name, (label, _) in _ORDERS.items()},
        is_reversed=is_reversed,
        is_descending=is_descending,
        found=len(found),
        left_out=table.left_out,
        slowed=slowed[:_MOST_SLOWDOWNS],
        more_slowed=len(slowed[_MOST_SLOWDOWNS:]),
        charts=[_chart_for(order, each) for each in [each for each in shown if each.run][:_CHARTED_ROWS]],
        rows=[(each.total(), charts.trend(each.run_series(95))) for each in shown],
    )


def task(context: PageContext) -> Response:
    if not (name := context.text("name")):
        raise HTTPException(404, "This address names no task. Choose one on the Tasks page.")
    history = context.app.history.task(name, _span(context))
    [rows] = context.read(read(JobsById(list({*history.slowest, *history.failed_jobs}))))
    points = history.points
    return context.render(
        "task",
        span=_span(context),
        history=history,
        jobs={row.id: job_of(row) for row in rows},
        counts=context.app.counts(task=name),
        charts=[
            charts.percentile_chart("Running time", [(point.at, point.run) for point in points]),
            charts.percentile_chart("Waiting time", [(point.at, point.wait) for point in points]),
            charts.attempts_chart(points),
            charts.failure_share_chart(points),
        ],
    )


def _span(context: PageContext) -> Span:
    return "day" if context.text("span") == "day" else "hour"


def _chart_for(order: str, task: TaskSpan) -> charts.Chart:
    points = task.history().points
    if order.startswith("wait"):
        return charts.percentile_chart(f"Waiting time of {task.task}", [(point.at, point.wait) for point in points])
    return charts.percentile_chart(f"Running time of {task.task}", [(point.at, point.run) for point in points])


def _sorted(tasks: list[TaskSpan], order: str, *, is_descending: bool) -> list[TaskSpan]:
    keyed = [(_ORDERS[order][1](each), each) for each in tasks]
    known = sorted([(key, each) for key, each in keyed if key is not None], key=itemgetter(0), reverse=is_descending)
    return [each for _, each in known] + [each for key, each in keyed if key is None]
