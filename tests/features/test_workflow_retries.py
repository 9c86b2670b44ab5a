"""However a run and its steps are retried, no finished step runs twice, and no undone step is skipped."""

import pytest

import duly
from duly.client.jobs.control import find_job
from duly.model.notes import decode_notes
from support.flows import DAY, Shop, assert_nothing_is_left
from support.leftovers import leftovers
from support.waiting import wait_until

WAYS = ["run", "step", "run step", "step run", "run drain step", "step drain run", "all", "group", "step all"]


@pytest.fixture
def shop(app, jobs):
    return Shop(app)


def retry(app, jobs, way, run):
    (step,) = [job for job in app.jobs(state="dead") if job.task in ("do", "batch")]
    (group,) = [group for group in app.inspect.dead_groups() if group.task == step.task]
    acts = {
        "run": lambda: app.retry(run.id),
        "step": lambda: app.retry(step.id),
        "all": app.inspect.retry_all,
        "group": lambda: app.inspect.retry_all(error=group.key),
        "drain": lambda: jobs.advance(10),
    }
    for act in [*way.split(), "drain"]:
        acts[act]()


@pytest.mark.parametrize("kind", ["plain", "keyed", "child", "batch"])
@pytest.mark.slow
def test_a_failed_step_runs_once_and_after_the_steps_that_were_undone(app, jobs, shop, kind):
    @app.batch(name="batch", size=5, window=1, retry=0)
    def batch(names: list[str]) -> None:
        shop.do(*names)

    @app.workflow
    async def child(flow: duly.Flow, name: str) -> None:
        await flow.run(shop.do.bind("first of child"))
        await flow.run(shop.do.bind(name))

    last = {"plain": shop.do, "keyed": shop.do.using(key="k", until=15), "child": child, "batch": batch}[kind]

    @app.workflow
    async def order(flow: duly.Flow) -> None:
        await flow.run(shop.do.bind("mail"))
        await shop.saga(flow, "reserve")
        await flow.run(last.bind("charge"))

    for way in WAYS:
        jobs.advance(15)
        shop.broken.add("charge")
        run = order.enqueue()
        jobs.advance(10)
        assert (app.get(run.id).state, shop.log[-2:]) == ("dead", ["charge", "-reserve"])
        shop.broken.clear()
        shop.log.clear()
        retry(app, jobs, way, run)
        assert (app.get(run.id).state, shop.log, app.counts()["dead"]) == ("done", ["reserve", "charge"], 0), way
    assert_nothing_is_left(app, jobs)


@pytest.mark.parametrize("way", ["run drain step", "step", "all"])
def test_a_failed_step_that_gets_other_arguments_never_runs_with_the_old_ones(app, jobs, shop, way):
    @app.task
    def reserve() -> str:
        return f"charge {shop.log.count('-reserve') + 1}"

    @app.workflow
    async def order(flow: duly.Flow) -> None:
        await flow.run(shop.do.bind(await flow.run(reserve.bind(), undo=shop.undo.bind("reserve"))))

    shop.broken.add("charge 1")
    run = order.enqueue()
    jobs.drain()
    shop.broken.clear()
    retry(app, jobs, way, run)
    assert (app.get(run.id).state, shop.log) == ("done", ["charge 1", "-reserve", "charge 2"])
    assert (app.counts()["dead"], app.counts()["cancelled"]) == (0, 1)


def test_keys_with_a_duration_skip_neither_a_step_that_was_undone_nor_its_next_undo(app, jobs, shop):
    @app.workflow
    async def order(flow: duly.Flow) -> None:
        once = {"key": "17", "until": DAY}
        await flow.run(shop.do.using(**once).bind("charge"), undo=shop.undo.using(**once).bind("charge"))
        await flow.run(shop.do.bind("ship"))

    shop.broken.add("ship")
    run = order.enqueue()
    jobs.drain()
    app.retry(run.id)
    jobs.drain()
    assert shop.log == ["charge", "ship", "-charge"] * 2
    assert shop.do.using(key="17", until=DAY).enqueue("charge").created
    assert_nothing_is_left(app, jobs)


def test_a_step_that_is_retried_before_its_run_comes_to_it_saves_the_run(app, jobs, shop):
    @app.workflow
    async def pair(flow: duly.Flow) -> list[str]:
        return await flow.all([shop.saga(flow, "slow", delay=10), shop.do.bind("quick")])

    shop.broken.add("quick")
    run = pair.enqueue()
    jobs.drain()
    shop.broken.clear()
    assert app.inspect.retry_all() == 1
    jobs.advance(10)
    assert (run.result(0), shop.log) == (["SLOW", "QUICK"], ["quick", "quick", "slow"])


@pytest.fixture
def order(app, shop):
    @app.workflow
    async def order(flow: duly.Flow) -> None:
        await flow.run(shop.do.bind("a"), undo=shop.undo.using(delay=5).bind("a"))
        await flow.run(shop.do.bind("b"))

    shop.broken.add("b")
    return order


def test_a_step_that_is_retried_during_the_undoing_waits_for_it(app, jobs, shop, order):
    run = order.enqueue()
    jobs.drain()
    shop.broken.clear()
    step = app.steps(run.id)[1].job
    assert app.retry(step)
    jobs.drain()
    assert run.id in app.inspect.job(step).waiting.text
    jobs.advance(5)
    assert (run.result(0), shop.log) == (None, ["a", "b", "-a", "a", "b"])


