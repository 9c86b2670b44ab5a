"""Steps, time and fan-out, and how a workflow goes with other features."""

import asyncio
from dataclasses import dataclass
from datetime import date, timedelta

import pytest

import duly
from duly.client.jobs.queries import records
from support.flows import DAY, Shop, assert_nothing_is_left
from support.leftovers import leftovers


@pytest.fixture
def shop(app, jobs):
    return Shop(app)


@dataclass
class Invoice:
    number: int
    due: date


def test_steps_give_typed_results_and_run_once_however_often_the_code_is_replayed(app, jobs):
    ran, entered = [], []

    @app.task
    def bill(number: int) -> Invoice:
        ran.append("bill")
        return Invoice(number, date(2030, 1, 1))

    @app.task
    async def pad(invoice: Invoice) -> str:
        await asyncio.sleep(0)
        ran.append("pad")
        return str(invoice.number) * 5000

    @app.workflow
    async def child(flow: duly.Flow, invoice: Invoice) -> date:
        assert await flow.run(pad.bind(invoice)) == "7" * 5000
        return invoice.due

    @app.workflow
    async def parent(flow: duly.Flow, number: int, *rest: int, late: bool = False, **tags: str) -> tuple[date, str]:
        entered.append(flow.id)
        invoice = await flow.run(bill.bind(number))
        await flow.sleep(1)
        due = await flow.run(child.bind(invoice))
        await flow.sleep(1)
        return due, f"{rest} {late} {tags}"

    handle = parent.enqueue(7, 8, colour="red")
    for _ in range(3):
        jobs.advance(1)
    assert handle.result(0) == (date(2030, 1, 1), "(8,) False {'colour': 'red'}")
    assert ran == ["bill", "pad"]
    assert entered.count(handle.id) > 1
    steps = [(step.number, step.kind, step.name, step.state) for step in app.steps(handle.id)]
    assert steps == [
        (1, "run", bill.name, "done"),
        (2, "sleep", "", "done"),
        (3, "run", child.name, "done"),
        (4, "sleep", "", "done"),
    ]


def test_time_is_the_same_in_every_replay(app, jobs, shop):
    start = jobs.now

    @app.workflow
    async def timed(flow: duly.Flow) -> list[float]:
        seen = [flow.now()]
        await flow.sleep(timedelta(hours=1))
        seen.append(flow.now())
        await flow.run(shop.do.using(delay=5).bind(flow.now().isoformat()))
        seen.append(flow.now())
        await flow.sleep(start + timedelta(days=1))
        return [(moment - start).total_seconds() for moment in [*seen, flow.now()]]

    handle = timed.enqueue()
    jobs.advance(3599)
    assert (shop.log, app.get(handle.id).state, app.counts()["running"]) == ([], "held", 0)
    jobs.advance(10)
    jobs.advance(DAY)
    assert handle.result(0) == [0, 3600, 3605, DAY]


def test_started_steps_run_side_by_side_and_none_outlives_the_workflow(app, jobs, shop):
    @app.workflow
    async def graph(flow: duly.Flow) -> list[str]:
        slow = flow.start(shop.do.using(delay=10).bind("slow"))
        flow.start(shop.do.using(delay=20).bind("forgotten"))
        quick = await flow.run(shop.do.bind("quick"))
        return [*await flow.all([slow, shop.do.bind(f"after {quick}")]), await slow, *await flow.all([])]

    handle = graph.enqueue()
    jobs.advance(19)
    assert (shop.log, app.get(handle.id).state) == (["quick", "after QUICK", "slow"], "held")
    jobs.advance(1)
    assert handle.result(0) == ["SLOW", "AFTER QUICK", "SLOW"]
    shop.broken.add("forgotten")
    handle = graph.enqueue()
    jobs.advance(20)
    assert "forgotten is broken" in app.get(handle.id).error.message


def test_a_failure_can_be_caught_and_retrying_its_job_rewrites_no_history(app, jobs, shop):
    @app.workflow
    async def careful(flow: duly.Flow) -> str:
        try:
            return await flow.run(shop.do.bind("a"))
        except duly.JobFailed as error:
            await flow.sleep(5)
            return f"{error.reason} {error.type} {error.message}"

    shop.broken.add("a")
    handle = careful.enqueue()
    jobs.drain()
    shop.broken.clear()
    assert app.retry(app.steps(handle.id)[0].job)
    jobs.advance(5)
    assert (handle.result(0), shop.log) == ("FAILED ValueError a is broken", ["a", "a"])


