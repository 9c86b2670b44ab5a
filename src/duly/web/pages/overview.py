"""The overview, and the same for one queue."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.responses import Response

from duly.features.history import Point
from duly.features.history.charts import read_chart
from duly.features.inspection import scene
from duly.model.errors import InvalidOption
from duly.web.pages import charts
from duly.web.pages.concerns import OLD, concerns, of_schedules, of_tasks
from duly.web.pages.visit import PAGE_SIZE, Visit


class Summary(Struct, frozen=True):
    """Of a whole span, but for `rate`: jobs done a minute, lately."""

    done: int
    failed: int
    mean_wait: float | None
    rate: float


def overview(visit: Visit) -> Response:
    start = visit.number("start")
    seen, chart = visit.survey(read_chart(_span(visit), visit.app.core.link.clock()))
    workers = [worker for crew in seen.fleet.crews for worker in crew.workers]
    # With no worker, every job is stuck and every schedule is late, and for that one reason.
    queues, *troubles = visit.read(
        scene.queues(seen), *([of_tasks(visit, seen), of_schedules(visit)] if workers else [])
    )
    series = chart.by_queue()
    rows = []
    for each in queues[start : start + PAGE_SIZE]:
        points = series.get(each.name, [])
        rows.append((each, _summary(points, visit.now), charts.sparkline(points)))
    return visit.show(
        "overview",
        concerns=concerns(visit, queues, len(workers), troubles),
        workers=workers,
        rows=rows,
        start=start,
        queues=len(queues),
        oldest=min((each.oldest_due for each in queues if each.oldest_due and not each.paused), default=None),
        **_history(visit, chart.series(None)),
    )


def queue(visit: Visit) -> Response:
    name = visit.text("name")
    [seen] = visit.read(scene.survey([name] if name else []))
    found = [each for each in visit.read(scene.queues(seen))[0] if each.name == name]
    if not found:
        raise HTTPException(404, "That queue holds no job and is not paused, so the store knows nothing of it.")
    try:
        pressure = visit.app.backpressure.status(name)
    except InvalidOption:  # it has no backpressure
        pressure = None
    return visit.show(
        "queue", queue=found[0], pressure=pressure, **_history(visit, visit.app.history.series(_span(visit), name))
    )


def _span(visit: Visit) -> Literal["hour", "day"]:
    return "day" if visit.text("span") == "day" else "hour"


def _history(visit: Visit, points: list[Point]) -> dict[str, Any]:
    summary = _summary(points, visit.now)
    return {"span": _span(visit), "summary": summary, "old": OLD, "charts": [charts.ends(points), charts.times(points)]}


def _summary(points: Sequence[Point], now: datetime) -> Summary:
    if not points:
        return Summary(0, 0, None, 0)
    waits = [(point.mean_wait, point.done + charts.failures(point)) for point in points if point.mean_wait is not None]
    runs = sum(weight for _, weight in waits)
    lately = points[-2:]  # the last bucket has only begun
    return Summary(
        done=sum(point.done for point in points),
        failed=sum(map(charts.failures, points)),
        mean_wait=sum(wait * weight for wait, weight in waits) / runs if runs else None,
        rate=60 * sum(point.done for point in lately) / max(1, (now - lately[0].at).total_seconds()),
    )
