"""`app.history`: how outcomes are counted, stored and expired."""

from datetime import UTC, datetime, timedelta

import pytest

import duly
from duly.client.jobs.control import find_job
from duly.client.jobs.queries import records
from duly.features.history import charts
from duly.features.remote.types import Done, Failed, RemoteError, RemoteWorker
from duly.model.stats import Durations, Histogram
from duly.model.writes import Put
from duly.runtime.procedures import write
from duly.worker.completion import stats
from support.leftovers import callers_transaction
from support.waiting import wait_until

NOON = datetime(2030, 5, 6, 12, tzinfo=UTC)
on_sqlite = pytest.mark.stores("sqlite")


@pytest.fixture
def jobs(app, url):
    with app.testing(url, now=NOON) as jobs:
        yield jobs


def totals(app, span="hour", queue=None):
    points = app.history.series(span, queue)
    return tuple(sum(getattr(point, name) for point in points) for name in ("done", "failed", "dead"))


def stored(app):
    return app.core.client.run(records("history:"))


def test_each_outcome_is_counted_in_its_queue_and_its_minute(app, jobs):
    @app.task(retry=duly.Retry(1, delay=lambda attempt, error: 60))
    def divide(by: int) -> float:
        return 1 / by

    divide.enqueue(1)
    divide.enqueue(0)
    divide.using(queue="mail", delay=120).enqueue(2)
    jobs.advance(120)

    hour = app.history.series("hour")
    assert [(point.at, point.seconds) for point in hour] == [(NOON + timedelta(minutes=n), 60) for n in range(-57, 3)]
    assert [(point.done, point.failed, point.dead) for point in hour[-4:]] == [
        (0, 0, 0),
        (1, 1, 0),
        (0, 0, 1),
        (1, 0, 0),
    ]
    assert hour[0].mean_wait is hour[0].mean_run is None
    assert (totals(app, "day", "default"), totals(app, "day", "mail")) == ((1, 1, 1), (1, 0, 0))
    assert app.history.by_queue("day") == {name: app.history.series("day", name) for name in ("default", "mail")}
    assert totals(app, queue="unheard of") == (0, 0, 0)


@on_sqlite
@pytest.mark.parametrize("limit", [None, duly.Limit(concurrency=1), duly.Limit(ordered=True)])
def test_waiting_counts_from_being_due_and_running_from_the_start(app, jobs, limit):
    @app.task(limit=limit)
    def take(seconds: int) -> None:
        jobs.instant += seconds * 1_000_000

    take.using(delay=10).enqueue(4)
    take.using(delay=10).enqueue(8)
    jobs.advance(10)
    last = app.history.series()[-1]
    assert (last.mean_wait, last.mean_run) == pytest.approx(((0 + 4) / 2, (4 + 8) / 2), abs=0.001)


def test_a_histogram_includes_its_bounds_and_takes_a_skewed_clock_for_zero():
    times = Histogram()
    times.add(Durations.of([5001, -70, 5000, 4_000_000_000]))
    assert (times.total, times.buckets[:3], times.buckets[-1]) == (4_000_010_001, [2, 1, 0], 1)


def test_points_leave_their_spans_and_then_the_store(app, jobs):
    app.task(lambda: None, name="nothing").enqueue()
    jobs.advance(3599)
    assert totals(app) == totals(app, "day") == (1, 0, 0)
    jobs.advance(1)
    assert (totals(app), totals(app, "day")) == ((0, 0, 0), (1, 0, 0))
    jobs.advance(timedelta(days=1))
    assert app.history.by_queue("day") == {}
    assert [record.key for record in stored(app)] == ["history:totals"]
    jobs.advance(timedelta(days=40))
    assert stored(app) == []


@on_sqlite
def test_queues_past_the_cap_count_only_in_the_whole(app, jobs, monkeypatch):
    monkeypatch.setattr(charts, "MOST_QUEUES", 3)
    nothing = app.task(lambda: None, name="nothing")
    app.enqueue_many(nothing.using(queue=f"q{number}").bind() for number in range(8))
    jobs.drain()
    assert (len(app.history.by_queue()), totals(app)) == (3, (8, 0, 0))


@on_sqlite
def test_jobs_that_keepers_end_are_counted(app, jobs):
    step = app.task(lambda: None, name="step", queue="steps")

    @app.workflow(queue="flows")
    async def flow(flow: duly.Flow, fails: bool) -> None:
        await flow.run(step.bind())
        assert not fails

    flow.enqueue(False)
    flow.enqueue(True)
    jobs.drain()
    assert (totals(app, queue="flows"), totals(app, queue="steps")) == ((1, 0, 1), (2, 0, 0))
    assert app.history.series(queue="flows")[-1].mean_run is None


