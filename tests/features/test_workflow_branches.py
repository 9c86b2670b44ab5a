"""`flow.all` with coroutines, limits and errors as values, and `flow.race`."""

import asyncio
import gc
import warnings
from contextlib import suppress

import pytest

import duly
from support.flows import DAY, Shop, assert_nothing_is_left


@pytest.fixture
def shop(app, jobs):
    return Shop(app)


async def chain(flow, shop, *names, delay=0):
    """A branch of steps that have undos."""
    return [await shop.saga(flow, name, delay=delay) for name in names]


def test_coroutines_run_side_by_side_at_any_depth(app, jobs, shop):
    @app.workflow
    async def tree(flow: duly.Flow) -> list:
        inner = flow.all([chain(flow, shop, "c1", "c2", delay=2), shop.do.bind("d")])
        return await flow.all([chain(flow, shop, "a1", "a2", delay=3), inner, flow.sleep(1), shop.do.bind("e")])

    handle = tree.enqueue()
    jobs.advance(3)
    assert "waits for job" in (text := app.inspect.job(handle.id).waiting.text)
    assert "in branch 1.2/1.1," in text
    jobs.advance(3)
    assert handle.result(0) == [["A1", "A2"], [["C1", "C2"], "D"], None, "E"]
    assert shop.log == ["e", "d", "c1", "a1", "c2", "a2"]
    assert [step.branch for step in app.steps(handle.id)] == [None, None, "1.1", "1.2", "1.2/1.1", "1.2/1.1", "1.1"]
    assert_nothing_is_left(app, jobs)


def test_each_branch_has_its_own_time(app, jobs, shop):
    @app.workflow
    async def timed(flow: duly.Flow) -> list[float]:
        start, early = flow.now(), flow.sleep(1)

        async def branch(*steps):
            for step in steps:
                await step
            return (flow.now() - start).total_seconds()

        return [*await flow.all([branch(flow.sleep(5)), branch(early), branch()]), await branch()]

    handle = timed.enqueue()
    jobs.advance(5)
    assert handle.result(0) == [5, 1, 0, 5]


@pytest.mark.parametrize("as_calls", [True, False])
def test_a_limit_starts_the_next_item_when_any_ends(app, jobs, shop, as_calls):
    @app.workflow
    async def limited(flow: duly.Flow) -> list[str]:
        async def run(call):
            return await flow.run(call)

        calls = [shop.do.using(delay=delay).bind(name) for name, delay in zip("abcd", (10, 1, 1, 1), strict=True)]
        return await flow.all(calls if as_calls else map(run, calls), limit=2)

    handle = limited.enqueue()
    for ran in ("", "b", "bc", "bcd"):
        jobs.advance(bool(ran) * 1.0)
        assert (shop.log, app.counts()["scheduled"]) == (list(ran), 1 if ran == "bcd" else 2)
    jobs.advance(7)
    assert handle.result(0) == list("ABCD")


@pytest.mark.parametrize("with_coroutine", [True, False])
def test_errors_can_be_returned_as_values(app, jobs, shop, with_coroutine):
    @app.workflow
    async def tolerant(flow: duly.Flow) -> list[str]:
        async def own_error():
            return {}[await flow.run(shop.do.bind("c"))]

        items = [shop.do.bind("a"), shop.do.using(delay=5).bind("b"), *([own_error()] if with_coroutine else [])]
        return [type(each).__name__ for each in await flow.all(items, errors="return")]

    shop.broken.add("a")
    handle = tolerant.enqueue()
    jobs.advance(5)
    assert handle.result(0) == ["JobFailed", "str", "KeyError"][: 2 + with_coroutine]


