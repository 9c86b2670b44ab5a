"""An `undo=` that is a function of its step's result."""

import pytest

import duly
from support.flows import DAY, Shop, assert_nothing_is_left
from support.jobs import wait_for_state


@pytest.fixture
def shop(app, jobs):
    return Shop(app)


def test_an_undo_names_the_result_of_its_step_or_is_none(app, jobs, shop):
    @app.workflow
    async def saga(flow: duly.Flow) -> None:
        for name in ("a" * 2000, "free", "b", "bad"):
            await flow.run(shop.do.bind(name), undo=lambda result: None if result == "FREE" else shop.undo.bind(result))

    shop.broken.add("bad")
    handle = saga.enqueue()
    jobs.drain()
    assert shop.log[4:] == ["-B", "-" + "A" * 2000]
    assert [step.undone for step in app.steps(handle.id)] == ["done", None, "done", None]
    assert_nothing_is_left(app, jobs)


@pytest.mark.parametrize("how", ["cancel", "remove", "lose"])
def test_a_step_whose_result_the_code_never_saw_is_undone(app, jobs, shop, how):
    @app.workflow
    async def saga(flow: duly.Flow, prefix: str) -> None:
        async def branch():
            for name in ("a", "b" * 2000):
                flow.start(shop.do.bind(name), undo=lambda result: shop.undo.bind(prefix + result[0]))
            await flow.sleep(DAY)

        await flow.race([branch(), flow.sleep(5)])

    handle = saga.enqueue("order ")
    jobs.drain()
    if how != "lose":
        getattr(app, how)(handle.id)
    jobs.advance(5)
    assert shop.log[2:] == ["-order B", "-order A"]
    assert_nothing_is_left(app, jobs)


@pytest.mark.parametrize("is_awaited", [True, False])
def test_a_function_that_raises_holds_up_the_run_until_it_is_mended(app, jobs, shop, is_awaited):
    names = {}

    @app.workflow
    async def saga(flow: duly.Flow) -> None:
        step = flow.start(shop.do.bind("a"), undo=lambda result: shop.undo.bind(names[result]))
        await (step if is_awaited else flow.sleep(1))
        raise ValueError

    handle = saga.enqueue()
    jobs.advance(1)
    job = app.get(handle.id)
    assert (job.state, job.error.type) == (("held", "WorkflowMismatch") if is_awaited else ("dead", "UndoFailed"))
    assert "the undo function of step 1 (run do) raises KeyError" in job.error.message
    names["A"] = "mended"
    app.retry(handle.id)
    jobs.advance(60)
    assert shop.log[:2] == ["a", "-mended"]
    assert_nothing_is_left(app, jobs)


def test_a_running_step_is_left_to_finish_at_a_cancel_so_that_its_undo_has_a_result(project):
    shop = project.module("""
        @app.task
        async def charge() -> str:
            note("charging")
            await ahold()
            return "ch_1"

        @app.task
        def refund(charge: str) -> None:
            note("refund", charge)

        @app.task
        def later() -> None: ...

        @app.workflow
        async def buy(flow: duly.Flow) -> None:
            await flow.all([flow.run(charge.bind(), undo=refund.bind), later.using(delay=600).bind()])
    """)
    handle = shop.buy.enqueue()
    project.work()
    project.wait_for_lines(1)
    shop.app.cancel(handle.id)
    wait_for_state(shop.app, shop.later.handle(shop.app.steps(handle.id)[1].job), "cancelled")
    project.release()
    assert project.wait_for_lines(2)[1] == "refund ch_1"
