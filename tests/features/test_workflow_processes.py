"""Workflows on real workers, which race one another and are killed."""

import asyncio
import time
from collections import Counter
from functools import partial

import pytest

import duly
from duly.model.reads import RecordsByKey
from duly.runtime.procedures import read
from support.jobs import wait_for_state
from support.leftovers import leftovers
from support.waiting import wait_until

# A killed worker's keepers stay claimed for five seconds, so tests that kill take that long.
SAGA = """
    @app.task(retry=0)
    async def do(name: str) -> str:
        note(name)
        if name.startswith("slow"):
            await ahold()
            note("finished", name)
        if name == "broken":
            await ahold("break")
            raise ValueError
        return name

    @app.task
    def undo(name: str) -> None:
        note("undo", name)

    @app.workflow
    async def saga(flow: duly.Flow, names: list[str]) -> None:
        await flow.run(do.bind("first"), undo=undo.bind("first"))
        await flow.all([flow.start(do.bind(name), undo=undo.bind(name)) for name in names])
"""


def test_a_step_that_is_running_at_a_failure_finishes_and_is_then_undone(project):
    shop = project.module(SAGA)
    handle = shop.saga.enqueue(["broken", "slow"])
    project.work()
    project.wait_for_lines(3)
    project.release("break")
    # A later workflow gets through all its own phases meanwhile.
    wait_for_state(shop.app, shop.saga.enqueue(["broken"]), "dead")
    assert shop.app.get(handle.id).state == "held"
    project.release()
    wait_for_state(shop.app, handle, "dead")
    assert project.lines()[6:] == ["finished slow", "undo slow", "undo first"]


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.slow
def test_a_step_that_is_running_at_a_cancel_is_stopped_and_undone(project, killed):
    shop = project.module(SAGA, lease=1)
    handle, worker = shop.saga.enqueue(["slow"]), project.work()
    project.wait_for_lines(2)
    if killed:
        worker.kill()
    handle.cancel()
    if killed:
        project.work()
    assert project.wait_for_lines(4) == ["first", "slow", "undo slow", "undo first"]


@pytest.mark.slow
def test_workflows_outlive_their_workers_and_no_step_is_made_twice(project):
    shop = project.module(
        """
        @app.task
        def add(total: int, flow: str) -> int:
            note(flow, total, duly.current().id)
            time.sleep(0.005)
            return total + 1

        @app.workflow
        async def count(flow: duly.Flow) -> int:
            total = 0
            for _ in range(20):
                total = await flow.run(add.bind(total, flow.id))
            return total
        """,
        lease=1,
    )
    handles = shop.app.enqueue_many([shop.count.bind()] * 30)
    for lines in (50, 150):
        workers = project.work(concurrency=4), project.work(concurrency=4)
        project.wait_for_lines(lines)
        workers[0].kill()
    assert [handle.result(40) for handle in handles] == [20] * 30
    assert len(set(project.lines())) == shop.app.counts(task=shop.add.name)["done"] == 600


RACES = """
    go = app.signal("go", int)

    @app.task
    def child(number: int) -> int:
        return number

    @app.task
    def last(round: int, total: int) -> None:
        note(round, total)

    @app.workflow
    async def rounds(flow: duly.Flow, first: int) -> None:
        for round in range(first, first + 10):
            await flow.run(last.bind(round, sum(await flow.all(child.bind(number) for number in range(50)))))

    @app.task
    async def knock(key: str, number: int) -> None:
        await go.asend(key, number)

    @app.workflow
    async def listen(flow: duly.Flow, times: int) -> list[int]:
        heard = []
        for number in range(times):
            flow.start(knock.bind(flow.id, number))
            if number % 2:
                await flow.sleep(0)  # so that the signal may come before the wait
            heard.append(await flow.wait(go, key=flow.id))
        return heard
"""


@pytest.mark.slow
def test_several_workers_end_each_fan_in_once_and_pair_each_signal_with_its_wait(project):
    shop = project.module(RACES)
    for _ in range(3):
        project.work()
    for handle in shop.app.enqueue_many(shop.rounds.bind(first) for first in range(0, 100, 10)):
        handle.result(60)
    assert Counter(project.lines()) == {f"{round} 1225": 1 for round in range(100)}
    assert shop.app.counts(task=shop.last.name)["done"] == 100
    for handle in shop.app.enqueue_many([shop.listen.bind(20)] * 100):
        assert handle.result(60) == list(range(20))


def test_a_cancel_stops_a_fan_out_at_once(project):
    shop = project.module(
        """
        @app.task
        async def mail(number: int) -> None:
            note(time.time())
            await asyncio.sleep(0.03)

        @app.workflow
        async def campaign(flow: duly.Flow) -> None:
            await flow.all(mail.bind(number) for number in range(3000))
        """
    )
    handle = shop.campaign.enqueue()
    project.work(concurrency=8)
    wait_until(lambda: sum(shop.app.counts().values()) > 3000, what="the whole fan-out")
    assert handle.cancel()
    cancelled_at = time.time()
    wait_until(lambda: not any(shop.app.counts()[state] for state in ("ready", "held", "running")), what="its end")
    assert sum(float(line) > cancelled_at for line in project.lines()) <= 8


@pytest.mark.stores("sqlite", "postgres")
@pytest.mark.slow
def test_slow_code_runs_once_and_costs_its_worker_neither_its_run_nor_its_lease(project):
    shop = project.module(
        """
        @app.workflow
        async def report(flow: duly.Flow) -> int:
            note("computing")
            hold()
            return os.getpid()
        """,
        lease=2,
    )
    first, handle = project.work(), shop.report.enqueue()
    project.wait_for_lines(1)

    def claim():
        return shop.app.core.client.run(read(RecordsByKey([f"workflow:{handle.id}"])))[0].stamp

    first_claim = claim()
    project.work()
    wait_until(lambda: claim() != first_claim, what="the other worker's claim")
    wait_until(lambda: len(shop.app.workers()) == 2, what="both leases")
    project.release()
    assert (handle.result(20), project.lines()) in [(pid, ["computing"]) for pid in first.pids]
    assert "Move slow work into a task" in first.log


def test_two_workers_of_one_app_share_its_coroutines(app):
    @app.task
    async def add(total: int) -> int:
        return total + 1

    @app.workflow
    async def count(flow: duly.Flow) -> int:
        total = 0
        for _ in range(10):
            total = await flow.run(add.bind(total))
        return total

    async def main():
        async with app.worker(), app.worker():
            return [await handle.aresult(30) for handle in await app.aenqueue_many([count.bind()] * 30)]

    assert asyncio.run(main()) == [10] * 30
    assert app.counts(task=add.name)["done"] == 300


@pytest.mark.slow
def test_waves_of_workflows_with_keys_and_limits_leave_nothing_behind(url, namespace):
    with duly.App(url, namespace=namespace, keep=0) as app:
        go, ran = app.signal("go"), []

        @app.task(unique=True, limit=duly.Limit(concurrency=20))
        def step(number: int) -> None:
            ran.append(number)

        @app.workflow(unique=True)
        async def wave(flow: duly.Flow, number: int) -> None:
            await flow.all([step.bind(number), step.bind(-number)])
            await flow.wait(go, key="k")

        def is_clean(expected):
            app.work(burst=True)
            left = [each for each in leftovers(app) if not str(each).endswith(" latest run")]  # kept for weeks
            return len(ran) == expected and not any(app.counts().values()) and not left

        for number in (1, 2):
            for _ in app.enqueue_many(wave.bind(number) for number in range(1, 101)):
                go.send("k")
            wait_until(partial(is_clean, 200 * number), what="an empty store")
