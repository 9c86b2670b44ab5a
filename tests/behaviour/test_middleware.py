"""Middleware runs around handlers, and may skip, repeat or delay them."""

import asyncio
from contextvars import ContextVar

import pytest

import duly
from duly.model.clock import SECOND
from duly.worker.settings import Settings
from duly.worker.worker import Worker

variable = ContextVar("variable", default=None)


@pytest.fixture
def trail():
    return []


@pytest.fixture(params=["def", "async def"])
def invert(request, app, trail):
    def invert(number: int) -> float:
        trail.append("handler")
        return 1 / number

    async def async_invert(number: int) -> float:
        return invert(number)

    return app.task(invert if request.param == "def" else async_invert, retry=0)


def test_the_first_middleware_is_outermost_and_each_sees_the_result(app, jobs, invert, trail):
    @app.middleware
    def outer(job):
        trail.append("outer")
        trail.append((yield))

    @app.middleware
    def inner(job):
        trail.append((yield asyncio.sleep(0, "awaited")))
        yield 0.001
        job.arguments["number"] *= 2
        return (yield) + 1

    handle = invert.enqueue(2)
    jobs.drain()
    assert (trail, handle.result()) == (["outer", "awaited", "handler", 1.25], 1.25)


def test_middleware_can_skip_repeat_rescue_or_fail_a_job(app, jobs, invert, trail):
    @app.middleware
    def control(job):
        if job.label == "skip":
            return -1.0
        if job.label == "abort":
            raise duly.Abort
        try:
            yield
        except ZeroDivisionError:
            if job.label != "rescue":
                raise
            job.arguments["number"] = 4
            yield

    skipped, rescued, *dead = [invert.using(label=each).enqueue(0) for each in ("skip", "rescue", "abort", "pass")]
    jobs.drain()
    assert (skipped.result(), rescued.result(), len(trail)) == (-1.0, 0.25, 3)
    assert [app.get(handle.id).error.type for handle in dead] == ["Abort", "ZeroDivisionError"]


@pytest.mark.parametrize("worker", ["real", "testing"])
def test_each_job_sees_its_own_context_and_nothing_of_an_earlier_job(app, url, worker):
    left_behind, seen = ContextVar("left_behind", default=None), []

    @app.middleware
    def remember(job):
        variable.set(job.id)
        yield

    def look():
        seen.append((variable.get() == duly.current().id, left_behind.get()))
        left_behind.set("litter")

    async def async_look():
        await asyncio.sleep(0)
        look()

    calls = [app.task(look).bind(), app.task(async_look).bind()] * 5
    if worker == "real":
        app.enqueue_many(calls)
        app.work(concurrency=1, burst=True)
    else:
        with app.testing(url) as jobs:
            app.enqueue_many(calls)
            jobs.drain()
    assert seen == [(True, None)] * 10
    assert variable.get() is None
    with pytest.raises(duly.NoCurrentJob):
        duly.current()


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handler_does_not_begin_if_the_lease_lapsed_while_middleware_waited(app, jobs, is_async):
    waits, calls = [], []

    @app.middleware
    def wait_a_moment(job):
        waits.append(job.id)
        if len(waits) == 1:  # as a late renewal would
            job.owner.lapsed_at, jobs.instant = jobs.instant, jobs.instant + 1
        yield 0.001
        try:
            return (yield)
        except BaseException:  # a second try is refused too
            return (yield)

    def work():
        calls.append(len(waits))

    async def awork():
        work()

    handle = app.task(awork if is_async else work).enqueue()
    jobs.drain()
    assert (calls, app.get(handle.id).state, app.get(handle.id).attempts) == ([2], "done", 1)


def test_a_handler_does_not_begin_in_a_worker_that_is_stopping(app, jobs):
    worker, calls = Worker(app.core, Settings()), []

    @app.middleware
    def freeze_while_stopping(job):
        worker.stop()
        jobs.instant += 2 * round(app.core.lease * SECOND)
        return (yield)

    handle = app.task(name="task")(lambda: calls.append(1)).enqueue()
    worker.run()
    assert (calls, app.get(handle.id).state) == ([], "ready")