def test_a_retried_step_is_dead_again_if_its_run_fails_before_it(app, jobs, shop, order):
    run = order.enqueue()
    jobs.advance(5)
    shop.broken = {"a"}
    app.retry(step := app.steps(run.id)[1].job)
    jobs.advance(5)
    assert (shop.log[3:], app.get(run.id).state, app.get(step).reason) == (["a"], "dead", "FAILED")
    shop.broken.clear()
    app.inspect.retry_all()
    jobs.drain()
    assert (run.result(0), shop.log[4:]) == (None, ["a", "b"])


@pytest.mark.parametrize("first", ["cancel", "retry"])
def test_retrying_a_dead_step_does_not_bring_back_a_cancelled_run(app, jobs, shop, order, caplog, first):
    run = order.enqueue()
    jobs.drain()
    shop.broken.clear()
    for act in (run.cancel, app.inspect.retry_all)[:: 1 if first == "cancel" else -1]:
        assert act()
        jobs.drain()
    jobs.advance(5)
    assert (shop.log, app.counts()["cancelled"]) == (["a", "b", "-a"], 2)
    assert "is not retried" in caplog.text
    assert_nothing_is_left(app, jobs)


def test_the_step_of_a_run_that_has_been_removed_is_retried_like_any_job(app, jobs, shop, order):
    run = order.enqueue()
    jobs.advance(5)
    app.remove(run.id)
    jobs.drain()
    shop.broken.clear()
    app.inspect.retry_all()
    jobs.drain()
    assert (shop.log[3:], leftovers(app)) == (["b"], [])


def test_a_run_keeps_the_result_of_a_callers_job_that_was_retried_and_pruned(app, jobs, shop):
    keyed = shop.do.using(key="k", delay=1)

    @app.workflow
    async def follower(flow: duly.Flow) -> str:
        return await flow.run(keyed.bind("a"))

    shop.broken.add("a")
    theirs, run = keyed.enqueue("a"), follower.enqueue()
    jobs.advance(1)
    shop.broken.clear()
    app.retry(theirs.id)
    jobs.advance(2 * DAY)
    assert (app.get(theirs.id), app.get(run.id).state) == (None, "dead")
    app.retry(run.id)
    jobs.advance(1)
    assert (run.result(0), shop.log) == ("A", ["a", "a"])


@pytest.mark.parametrize("then", ["retry", "remove"])
def test_a_cancelled_child_is_kept_for_a_retry_of_its_parent(app, jobs, shop, then):
    @app.workflow
    async def child(flow: duly.Flow) -> None:
        await flow.run(shop.do.bind("mail"))
        await flow.sleep(100)

    @app.workflow
    async def parent(flow: duly.Flow) -> None:
        await flow.all([shop.do.using(delay=1).bind("a"), child.bind()])

    shop.broken.add("a")
    run = parent.enqueue()
    jobs.advance(3 * DAY)
    shop.broken.clear()
    getattr(app, then)(run.id)
    jobs.advance(3 * DAY)
    assert shop.log == ["mail", "a"] + ["a"] * (then == "retry")
    assert (list(app.jobs(task=child.name)), leftovers(app)) == ([], [])


def test_an_undo_that_is_a_workflow_goes_on_from_where_it_failed(app, jobs, shop):
    @app.workflow
    async def refund(flow: duly.Flow) -> None:
        await flow.run(shop.do.bind("pay back"))
        await flow.run(shop.do.bind("tell"))

    @app.workflow
    async def order(flow: duly.Flow) -> None:
        await flow.run(shop.do.bind("a"), undo=refund.bind())
        await flow.run(shop.do.bind("b"))

    shop.broken |= {"b", "tell"}
    run = order.enqueue()
    jobs.drain()
    shop.broken.clear()
    app.retry(run.id)
    jobs.drain()
    assert (run.result(0), shop.log) == (None, ["a", "b", "pay back", "tell", "tell", "a", "b"])


def test_a_member_whose_batch_went_out_after_a_cancel_is_not_sent_again(app, jobs):
    sent = []

    @app.batch(size=5, window=1)
    def send(names: list[str]) -> int:
        sent.append(names)
        if len(sent) == 1:
            raise duly.Snooze(10)
        return len(names)

    @app.workflow
    async def notify(flow: duly.Flow) -> int:
        return await flow.run(send.bind("ada"))

    run = notify.enqueue()
    jobs.advance(1)
    run.cancel()
    jobs.drain()
    app.retry(run.id)
    jobs.advance(20)
    assert (run.result(0), sent) == (1, [["ada"], ["ada"]])


@pytest.mark.parametrize("gives_up", [False, True])
def test_a_step_that_finished_in_spite_of_a_cancel_is_not_run_again(project, gives_up):
    shop = project.module(
        """
        first = {}

        @app.task
        def charge(gives_up: bool) -> str:
            note("started")
            while gives_up and duly.current().id == first.setdefault("job", duly.current().id):
                if duly.current().cancelled:
                    return "gave up"
                time.sleep(0.01)
            hold()
            return "charged"

        @app.workflow
        async def order(flow: duly.Flow, gives_up: bool) -> str:
            return await flow.run(charge.bind(gives_up))
        """
    )
    run = shop.order.enqueue(gives_up)
    project.work()
    project.wait_for_lines(1)
    run.cancel()
    step = shop.app.steps(run.id)[0].job

    def is_cancelled():
        job = shop.app.core.client.run(find_job(step))
        return job.state == "cancelled" or decode_notes(job.notes).cancel

    wait_until(is_cancelled, what="the step's cancel")
    shop.app.retry(run.id)
    project.release()
    assert (run.result(20), len(project.lines())) == ("charged", 1 + gives_up)
