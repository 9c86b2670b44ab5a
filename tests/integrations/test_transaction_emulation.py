"""`within` and `complete` in a user's test, where the jobs are in a private store and the rows are not."""

import asyncio
import sqlite3
from contextlib import closing, suppress
from typing import Annotated

import pytest
import sqlalchemy as sa
from fastapi import Depends, FastAPI, HTTPException
from fastapi.testclient import TestClient
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as aio

import duly
from support.jobs import counts


@pytest.fixture
def app():
    with duly.App("postgresql://127.0.0.1:1/never_reached") as app:
        yield app


@pytest.fixture
def jobs(app):
    with app.testing() as jobs:
        yield jobs


@pytest.fixture
def engine():
    engine = sa.create_engine("sqlite://", poolclass=sa.StaticPool, connect_args={"check_same_thread": False})
    yield engine
    engine.dispose()


@pytest.fixture
def double(app):
    return app.task(lambda number: number * 2, name="double")


def test_a_routes_job_follows_its_session(app, jobs, engine, double):
    api = FastAPI()

    def open_session():
        with orm.Session(engine) as session:
            yield session

    @api.post("/{number}")
    def place(number: int, session: Annotated[orm.Session, Depends(open_session)]):
        double.within(session).enqueue(number)
        if number < 0:
            raise HTTPException(422)
        session.commit()

    assert [TestClient(api).post(path).status_code for path in ("/-1", "/4")] == [422, 200]
    jobs.assert_enqueued(double, 4)
    assert jobs.drain() == 1


def test_an_async_session_is_followed_too(app, jobs, double):
    async def scenario():
        engine = aio.create_async_engine("sqlite+aiosqlite://")
        async with aio.AsyncSession(engine) as session:
            for end in (session.rollback, session.commit):
                handle = await double.within(session).aenqueue(2)
                assert counts(app) == {}
                await end()
        await engine.dispose()
        return await jobs.adrain(), handle.result()

    assert asyncio.run(scenario()) == (1, 4)


def test_savepoints_and_keys_count_inside_a_transaction_that_the_test_rolls_back(app, jobs, engine, double):
    with engine.connect() as connection, connection.begin() as outer:
        with orm.Session(connection, join_transaction_mode="create_savepoint") as session:
            keyed = double.using(key="a").within(session)
            with suppress(KeyError), session.begin_nested():
                with session.begin_nested():
                    keyed.enqueue(1)
                raise KeyError
            with session.begin_nested():
                first = keyed.enqueue(2)
            again, beside = keyed.enqueue(3), double.enqueue(4)
            assert (first.created, again.created, again.id) == (True, False, first.id)
            assert counts(app) == {"ready": 1}
            session.commit()
        outer.rollback()
    assert (jobs.drain(), first.result(), beside.result()) == (2, 4, 8)


def test_complete_follows_the_handlers_session(app, jobs, engine):
    @app.task(retry=duly.Retry(3, base=0))
    def invoice() -> int:
        job = duly.current()
        with orm.Session(engine) as session:
            job.complete(session, job.attempt)
            if job.attempt == 2:
                session.commit()
        raise OSError

    handle = invoice.enqueue()
    assert (jobs.drain(), handle.result()) == (2, 2)


def test_a_bare_connection_is_told_what_the_test_needs(jobs, engine, double):
    with closing(sqlite3.connect(":memory:")) as plain, engine.connect() as wrapped:
        for connection in (plain, wrapped):
            with pytest.raises(duly.InvalidOption, match=r"app\.testing\(url\), or @pytest\.mark\.duly\(url=url\)"):
                double.within(connection).enqueue(1)


def test_what_redis_would_refuse_fails_the_test(engine):
    with duly.App("redis://127.0.0.1:1") as app, app.testing(), pytest.raises(duly.InvalidOption, match="in Redis"):
        app.task(lambda: None, name="task").within(orm.Session(engine))