def test_a_failure_undoes_all_branches_from_the_last_step_back_and_a_retry_keeps_other_work(app, jobs, shop):
    @app.workflow
    async def saga(flow: duly.Flow) -> None:
        async def plain():
            for name in ("p1", "p2"):
                await flow.run(shop.do.using(delay=1).bind(name))

        await shop.saga(flow, "first")
        await flow.all([chain(flow, shop, "a1", "a2", "a3", delay=4), chain(flow, shop, *"bcd", delay=3), plain()])

    shop.broken.add("d")
    handle = saga.enqueue()
    jobs.advance(9)
    assert shop.log == ["first", "p1", "p2", "b", "a1", "c", "a2", "d", "-a2", "-c", "-b", "-a1", "-first"]
    assert "d is broken" in app.get(handle.id).error.message
    shop.log, shop.broken = [], set()
    app.retry(handle.id)
    jobs.advance(12)
    assert (handle.result(0), shop.log) == (None, ["first", "b", "a1", "c", "d", "a2", "a3"])
    assert_nothing_is_left(app, jobs)


def test_a_branch_that_takes_a_longer_way_after_a_retry_is_still_undone_before_what_came_earlier(app, jobs, shop):
    extra = []

    @app.task
    def plan() -> list[str]:
        return extra

    @app.workflow
    async def saga(flow: duly.Flow) -> None:
        async def planned():
            await chain(flow, shop, *await flow.run(plan.bind(), undo=shop.undo.bind("plan")))

        await flow.all([planned(), flow.run(shop.do.bind("kept"))])
        await chain(flow, shop, "joined")
        await flow.run(shop.do.bind("last"))

    shop.broken.add("last")
    handle = saga.enqueue()
    jobs.drain()
    shop.log, extra[:] = [], ["x", "y"]
    app.retry(handle.id)
    jobs.drain()
    assert shop.log == ["x", "y", "joined", "last", "-joined", "-y", "-x", "-plan"]
    assert_nothing_is_left(app, jobs)


def test_a_caught_failure_cancels_and_undoes_the_unfinished_branches_only(app, jobs, shop):
    @app.workflow
    async def careful(flow: duly.Flow) -> str:
        branches = [chain(flow, shop, "done"), chain(flow, shop, "a", "b", delay=2), chain(flow, shop, "bad", delay=3)]
        with suppress(duly.JobFailed):
            await flow.all([*branches, chain(flow, shop, "never")], limit=2)
        return await flow.run(shop.do.bind("after"))

    shop.broken.add("bad")
    handle = careful.enqueue()
    jobs.advance(10)
    assert (handle.result(0), shop.log) == ("AFTER", ["done", "a", "bad", "-a", "after"])


def test_a_race_gives_the_first_result_and_cancels_the_rest(app, jobs, shop):
    go = app.signal("go", str)

    @app.workflow
    async def child(flow: duly.Flow) -> None:
        await shop.saga(flow, "child")
        await flow.sleep(DAY)

    @app.workflow
    async def racing(flow: duly.Flow) -> str:
        async def slow():
            try:
                await chain(flow, shop, "a", "b", "c", delay=2)
            finally:
                await flow.run(shop.do.bind("finally"))

        others = [flow.sleep(9), flow.wait(go, key="k"), flow.all([shop.saga(flow, "late", delay=9)]), child.bind()]
        first = await flow.race([slow(), shop.do.using(delay=5).bind("winner"), *others])
        with pytest.raises(duly.JobCancelled):
            await others[0]
        return await flow.run(shop.do.bind(first))

    handle = racing.enqueue()
    jobs.advance(5)
    assert handle.result(0) == "WINNER"
    assert shop.log[:4] == ["child", "a", "b", "winner"]
    assert [each for each in shop.log[4:] if each != "-child"] == ["-b", "-a", "WINNER"]
    assert "-child" in shop.log[:-1]
    assert shop.states(handle) == [*["cancelled"] * 3, "done", "cancelled", "done", "done", "cancelled", "done"]
    assert_nothing_is_left(app, jobs)


def test_a_wait_that_loses_gives_back_its_signal_in_order(app, jobs):
    go, stop = app.signal("go", int), app.signal("stop")

    @app.workflow
    async def racing(flow: duly.Flow) -> list[int]:
        await flow.race([flow.wait(stop, key="k"), flow.wait(go, key="k")])
        return [await flow.wait(go, key="k") for _ in range(2)]

    handle = racing.enqueue()
    jobs.drain()
    stop.send("k")
    go.send("k", 1)
    go.send("k", 2)
    jobs.drain()
    assert handle.result(0) == [1, 2]
    assert [step.state for step in app.steps(handle.id)] == ["done", "cancelled", "done", "done"]
    assert_nothing_is_left(app, jobs)


