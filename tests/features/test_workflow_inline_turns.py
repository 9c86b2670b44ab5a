"""Inline turns: a step's outcome and the workflow's next turn in one commit, and when that must not happen."""

import gc
import weakref
from collections import Counter

import pytest

import duly
from duly.features.workflow.history import History, StepRecord
from duly.model.reads import RecordsByKey
from duly.model.writes import Ack, writes_of


def test_steps_in_sequence_take_one_exchange_each(app, jobs):
    @app.task
    def add(total: int) -> int:
        return total + 1

    @app.workflow
    async def count(flow: duly.Flow) -> int:
        total = 0
        for _ in range(30):
            total = await flow.run(add.bind(total))
        return total

    def watch(exchange, send):
        commits.extend([[type(write) for write in writes_of(change)] for change in exchange.changes[:1]])
        return send(exchange)

    handle, commits = count.enqueue(), []
    app.core.client.store.interceptor = watch
    jobs.drain()
    assert handle.result(0) == 30
    assert sum(Ack in kinds for kinds in commits) == 1
    assert len(commits) < 40


def test_no_step_follows_one_during_which_the_workflow_was_cancelled(app, jobs):
    ran = []

    @app.task
    def step(name: str) -> None:
        ran.append(name)
        app.cancel(handle.id)

    @app.workflow
    async def both(flow: duly.Flow) -> None:
        await flow.run(step.bind("first"))
        await flow.run(step.bind("second"))

    handle = both.enqueue()
    jobs.drain()
    assert (ran, len(app.steps(handle.id))) == (["first"], 1)
    with pytest.raises(duly.JobCancelled):
        handle.result(0)


def test_the_code_does_not_go_on_from_a_result_that_was_never_stored(app, jobs):
    @app.task
    def step(cancels: bool) -> str:
        if cancels:
            app.cancel(app.steps(handle.id)[0].job)
        return "done"

    @app.workflow
    async def both(flow: duly.Flow) -> list[str]:
        try:
            first = await flow.run(step.bind(True))
        except duly.JobCancelled:
            first = "cancelled"
        return [first, await flow.run(step.bind(False))]

    handle = both.enqueue()
    jobs.drain()
    assert handle.result(0) == ["cancelled", "done"]


def test_a_step_takes_the_unique_key_that_the_one_before_it_frees(app, jobs):
    ran, entered = [], []

    @app.task
    def step(number: int) -> None:
        ran.append(number)

    @app.workflow
    async def chain(flow: duly.Flow) -> None:
        entered.append(flow.id)
        for number in range(4):
            await flow.run(step.using(key="same").bind(number))

    handle = chain.enqueue()
    jobs.drain()
    assert (handle.result(0), ran, len(entered)) == (None, [0, 1, 2, 3], 1)


def test_a_refused_turn_does_not_disturb_those_that_share_its_commit(app):
    @app.task
    def step(run: int, number: int) -> int:
        if number == 2 and run % 3 == 0:
            app.cancel(handles[run].id)
        return number

    @app.workflow
    async def chain(flow: duly.Flow, run: int) -> list[int]:
        return [await flow.run(step.bind(run, number)) for number in range(5)]

    handles = app.enqueue_many(map(chain.bind, range(30)))
    app.work(burst=True)
    for run, handle in enumerate(handles):
        if run % 3:
            assert handle.result(0) == [0, 1, 2, 3, 4]
        else:
            assert len(app.steps(handle.id)) == 3
    assert app.counts(task=chain.name)["cancelled"] == 10


def test_the_awaited_step_is_not_read_again_each_time_another_ends(app, jobs):
    @app.task
    def step(number: int) -> int:
        app.resume(f"q{number - 1}")
        return number

    @app.workflow
    async def gather(flow: duly.Flow) -> list[int]:
        return await flow.all(step.using(queue=f"q{number}").bind(number) for number in range(6))

    def watch(exchange, send):
        keys.extend(key for read in exchange.reads if isinstance(read, RecordsByKey) for key in read.keys)
        return send(exchange)

    for number in range(5):  # so that the steps end from the last to the first
        app.pause(f"q{number}")
    handle, keys = gather.enqueue(), []
    app.core.client.store.interceptor = watch
    jobs.drain()
    assert handle.result(0) == [0, 1, 2, 3, 4, 5]
    assert keys.count(History(handle.id).outcome_key(0, StepRecord("run", 0))) == 1


def test_a_run_that_is_done_frees_its_steps_without_the_garbage_collector(app, jobs):
    task, steps = app.task(lambda: None, name="task"), []

    @app.workflow
    async def once(flow: duly.Flow) -> None:
        steps.append(weakref.ref(step := flow.start(task.bind())))
        await step

    gc.disable()
    try:
        once.enqueue()
        jobs.drain()
        assert [step() for step in steps] == [None]
    finally:
        gc.enable()


@pytest.fixture
def small_cache(app):
    """Leave room for five coroutines."""
    cache = app.workflow.__self__._executions
    cache._short = cache._short._replace(capacity=5)


@pytest.mark.usefixtures("small_cache")
def test_a_backlog_that_is_larger_than_the_cache_replays_only_the_runs_that_do_not_fit(app, jobs):
    task, entered = app.task(lambda: None, name="task"), Counter()

    @app.workflow
    async def chain(flow: duly.Flow) -> None:
        entered[flow.id] += 1
        for _ in range(6):
            await flow.run(task.bind())

    app.enqueue_many(chain.bind() for _ in range(8))
    jobs.drain()
    assert app.counts(task=chain.name)["done"] == 8
    assert list(entered.values()).count(1) == 5


@pytest.mark.usefixtures("small_cache")
def test_sleeping_runs_do_not_keep_a_busy_one_out_of_the_cache(app, jobs):
    entered = []

    @app.workflow
    async def sleeper(flow: duly.Flow) -> None:
        await flow.sleep(3600)

    @app.workflow
    async def chain(flow: duly.Flow) -> None:
        entered.append(flow.id)
        for _ in range(6):
            await flow.run(task.bind())

    task = app.task(lambda: None, name="task")
    *_, handle = app.enqueue_many([*(sleeper.bind() for _ in range(8)), chain.bind()])
    jobs.drain()
    assert (handle.result(0), len(entered)) == (None, 1)
