"""Compensation: a run that fails or is cancelled undoes its steps, and a retry goes on from there."""

import pytest

import duly
from support.flows import DAY, Shop, assert_nothing_is_left
from support.leftovers import leftovers


@pytest.fixture
def shop(app, jobs):
    return Shop(app)


@pytest.fixture
def order(app, shop):
    @app.workflow(name="order")
    async def order(flow: duly.Flow, pause: float = 0) -> str:
        await flow.run(shop.do.bind("plain"))
        await shop.saga(flow, "a")
        await shop.saga(flow, "b")
        await flow.sleep(pause)
        return await shop.saga(flow, "c")

    return order


def test_a_failure_undoes_in_reverse_and_a_retry_runs_only_what_is_missing(app, jobs, shop, order):
    shop.broken.add("c")
    handle = order.enqueue()
    jobs.drain()
    assert shop.log == ["plain", "a", "b", "c", "-b", "-a"]
    with pytest.raises(duly.JobFailed, match="c is broken"):
        handle.result(0)
    assert [step.undone for step in app.steps(handle.id)] == [None, "done", "done", None, None]
    shop.broken.clear()
    assert app.retry(handle.id)
    jobs.drain()
    assert (handle.result(0), shop.log[6:]) == ("C", ["a", "b", "c"])
    assert_nothing_is_left(app, jobs)


def test_an_undo_has_its_own_options_and_retries_and_the_job_dies_only_after_it(app, jobs, shop):
    tries = []

    @app.task(retry=duly.Retry(2, delay=lambda attempt, error: 10))
    def refund() -> None:
        tries.append(jobs.now)
        assert len(tries) == 3

    @app.workflow
    async def pay(flow: duly.Flow) -> None:
        await flow.run(shop.do.bind("a"), undo=refund.using(delay=5, label="refund", key="one").bind())
        raise duly.Abort("no stock")

    start, handle = jobs.now, pay.enqueue()
    jobs.advance(24)
    assert (app.get(handle.id).state, refund.using(key="one").enqueue().created) == ("held", False)
    jobs.advance(1)
    assert [(moment - start).seconds for moment in tries] == [5, 15, 25]
    assert (app.get(handle.id).reason, len(list(app.jobs(label="refund")))) == ("ABORTED", 1)


def test_a_result_that_cannot_be_stored_undoes_nothing(app, jobs, shop):
    @app.workflow
    async def odd(flow: duly.Flow) -> int:
        return await shop.saga(flow, "a")

    handle = odd.enqueue()
    jobs.drain()
    assert (app.get(handle.id).state, shop.log) == ("done", ["a"])
    with pytest.raises(duly.InvalidValue, match="cannot store the result"):
        handle.result()


def test_awaiting_a_step_whose_result_cannot_be_stored_raises_the_cause(app, jobs):
    charged = []

    @app.task
    def charge():
        charged.append(1)
        return object()

    @app.workflow
    async def order(flow: duly.Flow) -> str:
        try:
            return await flow.run(charge.bind())
        except duly.InvalidValue as error:
            return str(error)

    handle = order.enqueue()
    jobs.advance(60)
    assert "is done, but has no result: cannot store the result" in handle.result()
    assert charged == [1]


@pytest.mark.parametrize("through", ["undo", "workflow"])
def test_a_failed_undo_stops_the_undoing_until_it_is_retried(app, jobs, shop, order, through):
    events = []
    app.on("workflow.*")(events.append)
    shop.broken |= {"c", "-b"}
    handle = order.enqueue()
    jobs.advance(DAY)
    job, step = app.get(handle.id), app.steps(handle.id)[2]
    assert (shop.log[3:], job.state, job.error.type, step.undone) == (["c", "-b"], "dead", "UndoFailed", "dead")
    assert step.undo_job in job.error.message
    data = {"id": handle.id, "task": "order", "step": 3, "undo": step.undo_job}
    assert [(event.name, event.data) for event in events] == [("workflow.undo_failed", data)]
    retried = step.undo_job if through == "undo" else handle.id
    app.retry(retried)
    jobs.drain()
    assert (shop.log[5:], app.get(handle.id).state) == (["-b"], "dead")
    shop.broken.clear()
    app.retry(retried)
    jobs.drain()
    assert shop.log[6:] == ["-b", "-a"] + (["a", "b", "c"] if through == "workflow" else [])
    assert_nothing_is_left(app, jobs)


@pytest.mark.parametrize("how", ["remove", "cancel"])
def test_a_history_that_waits_for_an_undo_goes_with_the_last_job_that_needs_it(app, jobs, shop, order, how):
    shop.broken.add("-b")
    handle = order.enqueue(5)
    jobs.drain()
    handle.cancel()
    if how == "cancel":
        app.pause("default")
    jobs.drain()
    (undo,) = app.jobs(task="undo")
    if how == "remove":
        jobs.advance(2 * DAY)
        assert app.steps(handle.id)
    assert getattr(app, how)(undo.id)
    app.resume("default")
    jobs.advance(2 * DAY)
    assert leftovers(app) == []


def test_a_retry_keeps_the_failures_that_the_code_got_past(app, jobs, shop):
    @app.workflow
    async def stubborn(flow: duly.Flow) -> None:
        try:
            await flow.run(shop.do.bind("optional"))
        except duly.JobFailed:
            await flow.run(shop.do.bind("fallback"))
        try:
            await flow.run(shop.do.bind("vital"))
        except duly.JobFailed as error:
            await flow.run(shop.do.bind("alarm"))
            raise RuntimeError("gave up") from error
        await flow.run(shop.do.bind("last"))

    shop.broken |= {"optional", "vital"}
    handle = stubborn.enqueue()
    jobs.drain()
    shop.broken.clear()
    app.retry(handle.id)
    jobs.drain()
    assert shop.log == ["optional", "fallback", "vital", "alarm", "vital", "last"]
    assert app.get(handle.id).state == "done"


