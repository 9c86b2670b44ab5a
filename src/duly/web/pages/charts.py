"""This module computes the SVG paths of charts. Each fits a box of 100 by 100, which the page stretches."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import Final

from msgspec import Struct

from duly.features.history import Point
from duly.features.workflow.step_info import StepInfo
from duly.web.formatting import compact, duration, number

_TIME_STEPS: Final = (60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400)


class Chart(Struct, frozen=True):
    """One chart, ready for the template.

    Each of `series` is a label, a CSS class and an SVG path. `ticks` label the y axis from the top down. `hints` has a
    tooltip for each time bucket.
    """

    title: str
    series: list[tuple[str, str, str]]
    ticks: list[str]
    hints: list[str]
    is_empty: bool


def failures(point: Point) -> int:
    return point.failed + point.dead


def attempts_chart(points: Sequence[Point]) -> Chart:
    most = max(point.done + failures(point) for point in points)
    top = 2 * _round_up(max(most, 2) / 2)
    series = [
        ("done", "area done", _bars([(0, point.done) for point in points], top)),
        ("failed", "area dead", _bars([(point.done, failures(point)) for point in points], top)),
    ]
    hints = [
        f"{p.at:%H:%M} UTC: {number(p.done)} done, {number(failures(p))} failed, {number(p.dead)} of them for good"
        for p in points
    ]
    title = f"Attempts per {duration(points[0].seconds).replace('1 min', 'minute')}"
    return Chart(title, series, [compact(top), compact(top / 2), "0"], hints, not most)


def mean_time_chart(points: Sequence[Point]) -> Chart:
    waits, runs = [point.mean_wait for point in points], [point.mean_run for point in points]
    most = max(value or 0 for value in [*waits, *runs])
    half = max(most, 0.002) / 2
    half = next((step for step in _TIME_STEPS if half > 50 and step >= half), _round_up(half))
    series = [("waiting", "line held", _line(waits, 2 * half)), ("running", "line running", _line(runs, 2 * half))]
    hints = [f"{p.at:%H:%M} UTC: waited {duration(p.mean_wait)}, ran {duration(p.mean_run)}" for p in points]
    is_empty = all(value is None for value in [*waits, *runs])
    return Chart("Mean time", series, [duration(2 * half), duration(half), "0"], hints, is_empty)


def sparkline(points: Sequence[Point]) -> tuple[str, str]:
    """Returns two SVG paths: the bars of successful attempts, and those of failed ones."""
    size = max(1, len(points) // 20)
    groups = [points[start : start + size] for start in range(0, len(points), size)]
    sums = [(sum(point.done for point in group), sum(map(failures, group))) for group in groups]
    top = max(map(sum, sums), default=0) or 1
    return _bars([(0, done) for done, _ in sums], top), _bars(sums, top)


def timeline(steps: Sequence[StepInfo], end: datetime) -> tuple[list[tuple[StepInfo, float, float]], timedelta]:
    """Returns each step with its bar's left edge and width, and the time span. Unfinished steps last until `end`."""
    first = min(step.began_at for step in steps)
    length = max(max(step.ended_at or end for step in steps) - first, timedelta(milliseconds=1))
    bars = []
    for step in steps:
        width = max(0.8, 100 * (((step.ended_at or end) - step.began_at) / length))
        bars.append((step, round(min(100 * ((step.began_at - first) / length), 100 - width), 2), round(width, 2)))
    return bars, length


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 3, 4, 5, 8, 10) if step * power >= value)


def _bars(spans: Sequence[tuple[float, float]], top: float) -> str:
    """Returns a path with a bar for each (base, height). A minimum height keeps one failure among thousands visible."""
    width = 100 / max(1, len(spans))
    return "".join(
        f"M{(index + 0.1) * width:.2f} {100 - 100 * base / top:.1f}"
        f"v-{max(1, 100 * height / top):.1f}h{0.8 * width:.2f}V{100 - 100 * base / top:.1f}z"
        for index, (base, height) in enumerate(spans)
        if height
    )


def _line(values: Sequence[float | None], top: float) -> str:
    """Returns a path through the values, with a gap where one is None. A single value shows as a dot."""
    width = 100 / len(values)
    coordinates = [
        "" if value is None else f"{(index + 0.5) * width:.2f} {100 - 100 * value / top:.1f}"
        for index, value in enumerate(values)
    ]
    return "".join(f"M{'L'.join(run)}h0" for is_drawn, run in groupby(coordinates, bool) if is_drawn)
