"""`app.testing()` runs jobs in a private store, with a clock that the test moves."""

import asyncio
import os
import tempfile
import threading
from datetime import UTC, datetime, timedelta

import pytest

import duly
from support.jobs import counts
from support.rows import damage


@pytest.fixture
def app(tmp_path):
    with duly.App(f"sqlite:///{tmp_path}/real.db") as app:
        yield app


@pytest.fixture
def add(app):
    @app.task(name="add")
    def add(a: int, b: int = 2) -> int:
        return a + b

    return add


def test_each_block_has_a_store_of_its_own_and_leaves_nothing(app, add, tmp_path, monkeypatch):
    (scratch := tmp_path / "a b?%41").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    real, threads = add.enqueue(0), set(threading.enumerate())
    for _ in range(2):
        with app.testing() as jobs:
            handle = asyncio.run(add.aenqueue(1))
            assert (jobs.drain(), handle.result(), counts(app)) == (1, 3, {"done": 1})
            assert os.listdir(scratch)
    assert [(job.id, job.state) for job in app.jobs()] == [(real.id, "ready")]
    assert os.listdir(scratch) == []
    assert set(threading.enumerate()) <= threads


def test_jobs_cannot_reach_the_real_store_after_the_block(app, add):
    with pytest.raises(KeyError), app.testing() as jobs:
        raise KeyError
    add.enqueue(1)
    for late in (jobs.drain, lambda: asyncio.run(jobs.adrain()), lambda: jobs.assert_enqueued(add, 1)):
        with pytest.raises(duly.DulyError, match="has ended"):
            late()
    assert counts(app) == {"ready": 1}


def test_advance_stops_at_each_job_and_at_those_that_it_enqueues(app):
    start, times = datetime(2040, 1, 1, tzinfo=UTC), []

    @app.task
    def tick():
        times.append((jobs.now - start, threading.current_thread()))
        tick.using(delay=timedelta(days=1)).enqueue()

    with app.testing(now=start) as jobs:
        tick.enqueue()
        assert jobs.advance(timedelta(days=2.5)) == 3
        assert jobs.now == start + timedelta(days=2.5)
    assert times == [(timedelta(days=day), threading.current_thread()) for day in range(3)]


def test_assert_enqueued_matches_arguments_however_they_were_given(app, add):
    with app.testing() as jobs:
        with pytest.raises(AssertionError, match=r'add \{"a":1\} is not enqueued\. No job is\.'):
            jobs.assert_enqueued(add, 1)
        app.send("add", {"of": "another version"}, version=2)
        handle = add.using(delay=5).enqueue(b=2, a=1)
        assert jobs.assert_enqueued(add, 1).id == jobs.assert_enqueued(add, 1, 2).id == handle.id
        with pytest.raises(AssertionError, match=r'add \{"b":2,"a":1\}'):
            jobs.assert_enqueued(add, 1, 3)
        jobs.advance(5)
        with pytest.raises(AssertionError):
            jobs.assert_enqueued(add, 1)


def test_waiting_for_a_job_that_nothing_will_run_fails_at_once(app, add):
    with app.testing(), pytest.raises(TimeoutError, match=r"Call jobs\.drain\(\)"):
        add.enqueue(1).result()


def test_async_handlers_share_one_loop_and_under_adrain_it_is_the_tests(app):
    loops = []

    @app.task
    async def look():
        loops.append(asyncio.get_running_loop())

    async def story():
        await look.using(delay=5).aenqueue()
        assert (await jobs.adrain(), await jobs.aadvance(5)) == (0, 1)
        return asyncio.get_running_loop()

    with app.testing() as jobs:
        for _ in range(2):
            look.enqueue()
            jobs.drain()
        own = asyncio.run(story())
    assert loops[0] is loops[1] is not own is loops[2]


@pytest.mark.parametrize("method", ["drain", "adrain"])
def test_in_an_async_test_a_def_handler_meets_no_running_loop(app, method):
    @app.task(retry=0)
    async def inner() -> int:
        await duly.current().asave(1)
        return 7

    @app.task(retry=0)
    def outer() -> int:
        duly.current().save(1)
        return asyncio.run(asyncio.sleep(0, 8))

    async def story():
        with app.testing() as jobs:
            handles = [await inner.aenqueue(), await outer.aenqueue()]
            assert (jobs.drain() if method == "drain" else await jobs.adrain()) == 2
            return [await handle.aresult() for handle in handles]

    assert asyncio.run(story()) == [7, 8]


def test_jobs_that_never_stop_coming_fail_the_test_instead_of_hanging_it(app, monkeypatch):
    monkeypatch.setattr("duly.testing.stepped_worker._MOST_RUNS", 50)

    @app.task(name="restless")
    def restless():
        raise duly.Snooze

    with app.testing() as jobs, pytest.raises(AssertionError, match="the last was of restless"):
        restless.enqueue()
        jobs.drain()


def test_with_raises_a_failure_is_stored_and_raised_and_the_other_jobs_wait(app):
    @app.task(retry=1)
    def divide(by: int) -> float:
        return 1 / by

    with app.testing(raises=True) as jobs:
        failing, following = divide.enqueue(0), divide.enqueue(2)
        with pytest.raises(ZeroDivisionError):
            jobs.drain()
        assert (app.get(failing.id).state, app.get(failing.id).attempts) == ("scheduled", 1)
        assert (app.get(following.id).state, app.get(following.id).history) == ("ready", [])
        jobs.raises = False
        assert jobs.advance(60) == 2
        assert (following.result(), app.get(failing.id).state) == (0.5, "dead")


def test_with_raises_a_failure_that_no_handler_raised_is_a_job_failed(app):
    @app.task
    def double(n: int) -> int: ...

    @app.task
    def nap() -> None:
        raise duly.Snooze(60)

    with app.testing(raises=True) as jobs:
        nap.enqueue(), damage(app, double.enqueue(1).id, body=b"[]")
        with pytest.raises(duly.JobFailed, match="SCHEMA_MISMATCH"):
            jobs.drain()