@pytest.mark.parametrize(
    ("fate", "error", "text"),
    [("fail", "JobFailed", "b is broken"), ("cancel", "JobCancelled", "step 2"), ("remove", "JobNotFound", "step 2")],
)
def test_a_fan_in_ends_dead_and_names_the_child_that_did_not_finish(app, jobs, shop, fate, error, text):
    @app.workflow
    async def fan(flow: duly.Flow) -> list[str]:
        return await flow.all(shop.do.using(delay=delay).bind(name) for name, delay in [("a", 0), ("b", 5), ("c", 9)])

    handle = fan.enqueue()
    jobs.drain()
    child = app.steps(handle.id)[1].job
    shop.broken.add("b") if fate == "fail" else getattr(app, fate)(child)
    jobs.advance(10)
    job = app.get(handle.id)
    assert (job.state, job.reason, job.error.type) == ("dead", "FAILED", error)
    assert text in job.error.message
    assert child in job.error.message
    assert "c" not in shop.log
    assert_nothing_is_left(app, jobs)


def test_a_workflow_waits_for_its_delay_queue_key_and_limit_like_any_job(app, jobs, shop):
    @app.workflow(queue="flows", unique=True, limit=duly.Limit(concurrency=1))
    async def one(flow: duly.Flow, name: str) -> None:
        await flow.run(shop.do.bind(name))
        await flow.sleep(10)

    app.pause("flows")
    first = one.enqueue("a")
    one.using(delay=5).enqueue("b")
    jobs.advance(1)
    assert shop.log == []
    app.resume("flows")
    jobs.advance(9)
    assert (shop.log, one.enqueue("a").id) == (["a"], first.id)
    jobs.advance(1)
    assert (shop.log, one.enqueue("a").created) == (["a", "b"], True)


def test_a_deadline_ends_only_a_workflow_that_has_not_started(app, jobs, shop):
    @app.workflow(urgency=duly.Urgency("step", on_miss="dead"))
    async def slow(flow: duly.Flow) -> None:
        await shop.saga(flow, "a")
        await flow.sleep(100)

    missed = []
    app.on("job.deadline_missed")(lambda event: missed.append(event.data["id"]))
    started, late = slow.using(deadline=10).enqueue(), slow.using(deadline=10, delay=20).enqueue()
    jobs.advance(100)
    assert (started.result(0), app.get(late.id).reason) == (None, "DEADLINE_MISSED")
    assert (shop.log, missed) == (["a"], [late.id])


def test_steps_children_and_undos_inherit_priority_label_and_meta_unless_they_set_their_own(app, jobs, shop):
    @app.task(name="urgent", priority=9)
    def urgent() -> None: ...

    @app.workflow
    async def child(flow: duly.Flow) -> None:
        await flow.run(shop.do.bind("nested"))

    @app.workflow
    async def order(flow: duly.Flow) -> None:
        await flow.run(child.bind(), undo=shop.undo.bind("child"))
        await flow.run(urgent.bind())
        await flow.run(shop.do.using(priority=0, label=None, meta={"own": 1}).bind("own"))
        raise duly.Abort("no stock")

    order.using(priority=50, label="order-17", meta={"request": "r-1"}).enqueue()
    jobs.drain()
    inherited = (50, "order-17", {"request": "r-1"})
    found = [(job.priority, job.label, job.meta) for job in sorted(app.jobs(), key=lambda job: job.id)]
    assert found == [inherited, inherited, inherited, (9, *inherited[1:]), (0, None, {"own": 1}), inherited]


def test_a_batchs_result_is_stored_once_for_all_runs_and_lasts_as_long_as_the_last(app, jobs):
    @app.batch(size=12, window=5, keep=60)
    def render(pages: list[int]) -> str:
        return "x" * 50_000

    @app.workflow(keep=60)
    async def book(flow: duly.Flow, pause: int) -> int:
        pages = [flow.start(render.bind(page)) for page in range(4)]
        await flow.sleep(pause)
        return sum(map(len, await flow.all(pages)))

    *_, last = app.enqueue_many(book.bind(pause) for pause in (0, 0, 1000))
    jobs.drain()
    assert 50_000 < sum(len(record.value) for record in app.core.client.run(records(""))) < 60_000
    jobs.advance(1000)
    assert (last.result(0), app.counts(task=render.name)["done"]) == (200_000, 0)
    assert_nothing_is_left(app, jobs)


