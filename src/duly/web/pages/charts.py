"""This module computes the SVG paths of charts. Each fits a box of 100 by 100, which the page stretches."""

import math
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import Final

from msgspec import Struct

from duly.features.history import Percentiles, Point, TaskStats
from duly.web.formatting import compact, duration, number, percentage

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


def failures(point: Point | TaskStats) -> int:
    return point.failed + point.dead


def attempts_chart(points: Sequence[Point | TaskStats]) -> Chart:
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
    length = duration(points[0].seconds)
    title = "Attempts per " + {"1 min": "minute", "1 h": "hour"}.get(length, length)
    return Chart(title, series, [compact(top), compact(top / 2), "0"], hints, not most)


def mean_time_chart(points: Sequence[Point]) -> Chart:
    waits, runs = [point.mean_wait for point in points], [point.mean_run for point in points]
    hints = [f"{p.at:%H:%M} UTC: waited {duration(p.mean_wait)}, ran {duration(p.mean_run)}" for p in points]
    return _time_chart("Mean time", [("waiting", "held", waits), ("running", "running", runs)], hints)


def percentile_chart(title: str, points: Sequence[tuple[datetime, Percentiles | None]]) -> Chart:
    lines = [
        ("99th", "p99", [times.p99 if times else None for _, times in points]),
        ("95th", "held", [times.p95 if times else None for _, times in points]),
        ("median", "running", [times.median if times else None for _, times in points]),
    ]
    hints = [
        f"{at:%H:%M} UTC: median {duration(times.median)}, 95th {duration(times.p95)}, 99th {duration(times.p99)}"
        if times
        else f"{at:%H:%M} UTC: nothing ran"
        for at, times in points
    ]
    return _time_chart(title, lines, hints)


def failure_share_chart(points: Sequence[TaskStats]) -> Chart:
    shares = [point.failure_share if point.attempts else None for point in points]
    top = 2 * _round_up(max(0.02, *(share or 0 for share in shares)) / 2)
    series = [("failed", "line dead", _line(shares, top))]
    hints = [f"{p.at:%H:%M} UTC: {number(failures(p))} of {number(p.attempts)} failed" for p in points]
    is_empty = all(share is None for share in shares)
    return Chart("Share of attempts that failed", series, [percentage(top), percentage(top / 2), "0"], hints, is_empty)


def trend(values: Sequence[float | None]) -> str:
    """Returns the SVG path of a small line chart, from zero to the greatest value."""
    return _line(values, 1.1 * max(value or 0 for value in values) or 1)


def sparkline(points: Sequence[Point]) -> tuple[str, str]:
    """Returns two SVG paths: the bars of successful attempts, and those of failed ones."""
    size = max(1, len(points) // 20)
    groups = [points[start : start + size] for start in range(0, len(points), size)]
    sums = [(sum(point.done for point in group), sum(map(failures, group))) for group in groups]
    top = max(map(sum, sums), default=0) or 1
    return _bars([(0, done) for done, _ in sums], top), _bars(sums, top)


def _time_chart(title: str, lines: list[tuple[str, str, list[float | None]]], hints: list[str]) -> Chart:
    """Returns a chart of durations. Each of `lines` is a label, the CSS class of a colour, and the values."""
    known = [value for _, _, values in lines for value in values if value is not None]
    half = max([0.002, *known]) / 2
    half = next((step for step in _TIME_STEPS if half > 50 and step >= half), _round_up(half))
    series = [(label, f"line {colour}", _line(values, 2 * half)) for label, colour, values in lines]
    return Chart(title, series, [duration(2 * half), duration(half), "0"], hints, not known)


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
