"""A store's clock that is set back stretches no duration, and moves no time of day.

The clock of a SQLite store is that of the processes that use it, so there the test can set it back.
"""

import time
from datetime import UTC, datetime, timedelta
from itertools import count
from textwrap import dedent

import pytest

import duly
from duly.model.clock import SECOND, after, system_clock
from duly.model.reads import Messages
from duly.model.writes import Post
from duly.runtime.procedures import drive, read, write
from duly.worker.maintenance.clock_set_back import SetBackMonitor
from support.waiting import wait_until

CLOCK = """
import os, time
real = time.time_ns
time.time_ns = lambda: real() - 3600 * 10**9 * os.path.exists("set-back")
"""
TENANTS = """
tenants = duly.Tenants(tiers={"free": duly.Tier(rate=duly.Rate(1, per=3))}, default="free")
app = duly.App(app.core.client.url, namespace=app.core.client.namespace, tenants=tenants)
"""
SHOP = """
    go = app.signal("go")

    @app.task(limit=duly.Limit(rate=duly.Rate(1, per=3)))
    def paced(): ...

    @app.task
    def metered(): ...

    @app.batch(size=10, window=3)
    def gather(items: list[int]) -> None: ...

    @app.task(retry=duly.Retry(1, base=3, jitter=0))
    def flaky():
        assert duly.current().attempt > 1

    @app.task(retry=duly.Retry(1, base=0), breaker=duly.Breaker("bank", failures=1, reset=3, probes=1))
    def guarded():
        assert duly.current().attempt > 1

    @app.task
    def plain(): ...

    @app.workflow
    async def sleeper(flow):
        await flow.sleep(3)

    @app.workflow
    async def hopeful(flow):
        try:
            await flow.wait(go, key="never", timeout=3)
        except duly.WaitTimeout:
            pass

    @app.task
    def long():
        note("began")
        hold()
"""


def start_worker(project, *flags):
    project.write("shifted", f"{CLOCK}from shop import app")
    return project.worker(*flags, app="shifted:app").ready()


@pytest.mark.slow
@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("worker_is_up", [True, False], ids=["while a worker runs", "between two workers"])
def test_every_kind_of_wait_ends_after_the_clock_is_set_back(project, worker_is_up):
    shop = project.module(TENANTS + dedent(SHOP))
    worker = start_worker(project)
    alarm = shop.plain.using(at=datetime.now(UTC) + timedelta(seconds=4)).enqueue()
    waits = [shop.paced.enqueue(), shop.paced.enqueue(), *(shop.metered.using(tenant="ada").enqueue() for _ in "12")]
    waits += [shop.gather.enqueue(1), shop.plain.using(delay=3).enqueue(), shop.paced.using(delay=3).enqueue()]
    waits += [task.enqueue() for task in (shop.flaky, shop.guarded, shop.sleeper, shop.hopeful)]
    wait_until(lambda: shop.app.breakers.get("bank").state == "open" and shop.app.steps(waits[-1].id))
    if not worker_is_up:
        worker.stop()
    (project.folder / "set-back").touch()
    if not worker_is_up:
        worker = start_worker(project)

    def unfinished():
        return [job.task for each in waits if (job := shop.app.get(each.id)).state != "done"]

    wait_until(lambda: not unfinished(), 40)
    assert shop.app.get(alarm.id).state == "scheduled"
    assert worker.log.count("has been set back by") == 1


@pytest.mark.stores("sqlite")
def test_a_wait_times_out_though_the_clock_is_set_back_before_its_signals_keeper_hears_of_it(project):
    shop = project.module("""
        go = app.signal("go")

        @app.workflow
        async def hopeful(flow):
            open("set-back", "w").close()  # this turn has already read the clock
            try:
                await flow.wait(go, key="never", timeout=0.5)
            except duly.WaitTimeout:
                return "timed out"
    """)
    start_worker(project)
    assert shop.hopeful.enqueue().result(timeout=20) == "timed out"


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_a_lost_workers_job_comes_back_after_the_clock_is_set_back(project):
    project.module(SHOP, lease=2).long.enqueue()
    doomed = start_worker(project)
    project.wait_for_lines(1)
    start_worker(project)
    doomed.kill()
    (project.folder / "set-back").touch()
    project.wait_for_lines(2, timeout=30)


def test_messages_are_moved_once_on_every_store_however_many_workers_notice(app):
    """The monitors are told that the clock read an hour later a moment ago, and the messages are from then."""
    run, hour = app.core.client.run, 3600 * SECOND
    then = system_clock() + hour
    timer, signal = Post("limit", "timer", b"1", then + 9 * SECOND), Post("signal", "signal", b"[]", then)
    run(write((timer, signal, Post("limit", "new", b"", after(9)), Post("limit", "far", b"", then + 2 * hour))))
    for monitor in (SetBackMonitor(app.core), SetBackMonitor(app.core)):
        monitor._last = then, time.monotonic()
        run(monitor.check())
    hours = sorted((each.key, round((each.due - system_clock()) / hour)) for each in run(read(Messages(10))))
    assert hours == [("far", 3), ("new", 0), ("signal", 0), ("timer", 0), ("timer", 1)]


@pytest.mark.parametrize("stalled_exchange", range(3))
def test_a_worker_that_stalls_between_exchanges_does_not_take_that_for_a_set_back(app, jobs, stalled_exchange, caplog):
    run, exchanges = app.core.client.run, count()

    def call(request):
        answer = app.core.client.batcher.call(request)
        if next(exchanges) == stalled_exchange:  # meanwhile, time passes and another worker stores its reading
            jobs.advance(60)
            run(SetBackMonitor(app.core).check())
            run(write(Post("limit", "timer", b"", after(20))))
        return answer

    drive(SetBackMonitor(app.core).check(), call)
    assert len(run(read(Messages(10)))) == 1  # a set-back would have made an earlier copy
    assert "set back" not in caplog.text


def test_a_tenants_enqueue_rate_starts_afresh_after_the_clock_is_set_back(url, namespace):
    tenants = duly.Tenants(tiers={"free": duly.Tier(enqueue_rate=duly.Rate(1, per=60))}, default="free")
    with duly.App(url, namespace=namespace, tenants=tenants) as app:
        for hour in (12, 11):
            with app.testing(url, now=datetime(2030, 1, 1, hour, tzinfo=UTC)):
                assert app.send("report", tenant="ada").created
                with pytest.raises(duly.RateLimited):
                    app.send("report", tenant="ada")
