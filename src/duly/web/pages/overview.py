"""This module has the overview page, and the page of one queue."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.responses import Response

from duly.client import checks
from duly.features.history import Point
from duly.features.history.charts import read_chart
from duly.features.inspection import queue_snapshot
from duly.model.errors import InvalidOption
from duly.web.pages import alerts, charts
from duly.web.pages.context import PAGE_SIZE, PageContext


class Summary(Struct, frozen=True):
    """The totals of an hour or a day. `rate` is the exception: jobs done a minute, in the last two time buckets."""

    done: int
    failed: int
    mean_wait: float | None
    rate: float


def overview(context: PageContext) -> Response:
    start = context.number("start")
    snapshot, [chart] = context.read_with_snapshot(read_chart(_span(context), context.app.core.client.clock()))
    workers = snapshot.workers
    checks = [alerts.failing_task_alerts(context, snapshot), alerts.stalled_workflow_alerts(context)]
    if workers:  # with none, every job is stuck and every schedule is late, which one alert says
        checks += alerts.unknown_task_alerts(context, snapshot), alerts.schedule_alerts(context)
        checks.append(alerts.long_hold_alerts(context))
    queues, *more_alerts = context.read(queue_snapshot.queues(snapshot), *checks)
    series = chart.by_queue()
    rows = []
    for each in queues[start : start + PAGE_SIZE]:
        points = series.get(each.name, [])
        rows.append((each, _summary(points, context.now), charts.sparkline(points)))
    return context.render(
        "overview",
        alerts=alerts.all_alerts(context, queues, len(workers), more_alerts),
        workers=workers,
        rows=rows,
        start=start,
        queues=len(queues),
        oldest=min((each.oldest_due for each in queues if each.oldest_due and not each.paused), default=None),
        **_history(context, chart.series(None)),
    )


def queue(context: PageContext) -> Response:
    """Shows a queue. It needs no declaring, so any name has a page, which outlasts the queue's last job and pause."""
    if not context.text("name"):
        raise HTTPException(404, "This address names no queue. Choose one on the overview.")
    name = checks.name("queue", context.text("name"))
    [snapshot] = context.read(queue_snapshot.read_snapshot([name]))
    [[found]] = context.read(queue_snapshot.queues(snapshot, [name]))
    try:
        pressure = context.app.backpressure.status(name)
    except InvalidOption:  # the queue has no backpressure
        pressure = None
    points = context.app.history.series(_span(context), name)
    return context.render("queue", queue=found, pressure=pressure, **_history(context, points))


def _span(context: PageContext) -> Literal["hour", "day"]:
    return "day" if context.text("span") == "day" else "hour"


def _history(context: PageContext, points: list[Point]) -> dict[str, Any]:
    return {
        "span": _span(context),
        "summary": _summary(points, context.now),
        "old": alerts.QUEUE_BEHIND_AFTER,
        "charts": [charts.attempts_chart(points), charts.mean_time_chart(points)],
    }


def _summary(points: Sequence[Point], now: datetime) -> Summary:
    if not points:
        return Summary(0, 0, None, 0)
    waits = [(point.mean_wait, point.done + charts.failures(point)) for point in points if point.mean_wait is not None]
    runs = sum(weight for _, weight in waits)
    recent = points[-2:]  # the last bucket has only begun
    return Summary(
        done=sum(point.done for point in points),
        failed=sum(map(charts.failures, points)),
        mean_wait=sum(wait * weight for wait, weight in waits) / runs if runs else None,
        rate=60 * sum(point.done for point in recent) / max(1, (now - recent[0].at).total_seconds()),
    )
