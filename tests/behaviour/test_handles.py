"""A handle waits for its job's result, however many others are waiting."""

import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

import duly
from duly.client.jobs import results
from duly.store.batching.sender import Sender
from support.waiting import wait_until


@pytest.fixture
def day(app):
    @app.task(retry=0)
    async def day(number: int) -> date:
        return date(2030, 1, 1).replace(year=number)

    return day


def awaited(app):
    return len(app.core.client.results._waiters)


def test_a_wait_that_times_out_leaves_the_job_alone(app, day):
    handle = day.enqueue(2000)
    for wait in (lambda: handle.result(0), lambda: handle.result(0.01), lambda: asyncio.run(handle.aresult(0.01))):
        with pytest.raises(TimeoutError, match="has not finished yet") as caught:
            wait()
        assert isinstance(caught.value, duly.DulyError)
    assert awaited(app) == 0
    app.work(burst=True)
    assert handle.result(0) == day.handle(handle.id).result() == app.handle(handle.id).result() == date(2000, 1, 1)


def test_an_app_without_the_task_gets_the_stored_form(app, day, url, namespace):
    handle = day.enqueue(2000)
    app.work(burst=True)
    with duly.App(url, namespace=namespace) as other:
        assert other.handle(handle.id).result() == "2000-01-01"


def test_every_outcome_wakes_its_waiters_without_the_poll(app, day, monkeypatch):
    monkeypatch.setattr(results, "_POLL", 3600)
    done, dead, cancelled, removed = handles = [day.enqueue(number) for number in (2000, 0, 1, 1)]
    with ThreadPoolExecutor(5) as pool:
        waits = [pool.submit(handle.result, 20) for handle in [done, *handles]]
        wait_until(lambda: awaited(app) == 4)
        cancelled.cancel()
        app.remove(removed.id)
        app.work(burst=True)
    assert waits[0].result() == waits[1].result() == date(2000, 1, 1)
    assert [type(wait.exception()) for wait in waits[2:]] == [duly.JobFailed, duly.JobCancelled, duly.JobNotFound]
    assert pickle.loads(pickle.dumps(waits[2].exception())).id == dead.id


@pytest.mark.slow
def test_ten_thousand_waiting_handles_make_few_exchanges(app, day, monkeypatch):
    handles = app.enqueue_many(day.bind(n % 9999 + 1) for n in range(10_000))
    exchanges, send = [], Sender.send

    def counted(sender, *arguments):
        if sender is app.core.client.batcher._sender:
            exchanges.append(1)
        return send(sender, *arguments)

    async def wait_for_all():
        waiting = asyncio.gather(*(handle.aresult() for handle in handles))
        await asyncio.to_thread(wait_until, lambda: awaited(app) == 10_000)
        async with app.worker():
            return await waiting

    monkeypatch.setattr(Sender, "send", counted)
    assert [each.year for each in asyncio.run(wait_for_all())] == [n % 9999 + 1 for n in range(10_000)]
    assert 0 < len(exchanges) < 1000


def test_a_cancelled_wait_is_forgotten(app, day):
    async def give_up():
        waiting = asyncio.create_task(day.enqueue(1).aresult())
        await asyncio.to_thread(wait_until, lambda: awaited(app))
        waiting.cancel()
        await asyncio.wait([waiting])

    asyncio.run(give_up())
    assert (awaited(app), app.counts()["ready"]) == (0, 1)


def test_closing_the_app_ends_every_wait_and_thread(app, day):
    before = set(threading.enumerate())
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(day.enqueue(1).result, 20)
        wait_until(lambda: awaited(app))
        app.close()
        with pytest.raises(duly.StoreError, match="closed"):
            waiting.result()
    wait_until(lambda: set(threading.enumerate()) <= before)