def test_a_resumed_workflow_does_not_wait_for_a_new_step_before_it_awaits_an_old_one(app, jobs, shop):
    @app.workflow
    async def pair(flow: duly.Flow) -> None:
        flow.start(shop.do.using(delay=100).bind("slow"))
        await flow.run(shop.do.bind("a"))
        await flow.run(shop.do.bind("b"))

    shop.broken.add("b")
    handle = pair.enqueue()
    jobs.drain()
    app.retry(handle.id)
    jobs.drain()
    assert shop.log == ["a", "b", "b"]


@pytest.mark.parametrize("how", ["cancel", "remove"])
def test_a_cancel_ends_the_job_at_once_and_children_are_undone_before_their_parent(app, jobs, shop, order, how):
    @app.workflow
    async def parent(flow: duly.Flow) -> None:
        await shop.saga(flow, "parent")
        await flow.all([order.bind(100), shop.do.using(delay=50).bind("never")])

    handle = parent.enqueue()
    jobs.drain()
    assert getattr(app, how)(handle.id)
    assert app.get(handle.id) is None if how == "remove" else app.get(handle.id).state == "cancelled"
    jobs.advance(200)
    assert shop.log == ["parent", "plain", "a", "b", "-b", "-a", "-parent"]
    assert_nothing_is_left(app, jobs)


@pytest.mark.parametrize("how", ["cancel", "remove"])
def test_a_parent_waits_for_the_undoing_of_a_child_that_someone_else_ended(app, jobs, shop, how):
    @app.workflow
    async def child(flow: duly.Flow) -> None:
        await flow.run(shop.do.bind("child"), undo=shop.undo.using(delay=10).bind("child"))
        await flow.sleep(100)

    @app.workflow
    async def parent(flow: duly.Flow) -> None:
        await shop.saga(flow, "parent")
        await flow.run(child.bind())

    handle = parent.enqueue()
    jobs.drain()
    getattr(app, how)(app.steps(handle.id)[1].job)
    handle.cancel()
    jobs.advance(10)
    assert shop.log == ["parent", "child", "-child", "-parent"]


@pytest.mark.parametrize("failed_first", [False, True])
def test_a_retry_straight_after_a_cancel_undoes_and_then_runs_again(app, jobs, shop, failed_first):
    @app.workflow
    async def slow(flow: duly.Flow) -> str:
        await flow.run(shop.do.bind("a"), undo=shop.undo.using(delay=5).bind("a"))
        return await flow.run(shop.do.using(delay=0 if failed_first else 1).bind("b"))

    shop.broken.add("b")
    handle = slow.enqueue()
    jobs.drain()
    shop.broken.clear()
    assert handle.cancel()
    assert app.retry(handle.id)
    jobs.advance(10)
    assert (handle.result(0), shop.log[-3:]) == ("B", ["-a", "a", "b"])


def test_a_cancel_leaves_the_jobs_of_others_alone_and_does_not_undo_them(app, jobs, shop):
    @app.workflow
    async def follower(flow: duly.Flow) -> None:
        own = shop.do.using(key="own", delay=10).bind("own")
        others = shop.do.using(key="x").bind("x")
        await flow.all([own, own, others, shop.saga(flow, "y", key="y")])

    shop.do.using(key="x", delay=20).enqueue("their x")
    theirs = shop.do.using(key="y", delay=10).enqueue("their y")
    handle = follower.enqueue()
    jobs.drain()
    handle.cancel()
    jobs.drain()
    assert shop.states(handle) == ["cancelled"] * 4
    assert app.steps(handle.id)[0].job == theirs.id
    jobs.advance(20)
    assert shop.log == ["their y", "their x"]
    assert_nothing_is_left(app, jobs)


@pytest.mark.stores("sqlite")
def test_a_cancel_by_label_spares_the_undos_that_it_gives_rise_to(app, jobs, shop, order, monkeypatch):
    def work_meanwhile(count):
        jobs.drain()

    monkeypatch.setattr(
        "duly.client.search.job_search._FEW", 1
    )  # as for a label with thousands of jobs, which are found in pages
    order.using(label="sale").enqueue(100)
    jobs.drain()
    app.pause("default")
    shop.do.using(label="sale").enqueue("never")
    assert app.inspect.cancel_all(label="sale", progress=work_meanwhile) == 2
    app.resume("default")
    jobs.drain()
    assert shop.log == ["plain", "a", "b", "-b", "-a"]


@pytest.mark.stores("sqlite")
@pytest.mark.slow
def test_a_history_of_many_pages_is_cancelled_undone_resumed_and_deleted(app, jobs, shop):
    @app.workflow
    async def wide(flow: duly.Flow) -> int:
        await shop.saga(flow, "first")
        return len(await flow.all(shop.do.using(delay=5).bind(str(number)) for number in range(1100)))

    handle = wide.enqueue()
    jobs.drain()
    handle.cancel()
    jobs.advance(5)
    assert (shop.log, app.counts()["cancelled"]) == (["first", "-first"], 1101)
    app.retry(handle.id)
    jobs.advance(5)
    assert (handle.result(0), len(shop.log)) == (1100, 1103)
    jobs.advance(2 * DAY)
    assert leftovers(app) == []