def test_a_signal_that_is_given_back_by_a_failing_run_answers_another_wait(app, jobs):
    go, stop = app.signal("go", int), app.signal("stop")

    @app.workflow
    async def racing(flow: duly.Flow, fails: bool) -> int:
        if fails:
            await flow.race([flow.wait(stop, key="k"), flow.wait(go, key="k")])
            raise ValueError
        return await flow.wait(go, key="k")

    racing.enqueue(True)
    jobs.drain()
    other = racing.enqueue(False)
    jobs.drain()
    stop.send("k")
    go.send("k", 1)
    jobs.drain()
    assert other.result(0) == 1


@pytest.mark.parametrize("broken", ["last", "quick"])
def test_a_retry_decides_a_race_again_only_if_its_winner_runs_again(app, jobs, shop, broken):
    @app.workflow
    async def racing(flow: duly.Flow) -> str | None:
        await shop.saga(flow, "first")
        winner = await flow.race([flow.sleep(5), shop.do.using(delay=9).bind("slow"), shop.do.bind("quick")])
        await flow.run(shop.do.bind("last"))
        return winner

    shop.broken.add(broken)
    handle = racing.enqueue()
    jobs.advance(100)
    shop.log, shop.broken = [], set()
    app.retry(handle.id)
    jobs.advance(100)
    assert (handle.result(0), shop.log) == ("QUICK", ["first", *["quick"] * (broken == "quick"), "last"])
    assert_nothing_is_left(app, jobs)


def test_a_loser_that_cannot_be_undone_fails_the_run_until_its_undo_is_retried(app, jobs, shop):
    @app.workflow
    async def racing(flow: duly.Flow) -> None:
        await shop.saga(flow, "first")
        await flow.race([chain(flow, shop, "a", "b", delay=2), flow.sleep(3)])
        await flow.run(shop.do.bind("after"))

    shop.broken.add("-a")
    handle = racing.enqueue()
    jobs.advance(3)
    assert (app.get(handle.id).error.type, shop.log) == ("UndoFailed", ["first", "a", "-a"])
    shop.log, shop.broken = [], set()
    app.retry(handle.id)
    jobs.advance(3)
    assert (handle.result(0), shop.log) == (None, ["-a", "-first", "first", "after"])
    assert_nothing_is_left(app, jobs)


def test_a_cancel_during_the_undo_of_a_loser_runs_that_undo_once(app, jobs, shop):
    @app.workflow
    async def racing(flow: duly.Flow) -> None:
        async def loser():
            await flow.run(shop.do.bind("a"), undo=shop.undo.using(delay=5).bind("a"))
            await flow.sleep(DAY)

        await shop.saga(flow, "first")
        await flow.race([loser(), flow.sleep(1)])

    handle = racing.enqueue()
    jobs.advance(2)
    assert "undoing a cancelled branch" in app.inspect.job(handle.id).waiting.text
    app.cancel(handle.id)
    jobs.advance(20)
    assert shop.log == ["first", "a", "-a", "-first"]
    assert_nothing_is_left(app, jobs)


def test_a_loser_leaves_alone_a_job_that_another_run_shares(app, jobs, shop):
    @app.workflow
    async def racing(flow: duly.Flow, patience: int) -> str | None:
        return await flow.race([shop.saga(flow, "shared", key="k", delay=5), flow.sleep(patience)])

    hasty, patient = racing.enqueue(1), racing.enqueue(9)
    jobs.advance(5)
    assert (hasty.result(0), patient.result(0), shop.log) == (None, "SHARED", ["shared"])
    alone = racing.enqueue(1)
    jobs.advance(9)
    assert (alone.result(0), shop.log) == (None, ["shared"])
    assert_nothing_is_left(app, jobs)