@on_sqlite
def test_jobs_that_remote_workers_end_are_counted_once(app, jobs):
    app.send("resize")
    app.send("resize")
    jobs.instant += 1_000_000
    first, second = app.remote.claim(RemoteWorker("node", ["default"], {"resize": 1}), limit=2)
    jobs.instant += 3_000_000
    for _ in range(2):  # as after a lost reply
        app.remote.report([Done(first.id, first.token), Failed(second.id, second.token, RemoteError(), abort=True)])
    last = app.history.series()[-1]
    assert (last.done, last.dead, last.mean_wait, last.mean_run) == (1, 1, pytest.approx(1, abs=0.001), 3)
    history = app.history.task("resize")
    assert (history.slowest, history.failed_jobs) == ({first.id: 3, second.id: 3}, [second.id])


@pytest.mark.stores("sqlite", "postgres")
def test_a_job_that_completes_in_its_own_transaction_counts_once(app, jobs, url):
    @app.task
    def pay() -> None:
        with callers_transaction(url) as connection:
            duly.current().complete(connection)

    pay.enqueue()
    jobs.drain()
    assert totals(app) == (1, 0, 0)


@on_sqlite
def test_a_damaged_record_reads_as_empty_and_is_mended(app, jobs):
    nothing = app.task(lambda: None, name="nothing")
    nothing.enqueue()
    jobs.drain()
    for record in stored(app):
        app.core.client.run(write(Put(record.key, b'{"\xff": [')))
    assert totals(app) == (0, 0, 0)
    nothing.enqueue()
    jobs.drain()
    assert totals(app) == (1, 0, 0)


@on_sqlite
def test_a_wrong_span_is_refused(app):
    with pytest.raises(duly.InvalidOption, match="span must be one of 'hour', 'day'"):
        app.history.series("week")


def test_concurrent_writers_lose_nothing(app, jobs):
    def begun(jobs_done):
        book = stats.StatsBuffer(app.core)
        for _ in range(jobs_done):
            book.count("default", "task", "done")
        writing = book.write()
        return writing, writing.send(call(next(writing)))  # it has read, and has yet to write

    def rest(writing, request):
        with pytest.raises(StopIteration):
            while True:
                request = writing.send(call(request))

    call = app.core.client.batcher.call
    for total in (111, 222):  # at first there are no records, and then there are
        for writer in [begun(1), begun(10), begun(100)]:
            rest(*writer)
        assert totals(app) == totals(app, "day") == (total, 0, 0)


def test_workers_add_up_and_write_as_they_stop(project):
    shop = project.module("""
        @app.task(retry=0)
        def pack(n):
            note(os.getpid())
            hold()
            assert n % 100
    """)
    shop.app.enqueue_many(map(shop.pack.bind, range(600)))
    workers = [project.work(concurrency=1) for _ in range(3)]
    assert len(set(project.wait_for_lines(3))) == 3
    project.release()
    project.wait_for_lines(600)
    assert [worker.stop() for worker in workers] == [0, 0, 0]
    assert totals(shop.app) == totals(shop.app, "day") == (594, 0, 6)
    assert [(each.task, each.done, each.dead) for each in shop.app.history.tasks()] == [("shop.pack", 594, 6)]


@on_sqlite
def test_a_worker_writes_while_it_lives_and_not_while_it_is_idle(project):
    shop = project.module("pack = app.task(lambda: None, name='pack')", lease=0.4)
    worker = project.script("""
        from duly.worker.completion import stats
        from shop import app
        stats._GAP = 0.05
        app.work()
    """)
    shop.pack.enqueue()
    wait_until(lambda: totals(shop.app) == (1, 0, 0) and shop.app.history.tasks())
    before, renewals = stored(shop.app), set()

    def has_renewed_often():
        renewals.update(record.stamp for record in shop.app.core.client.run(records("worker:")))
        return len(renewals) > 4

    wait_until(has_renewed_often)
    assert worker.stop() == 0
    assert stored(shop.app) == before


@on_sqlite
def test_a_process_that_is_no_worker_writes_by_itself(app, monkeypatch):
    monkeypatch.setattr(stats, "_GAP", 0.01)
    row = app.core.client.run(find_job(app.send("elsewhere").id))
    shared = stats.SharedStatsBuffer(app.core)
    for done in (1, 2):
        shared.note([row], "done", row.due + 1_000_000, row.due + 3_000_000)
        wait_until(lambda done=done: totals(app) == (done, 0, 0))
    assert {point.mean_run for point in app.history.series() if point.done} == {2}
