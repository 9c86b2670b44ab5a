"""C code that holds the GIL stops a whole process. Only the job that does so pays for it."""

import os

import pytest

from support.jobs import reasons, wait_for_state
from support.waiting import wait_until

only_redis = pytest.mark.stores("redis")

SHOP = """
    import ctypes, re

    def stall(how):
        note("stalled", to="stalls")
        if how == "computing":
            re.match(r"(a+)+$", "a" * 80 + "b")
        ctypes.PyDLL(None).sleep(3600)

    @app.task(timeout=1, retry=0)
    def runaway(how):
        stall(how)

    @app.task(timeout=1, retry=0)
    async def runaway_on_the_loop(how):
        stall(how)

    @app.task(retry=0)
    def pause():
        "It holds the GIL until the test writes to a pipe."
        ctypes.PyDLL(None).read(os.open("pipe", os.O_RDWR), ctypes.create_string_buffer(1), 1)

    @app.task(retry=0)
    def untimed():
        stall("computing")

    @app.task(retry=0)
    def neighbour():
        note("began")
        while not lines("stalls"):
            time.sleep(0.01)
        time.sleep(0.1)

    @app.task(retry=0)
    async def neighbour_on_the_loop():
        note("began")
        while not lines("stalls"):
            await asyncio.sleep(0.01)
"""


@pytest.fixture
def shop(project):
    return project.module(SHOP, lease=0.8)


def health(project):
    probe = project.duly("health", "--worker", "--url", project.url, "--namespace", project.namespace)
    return probe.wait(), probe.log


@pytest.mark.slow
def test_a_job_that_computes_with_the_gil_times_out_once_and_other_jobs_lose_nothing(project, shop):
    check_only_it_times_out(project, shop, shop.runaway.bind("computing"))


@pytest.mark.slow
@only_redis
def test_a_job_that_sleeps_with_the_gil_times_out_alone(project, shop):
    check_only_it_times_out(project, shop, shop.runaway.bind("sleeping"))


@pytest.mark.slow
@only_redis
def test_a_coroutine_that_holds_the_gil_times_out_alone(project, shop):
    check_only_it_times_out(project, shop, shop.runaway_on_the_loop.bind("computing"))


def check_only_it_times_out(project, shop, call):
    project.worker().ready()
    tasks = [shop.neighbour, shop.neighbour.using(timeout=1), shop.neighbour_on_the_loop.using(timeout=1)]
    *neighbours, runaway = shop.app.enqueue_many([*(task.bind() for task in tasks), call])
    assert wait_for_state(shop.app, runaway, "dead").reason == "TIMEOUT"
    assert (reasons(shop.app, runaway), project.lines("stalls")) == (["TIMEOUT"], ["stalled"])
    for handle in neighbours:
        handle.result(20)
        assert (shop.app.get(handle.id).attempts, reasons(shop.app, handle)) == (1, [])


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_a_job_that_holds_the_gil_with_no_timeout_is_left_alone_and_fails_the_health_check(project, shop):
    worker = project.worker("--grace", 0).ready()
    assert health(project) == (0, "ok\n")
    handles = shop.app.enqueue_many([shop.neighbour.using(timeout=0.5).bind(), shop.untimed.bind()])
    wait_until(shop.app.checkup.stuck_workers)
    code, said = wait_until(lambda: (found := health(project))[0] and found)  # a short lease's mark can lapse
    assert (code, "is stuck" in said) == (1, True)
    assert worker.stop() == 0
    assert "killing it" not in worker.log
    assert [(job.state, job.history) for job in map(shop.app.get, (each.id for each in handles))] == [("ready", [])] * 2


@only_redis
def test_the_health_check_passes_again_once_the_gil_is_free(project, shop):
    os.mkfifo(project.folder / "pipe")
    handle = shop.pause.enqueue()
    project.worker()
    wait_until(shop.app.checkup.stuck_workers)
    (project.folder / "pipe").write_text("!")
    handle.result(20)
    wait_until(lambda: not shop.app.checkup.stuck_workers())


@only_redis
def test_a_worker_whose_event_loop_is_blocked_is_stuck_even_with_no_supervisor(project):
    shop = project.module("@app.task\nasync def block(): hold()", lease=0.8)
    shop.block.enqueue()
    project.work()
    assert list(wait_until(shop.app.checkup.stuck_workers).values()) == ["its event loop is blocked"]


@only_redis
def test_a_worker_whose_own_thread_is_blocked_is_stuck(project):
    shop = project.module(
        """
        def block():
            hold()
            yield from ()

        app.core.hooks.on_worker.append(lambda: block)
        app.task(name="pack")(lambda: None)
        """,
        lease=0.8,
    )
    project.worker()
    (cause,) = wait_until(shop.app.checkup.stuck_workers).values()
    assert "claims jobs" in cause