@pytest.mark.parametrize("has_way_out", [True, False])
def test_a_cycle_is_a_deadlock_only_if_no_race_can_end_it(app, jobs, has_way_out):
    lock = duly.Limit(concurrency=1, by="account", name="account")

    @app.task(limit=lock)
    def credit(account: str) -> None: ...

    @app.workflow(limit=lock)
    async def transfer(flow: duly.Flow, account: str, to: str) -> None:
        await flow.sleep(1)
        await flow.race([credit.bind(to), flow.sleep(60) if has_way_out else credit.bind(to)])

    runs = [transfer.enqueue("a", "b"), transfer.enqueue("b", "a")]
    jobs.advance(100)
    assert sorted(app.get(run.id).state for run in runs) == ["done" if has_way_out else "dead", "done"]
    assert_nothing_is_left(app, jobs)


@pytest.mark.parametrize(
    ("code", "text"),
    [
        (lambda flow, shop: flow.race([]), "at least one"),
        (lambda flow, shop: flow.race(chain(flow, shop)), "takes a list"),
        (lambda flow, shop: flow.all([chain(flow, shop), chain, chain(flow, shop)]), "steps and coroutines; got"),
        (lambda flow, shop: flow.all([chain(flow, shop)], limit=0), "limit"),
        (lambda flow, shop: flow.all([flow.run(shop.do.bind("a"))], limit=1), "has begun already"),
        (lambda flow, shop: flow.all([shop.do.bind("a")], errors="ignore"), "errors"),
        (lambda flow, shop: flow.run(shop.do.bind("a"), undo=shop.undo), "refund.bind"),
    ],
)
def test_a_mistake_fails_the_run_with_its_fix_and_begins_no_step(app, jobs, shop, code, text):
    @app.workflow
    async def wrong(flow: duly.Flow) -> None:
        await code(flow, shop)

    handle = wrong.enqueue()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        jobs.drain()
        gc.collect(1)
    assert text in app.get(handle.id).error.message
    assert (shop.log, caught) == ([], [])


def test_asyncio_in_a_branch_stalls_the_run(app, jobs, shop):
    @app.workflow
    async def wrong(flow: duly.Flow) -> None:
        await flow.all([chain(flow, shop, "a"), asyncio.sleep(1)], errors="return")

    handle = wrong.enqueue()
    jobs.drain()
    assert (app.get(handle.id).state, app.get(handle.id).error.type) == ("held", "WorkflowMismatch")


def test_a_loser_whose_handler_was_never_called_is_not_undone(app, jobs, shop):
    @app.workflow
    async def book(flow: duly.Flow) -> str:
        return await flow.race([shop.saga(flow, name) for name in "abc"])

    handle = book.enqueue()
    jobs.advance(10)
    assert handle.result(0) == "A"
    assert shop.log == ["a"]
    assert [job.started_at for job in app.jobs(state="cancelled")] == [None, None]


def test_undo_functions_that_were_made_in_a_loop_each_keep_their_item(app, jobs, shop):
    @app.workflow
    async def book(flow: duly.Flow) -> None:
        steps = [flow.start(shop.do.bind(name), undo=lambda _: shop.do.bind(f"undo {name}")) for name in "abc"]  # noqa: B023
        await flow.all(steps)
        raise KeyError

    book.enqueue()
    jobs.advance(10)
    assert shop.log == ["a", "b", "c", "undo c", "undo b", "undo a"]


def test_an_undo_function_that_enqueues_stalls_its_run_and_enqueues_nothing(app, jobs, shop):
    @app.workflow
    async def book(flow: duly.Flow) -> None:
        await flow.run(shop.do.bind("charge"), undo=lambda _: shop.do.enqueue("refund"))

    handle = book.enqueue()
    jobs.advance(200)
    assert "an undo function must not enqueue" in app.get(handle.id).error.message
    assert shop.log == ["charge"]


@pytest.mark.parametrize("mistake", ["one coroutine twice", "cannot snooze"])
def test_a_mistake_in_a_workflow_is_named(app, jobs, mistake):
    @app.workflow
    async def wrong(flow: duly.Flow) -> None:
        async def branch():
            await flow.sleep(1)

        if "snooze" in mistake:
            raise duly.Snooze(5)
        await flow.all([branch()] * 2)

    handle = wrong.enqueue()
    jobs.advance(1)
    with pytest.raises(duly.JobFailed, match=mistake):
        handle.result(0)
