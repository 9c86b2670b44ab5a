"""`app.history.tasks`, `task` and `recent_attempts`: each task's figures, its slowdowns, and how they are stored."""

import math
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

import duly
from duly.client.jobs.queries import records
from duly.features.history import task_records
from duly.features.history.tasks import read_tasks
from duly.model.stats import BOUNDS, MINUTE, Durations, Histogram, RunStats
from duly.model.writes import Put
from duly.runtime.procedures import write
from support.history import record_runs

NOON = datetime(2030, 5, 6, 12, tzinfo=UTC)
on_sqlite = pytest.mark.stores("sqlite")


@pytest.fixture
def jobs(app, url):
    with app.testing(url, now=NOON) as jobs:
        yield jobs


@pytest.fixture(params=["pending", "compacted"])
def either_form(request, monkeypatch):
    if request.param == "compacted":
        monkeypatch.setattr(task_records, "COMPACT_AFTER", 1)


def stored(app, kind=""):
    return app.core.client.run(records(f"history:tasks:{kind}"))


def compact(app):
    app.core.client.run(task_records.compact(app.core.client.clock()))


def test_a_task_has_its_counts_its_percentiles_and_its_slowest_jobs(app, jobs, either_form):
    @app.task(name="take", retry=0)
    def take(seconds: int) -> None:
        jobs.instant += seconds * 1_000_000
        assert seconds != 4

    jobs.advance(60)
    ids = {}
    for seconds, queue in [(2, "default"), (20, "mail"), (4, "default"), (1, "mail"), (20, "mail")]:
        ids[take.using(queue=queue).enqueue(seconds).id] = seconds
        jobs.instant += 3_000_000
        jobs.drain()

    for span, length in (("hour", 3300 + 122), ("day", 23 * 3600 + 122)):
        [stats], history = app.history.tasks(span), app.history.task("take", span)
        assert (stats.task, stats.done, stats.failed, stats.dead, stats.failure_share) == ("take", 4, 0, 1, 0.2)
        assert (stats.seconds, stats.throughput) == pytest.approx((length, 4 * 60 / length))
        assert (stats.run.median, stats.run.p95, stats.run.p99) == (pytest.approx(4, rel=0.1), 20, 20)
        assert (stats.wait.median, stats.wait.p99) == pytest.approx((3, 3), abs=0.001)
        assert history.total == stats
        assert [point.attempts for point in history.points] == [0] * (11 if span == "hour" else 23) + [5]
        assert (history.points[-1].at, history.points[-1].run, history.points[0].run) == (NOON, stats.run, None)
        assert list(history.slowest.values())[:3] == [20, 20, 4] and history.slowest.items() <= ids.items()
        assert [ids[id] for id in history.failed_jobs] == [4]


@on_sqlite
def test_jobs_that_ran_equally_long_are_each_named(app, jobs):
    handles = app.enqueue_many([app.task(lambda: None, name="nothing").bind()] * 3)
    jobs.drain()
    assert set(app.history.task("nothing").slowest) == {handle.id for handle in handles}


@on_sqlite
def test_recent_attempts_show_a_task_that_always_fails_with_retries_left(app, jobs, either_form):
    failing = app.task(lambda: 1 / 0, name="failing", retry=duly.Retry(9, delay=lambda attempt, error: 60))
    handle = failing.enqueue()
    app.task(lambda: None, name="fine").enqueue()
    app.send("cancelled", delay=5).cancel()
    jobs.advance(120)
    handle.cancel()
    assert app.history.recent_attempts() == {
        "failing": duly.AttemptCounts(done=0, failed=3, dead=0),
        "fine": duly.AttemptCounts(done=1, failed=0, dead=0),
    }
    assert app.history.task("failing").failed_jobs == [handle.id]
    jobs.advance(779)
    assert app.history.recent_attempts()["failing"].failure_share == 1
    jobs.advance(1)
    assert app.history.recent_attempts() == {}


def test_a_task_leaves_each_span_and_then_the_store(app, jobs, either_form):
    record_runs(app, {"task": [1]})
    for seconds, expected in [(3599, [1, 1]), (1, [0, 1]), (23 * 3600 - 1, [0, 1]), (1, [0, 0])]:
        jobs.advance(seconds)
        assert [len(app.history.tasks(span)) for span in ("hour", "day")] == expected
    assert stored(app) == []


@on_sqlite
def test_compacting_keeps_the_figures_and_the_pending_records_few(app, jobs, monkeypatch):
    for minutes_ago in (2000, 200, 50, 7, 6, 0):
        record_runs(app, {"a": [0.1, minutes_ago], "b": [3]}, minutes_ago)
    before = app.history.tasks("hour"), app.history.tasks("day")
    compact(app)
    assert stored(app, "pending") == []
    assert (app.history.tasks("hour"), app.history.tasks("day")) == before

    monkeypatch.setattr(task_records, "COMPACT_AFTER", 100)
    for _ in range(20):
        record_runs(app, {"c": [1]})
        assert len(stored(app, "pending")) < 4
    assert app.history.task("c").total.done == 20


