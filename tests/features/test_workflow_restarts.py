"""`flow.restart` and `flow.progress`."""

from contextlib import suppress

import pytest

import duly
from support.flows import DAY, Shop, assert_nothing_is_left
from support.rows import record_keys


@pytest.fixture
def shop(app, jobs):
    return Shop(app)


def test_a_unique_loop_goes_on_with_its_id_its_key_and_its_signals_and_its_history_does_not_grow(app, jobs, shop):
    item = app.signal("item", int)

    @app.workflow
    async def total(flow: duly.Flow, so_far: int = 0) -> int:
        number = await flow.wait(item, key="k")
        flow.wait(item, key="k")  # never awaited, so it must leave the next signal
        await flow.run(shop.do.bind(str(number)))
        return await flow.restart(so_far + number) if number else so_far

    handle, sizes = total.using(key="only").enqueue(), []
    for numbers in ([1], [2, 3, 4], [5]):
        for number in numbers:
            item.send("k", number)
        jobs.drain()
        sizes.append(len(record_keys(app)))
        assert total.using(key="only").enqueue().id == handle.id
    assert sizes[0] == sizes[1] == sizes[2]
    assert (shop.states(handle), app.inspect.job(handle.id).arguments) == (["waiting"], {"so_far": 15})
    item.send("k", 0)
    jobs.drain()
    assert (handle.result(0), shop.log) == (15, list("123450"))
    assert_nothing_is_left(app, jobs)


def test_a_restart_waits_for_started_steps_and_only_later_steps_are_undone_or_retried(app, jobs, shop):
    @app.workflow
    async def loop(flow: duly.Flow, round: int) -> int:
        shop.saga(flow, f"started {round}", delay=round)
        await flow.run(shop.do.using(delay=2).bind(f"awaited {round}"))
        return await flow.restart(round=round - 2) if round > 1 else round

    @app.workflow
    async def parent(flow: duly.Flow) -> int:
        return await flow.run(loop.bind(3))

    shop.broken.add("awaited 1")
    handle = parent.enqueue()
    jobs.advance(5)
    assert shop.log == ["awaited 3", "started 3", "started 1", "awaited 1", "-started 1"]
    shop.log, shop.broken = [], set()
    app.retry(handle.id)
    jobs.advance(5)
    assert (handle.result(0), shop.log) == (1, ["awaited 1", "started 1"])
    assert_nothing_is_left(app, jobs)


def test_a_branch_that_restarts_cancels_the_others(app, jobs, shop):
    @app.workflow
    async def loop(flow: duly.Flow, again: bool) -> str:
        async def restart():
            await flow.sleep(1)
            return await flow.restart(False)

        async def other():
            await shop.saga(flow, "a")
            await flow.sleep(DAY)

        if again:
            await flow.all([restart(), other()], errors="return")
        return "restarted"

    handle = loop.enqueue(True)
    jobs.advance(1)
    assert (handle.result(0), shop.log, app.steps(handle.id)) == ("restarted", ["a", "-a"], [])
    assert_nothing_is_left(app, jobs)


@pytest.mark.parametrize("how", ["cancel", "remove", "cancel and retry"])
def test_a_run_can_be_stopped_while_its_history_is_being_deleted(app, jobs, shop, how):
    @app.workflow
    async def loop(flow: duly.Flow, name: str) -> None:
        await flow.all([shop.do.bind(name), shop.do.bind(name)])
        if name == "a":
            await flow.restart("b")

    @app.on("workflow.restarted")
    def stop(event):
        for action in how.split(" and "):
            getattr(app, action)(handle.id)

    handle = loop.enqueue("a")
    jobs.drain()
    if how == "cancel":
        assert (app.get(handle.id).state, shop.log) == ("cancelled", ["a", "a"])
        app.retry(handle.id)
        jobs.drain()
    assert shop.log == list("aa" if how == "remove" else "aabb")
    assert_nothing_is_left(app, jobs)


def test_a_failed_step_from_before_a_restart_is_retried_as_a_plain_job(app, jobs, shop):
    @app.workflow
    async def loop(flow: duly.Flow, again: bool) -> None:
        if not again:
            return await flow.sleep(DAY)
        with suppress(duly.JobFailed):
            await flow.run(shop.do.bind("a"))
        return await flow.restart(False)

    shop.broken.add("a")
    loop.enqueue(True)
    jobs.drain()
    shop.broken.clear()
    app.inspect.retry_all()
    jobs.drain()
    assert (shop.log, app.counts(task="do")["done"]) == (["a", "a"], 1)


def test_a_restart_with_wrong_arguments_fails_the_run(app, jobs):
    @app.workflow(name="loop")
    async def loop(flow: duly.Flow, number: int) -> None:
        await flow.restart("one")

    handle = loop.enqueue(1)
    jobs.drain()
    assert "cannot restart loop: " in app.get(handle.id).error.message


def test_progress_shows_in_the_job_and_a_replay_does_not_report_it_again(app, jobs, shop):
    reports = []
    app.on("job.progress")(lambda event: reports.append(event.data["progress"].message))

    @app.workflow
    async def steady(flow: duly.Flow) -> None:
        done = []

        async def one(name, delay):
            done.append(await flow.run(shop.do.using(delay=delay).bind(name)))
            flow.progress(len(done) / 4, name)

        await flow.all([one("a", 2), one("b", 1)])
        await one("c", 0)
        await one("d", 5)

    handle = steady.enqueue()
    for seconds, expected in [(1, (0.25, "b")), (1, (0.75, "c")), (5, (1, "d"))]:
        jobs.advance(seconds)
        progress = app.get(handle.id).progress
        assert (progress.fraction, progress.message) == expected
    assert (app.get(handle.id).state, reports) == ("done", list("bacd"))
