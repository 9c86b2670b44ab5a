"""Work that runs share through a key, with each other or with a plain caller."""

import pytest

import duly
from support.flows import DAY, Shop, assert_nothing_is_left


@pytest.fixture
def shop(app, jobs):
    return Shop(app)


@pytest.fixture
def build(shop):
    return shop.do.using(key="image", until=7 * DAY, delay=10)


@pytest.fixture
def deploy(app, shop, build):
    @app.workflow
    async def deploy(flow: duly.Flow, region: str, pause: int = 100) -> str:
        image = await flow.run(build.bind("image"), undo=shop.undo.using(delay=5).bind("image"))
        await flow.sleep(pause)
        await flow.run(shop.do.bind(region))
        return image

    return deploy


def start(jobs, workflow, *names):
    handles = []
    for name in names:
        handles.append(workflow.enqueue(name))
        jobs.drain()
    return handles


@pytest.mark.parametrize("after", [0, 20], ids=["waiting", "done"])
@pytest.mark.parametrize("quitter", [0, 1], ids=["maker", "follower"])
def test_work_is_neither_cancelled_nor_undone_while_another_run_needs_it(app, jobs, shop, deploy, quitter, after):
    runs = start(jobs, deploy, "region", "region")
    jobs.advance(after)
    runs.pop(quitter).cancel()
    jobs.advance(200)
    assert (runs[0].result(0), shop.log) == ("IMAGE", ["image", "region"])
    assert_nothing_is_left(app, jobs)


@pytest.mark.parametrize(("after", "log"), [(0, []), (20, ["image", "-image"])], ids=["waiting", "done"])
@pytest.mark.parametrize("together", [False, True])
def test_the_last_run_cancels_or_undoes_it_and_retries_do_it_again_once(app, jobs, shop, deploy, after, log, together):
    runs = start(jobs, deploy, "east", "west", "north")
    jobs.advance(after)
    for run in runs:
        run.cancel()
        together or jobs.drain()
    jobs.advance(200)
    assert shop.log == log
    for run in runs:
        app.retry(run.id)
    jobs.advance(200)
    assert [run.result(0) for run in runs] == ["IMAGE"] * 3
    assert shop.log[:-3] == [*log, "image"]
    assert_nothing_is_left(app, jobs)


def test_many_runs_join_one_job_without_waiting_for_their_claims_to_lapse(app, jobs, shop, deploy):
    runs = app.enqueue_many([deploy.bind("region", 0)] * 50)
    jobs.advance(1)
    assert len({app.steps(run.id)[0].job for run in runs}) == 1
    jobs.advance(9)
    assert (app.counts(task=deploy.name)["done"], shop.log.count("image")) == (50, 1)


def test_a_run_that_is_retried_needs_the_work_again(app, jobs, shop, deploy):
    east, west = start(jobs, deploy, "east", "west")
    jobs.advance(20)
    for act in (east.cancel, lambda: app.retry(east.id), west.cancel):
        act()
        jobs.drain()
    jobs.advance(200)
    assert (east.result(0), shop.log) == ("IMAGE", ["image", "east"])


@pytest.mark.parametrize("after", [0, 20], ids=["waiting", "done"])
@pytest.mark.parametrize("caller_is_first", [False, True])
def test_a_plain_caller_keeps_the_work_from_being_cancelled_or_undone(
    jobs, shop, build, deploy, caller_is_first, after
):
    if caller_is_first:
        build.enqueue("image")
    (run,) = start(jobs, deploy, "east")
    jobs.advance(after)
    theirs = build.enqueue("image")
    run.cancel()
    jobs.advance(200)
    assert (theirs.result(0), shop.log) == ("IMAGE", ["image"])


def test_the_result_lasts_as_long_as_the_key_and_a_finished_run_still_counts(app, jobs, shop, deploy):
    (east,) = start(jobs, deploy, "east")
    jobs.advance(3 * DAY)
    assert app.get(east.id) is None
    shop.broken.add("north")
    west, north = start(jobs, deploy, "west", "north")
    jobs.advance(200)
    assert (west.result(0), app.get(north.id).state) == ("IMAGE", "dead")
    assert sorted(shop.log) == ["east", "image", "north", "west"]
    assert_nothing_is_left(app, jobs)


def test_a_run_that_comes_during_the_undo_waits_for_it_and_does_the_work_again(app, jobs, shop, deploy, build):
    (east,) = start(jobs, deploy, "east")
    jobs.advance(20)
    east.cancel()
    jobs.drain()
    (west,) = start(jobs, deploy, "west")
    assert app.steps(west.id) == []
    jobs.advance(200)
    assert (west.result(0), shop.log) == ("IMAGE", ["image", "-image", "image", "west"])
    assert_nothing_is_left(app, jobs)


def test_a_shared_child_workflow_outlives_the_parent_that_made_it(app, jobs, shop):
    @app.workflow(unique=True)
    async def build(flow: duly.Flow) -> list[str]:
        return await flow.all([shop.saga(flow, "a"), shop.saga(flow, "b", delay=10)])

    @app.workflow
    async def deploy(flow: duly.Flow, region: str) -> list[str]:
        flow.start(shop.do.using(delay=10).bind(region))
        return await flow.run(build.bind())

    east, west = start(jobs, deploy, "east", "west")
    east.cancel()
    jobs.advance(10)
    assert (west.result(0), sorted(shop.log)) == (["A", "B"], ["a", "b", "west"])
    assert_nothing_is_left(app, jobs)


@pytest.mark.parametrize("other", ["run", "caller", "nobody"])
def test_a_step_that_has_replaced_anothers_job_is_not_cancelled(app, jobs, shop, other):
    save = shop.do.using(key="draft", on_conflict="debounce", delay=10)

    @app.workflow
    async def edit(flow: duly.Flow, texts: str) -> list[str]:
        return await flow.all(save.bind(text) for text in texts)

    theirs = {"run": edit, "caller": save}[other].enqueue("a") if other != "nobody" else None
    jobs.drain()
    (run,) = start(jobs, edit, "bc")
    run.cancel()
    jobs.advance(20)
    assert shop.log == (["c"] if theirs else [])
    assert not theirs or theirs.result(0) in ("C", ["C"])
    assert_nothing_is_left(app, jobs)


def test_the_result_of_a_batch_lasts_as_long_as_a_members_key(app, jobs):
    @app.batch(size=2, window=1)
    def count(items: list[int]) -> int:
        return len(items)

    keyed = count.using(key="k", until=3 * DAY)
    keyed.enqueue(1)
    jobs.advance(2 * DAY)
    assert keyed.enqueue(2).result(0) == 1
    jobs.advance(2 * DAY)
    assert list(app.jobs()) == []