@pytest.mark.parametrize("requests_made", [1, 2])
def test_workers_that_compact_at_once_count_nothing_twice_and_lose_nothing(app, jobs, requests_made):
    call = app.core.client.batcher.call
    for total in (3, 6):  # at first there are no points, and then there are
        record_runs(app, {"task": [1]})
        overtaken = task_records.compact(jobs.instant)
        request = next(overtaken)
        for _ in range(requests_made):
            request = overtaken.send(call(request))
        record_runs(app, {"task": [1]})
        compact(app)
        record_runs(app, {"task": [1]})
        with suppress(StopIteration):
            while True:
                request = overtaken.send(call(request))
        assert [app.history.task("task", span).total.done for span in ("hour", "day")] == [total, total]


@on_sqlite
def test_tasks_past_the_cap_are_counted_as_left_out(app, jobs, monkeypatch):
    monkeypatch.setattr(task_records, "MOST_TASKS", 2)
    for _ in range(2):
        record_runs(app, {name: [1] for name in "abcde"})
        compact(app)
    assert [(stats.task, stats.done) for stats in app.history.tasks()] == [("a", 2), ("b", 2)]
    assert list(app.history.recent_attempts()) == ["a", "b"]
    assert app.core.client.run(read_tasks("hour", jobs.instant)).left_out == 6


@on_sqlite
def test_damaged_records_read_as_empty_and_are_mended(app, jobs):
    record_runs(app, {"task": [1]})
    compact(app)
    record_runs(app, {"task": [1]})
    for record in stored(app):
        app.core.client.run(write(Put(record.key, record.value[:-3])))
    assert app.history.tasks() == []
    record_runs(app, {"task": [1]})
    compact(app)
    assert (app.history.task("task").total.done, stored(app, "pending")) == (1, [])


@on_sqlite
def test_a_wrong_span_or_name_is_refused_and_an_unknown_task_has_no_figures(app):
    with pytest.raises(duly.InvalidOption, match="span must be one of 'hour', 'day'"):
        app.history.tasks("week")
    with pytest.raises(duly.InvalidOption, match="a task's name must be 1 to"):
        app.history.task("")
    history = app.history.task("unheard of")
    assert (history.total.attempts, history.total.run, history.slowest, history.failed_jobs) == (0, None, {}, [])


@pytest.mark.parametrize("median", [500, 40_000, 7_000_000, 90 * MINUTE])
def test_percentiles_of_summed_parts_are_close_to_the_true_ones(median):
    draw = random.Random(median).lognormvariate
    parts = [[round(median * draw(shift, 0.5)) for _ in range(500)] for shift in (0, 1, -1, 0)]
    summed, ordered = Durations.sum(map(Durations.of, parts)), sorted(sum(parts, []))  # noqa: RUF017
    assert summed == Durations.of(ordered)
    for percent in (50, 95, 99):
        assert summed.percentile(percent) * 1e6 == pytest.approx(ordered[percent * 20 - 1], rel=0.05)


def test_durations_past_the_last_bucket_have_percentiles():
    assert Durations.of([10**13] * 5).percentile(50) == 10**7


def test_the_narrow_buckets_add_up_to_exactly_those_of_a_scrape():
    histogram = Histogram()
    histogram.add(Durations.of([round(bound * 1e6) + beyond for bound in BOUNDS for beyond in (0, 1)]))
    assert histogram.buckets == [1, *[2] * (len(BOUNDS) - 1), 1]


def test_statistics_name_only_a_few_jobs():
    total = RunStats.sum([RunStats(slowest=[(n % 7, str(n))], failed_jobs=[str(n)] * 2) for n in range(1, 8)])
    assert (total.slowest, total.failed_jobs) == ([(6, "6"), (5, "5"), (4, "4")], ["5", "6", "7"])


@on_sqlite
def test_only_a_large_and_lasting_rise_is_a_slowdown(app, jobs, either_form):
    draw = random.Random(1).lognormvariate

    def runs(median, count=100, spread=0.3):
        return [draw(math.log(median), spread) for _ in range(count)]

    for ago in range(55, -1, -5):
        is_late = ago <= 20
        times = {
            "slower": runs(3 if is_late else 1),
            "slower at times": runs(1, 85) + runs(20 if is_late else 1, 15),
            "slower and rare": runs(50 if is_late else 10, 1, 0.1),
            "slower just now": runs(4, 5) if ago == 0 else runs(1),
            "a little slower": runs(1.2 if is_late else 1),
            "slower by microseconds": runs(0.0009 if is_late else 0.0003),
            "faster": runs(1 if is_late else 3),
            "recovered": runs(9 if 10 <= ago <= 30 else 1),
            "one slow job": [60] if ago == 0 else runs(1),
            "new": runs(9) if is_late else [],
        }
        record_runs(app, times | {f"erratic {n}": runs(1, 3, 2) for n in range(30)}, ago)

    found = {stats.task: stats.slowdown for stats in app.history.tasks() if stats.slowdown}
    deploy = NOON - timedelta(minutes=20)
    assert {task: (each.since, each.percentile) for task, each in found.items()} == {
        "slower": (deploy, 50),
        "slower at times": (deploy, 95),
        "slower and rare": (deploy, 50),
        "slower just now": (NOON, 50),
    }
    assert (found["slower"].before, found["slower"].after, found["slower"].factor) == pytest.approx((1, 3, 3), rel=0.1)