@pytest.mark.parametrize("nested", [False, True])
def test_no_step_of_a_fan_out_starts_after_a_cancel_although_the_keeper_is_slow(app, jobs, shop, nested):
    @app.workflow
    async def child(flow: duly.Flow, name: str) -> str:
        return await flow.run(shop.do.bind(name))

    @app.workflow(name="fan")
    async def fan(flow: duly.Flow) -> list[str]:
        flow.start(shop.do.using(key="k").bind("shared"))
        return await flow.all((child if nested else shop.do).bind(name) for name in "abc")

    shop.do._options = shop.do.using(queue="steps")._options
    app.pause("steps")
    handle = fan.enqueue()
    jobs.drain()
    shop.do.using(key="k").enqueue("again")
    handle.cancel()
    keeper = app.core.hooks.keepers.pop("workflow fan 1")
    app.resume("steps")
    jobs.advance(100)
    assert shop.log == []
    app.core.hooks.keepers["workflow fan 1"] = keeper
    jobs.drain()
    assert shop.log == ["shared"]
    app.retry(handle.id)
    jobs.drain()
    assert (handle.result(0), shop.log) == (["A", "B", "C"], ["shared", "a", "b", "c"])
    assert_nothing_is_left(app, jobs)


def test_steps_follow_the_job_that_does_their_work(app, jobs, shop):
    batches = []

    @app.batch(size=10, window=5)
    def count(items: list[int]) -> int:
        batches.append(items)
        return len(items)

    shared = shop.do.using(key="shared", delay=1)
    debounced = shop.do.using(key="debounced", on_conflict="debounce", delay=2)

    @app.workflow
    async def follower(flow: duly.Flow) -> list[int | str]:
        calls = [shared.bind("mine"), shared.bind("again"), debounced.bind("old"), debounced.bind("new")]
        results = await flow.all([*calls, count.bind(1), count.bind(2)])
        try:
            await flow.run(shop.do.using(key="taken", on_conflict="raise").bind("never"))
        except duly.JobFailed as error:
            results.append(error.type)
        return results

    shared.enqueue("theirs")
    shop.do.using(key="taken", delay=100).enqueue("later")
    handle = follower.enqueue()
    jobs.advance(5)
    assert handle.result(0) == ["THEIRS", "THEIRS", "NEW", "NEW", 2, 2, "DuplicateJob"]
    assert (shop.log, batches) == (["theirs", "new"], [[1, 2]])
    assert_nothing_is_left(app, jobs)


def test_a_fan_out_over_taken_keys_does_not_plan_its_steps_over_and_over(app, jobs, shop):
    plans = []
    app.core.hooks.on_enqueue(plans.append, ["key"])
    calls = [shop.do.using(key=str(number), delay=1).bind(str(number)) for number in range(60)]

    @app.workflow
    async def fan(flow: duly.Flow) -> int:
        return len(await flow.all(calls))

    app.enqueue_many(calls)
    handle = fan.enqueue()
    jobs.advance(1)
    assert handle.result(0) == len(shop.log) == 60
    assert len(plans) < 60 * 10


@pytest.mark.parametrize("keep", [0, 60, None])
def test_the_history_goes_when_the_job_does(app, jobs, shop, keep):
    @app.workflow(keep=keep)
    async def brief(flow: duly.Flow) -> None:
        await flow.all(shop.do.bind(name) for name in "abc")

    handle = brief.enqueue()
    jobs.advance(59)
    assert len(app.steps(handle.id)) == (0 if keep == 0 else 3)
    if keep is None:
        jobs.advance(100 * DAY)
        assert len(app.steps(handle.id)) == 3
        app.remove(handle.id)
    jobs.advance(1)
    assert (app.get(handle.id), app.steps(handle.id), leftovers(app)) == (None, [], [])


def test_a_workflow_has_the_events_of_a_job(app, jobs, shop):
    @app.workflow(name="flow")
    async def flow_(flow: duly.Flow) -> None:
        await flow.run(shop.do.bind("a"))

    events = []
    app.on("job.*")(lambda event: events.append(f"{event.data['task']} {event.name.removeprefix('job.')}"))
    flow_.enqueue()
    jobs.drain()
    assert events == ["flow enqueued", "flow started", "do enqueued", "do started", "do done", "flow done"]


@pytest.mark.stores("sqlite")
def test_mistakes_are_named(app, jobs, shop):
    async def good(flow): ...
    async def bare(): ...

    for function, options, text in [
        (lambda flow: None, {}, "async def"),
        (bare, {}, "first parameter"),
        (good, {"retry": 3}, "has no retry"),
        (good, {"version": 20300101}, "version"),
    ]:
        with pytest.raises(duly.InvalidOption, match=text):
            app.workflow(**options)(function)
    strange = Shop(duly.App()).do
    mistakes = {
        "task.bind": lambda flow: flow.run(shop.do),
        "another app": lambda flow: flow.run(strange.bind("a")),
        "app.signal": lambda flow: flow.wait("go", key="k"),
        "sleep": lambda flow: flow.sleep(-1),
    }

    @app.workflow
    async def wrong(flow: duly.Flow, text: str) -> None:
        await mistakes[text](flow)

    for text in mistakes:
        handle = wrong.enqueue(text)
        jobs.drain()
        assert (app.get(handle.id).error.type, text in app.get(handle.id).error.message) == ("InvalidOption", True)
