"""`within` and `complete` commit a job together with the caller's own rows."""

import asyncio
import sqlite3
from contextlib import closing, suppress

import pytest

import duly
from support.jobs import counts

pytestmark = pytest.mark.stores("sqlite", "postgres")


class Shop:
    """The application's own table, in the database that holds the jobs."""

    def __init__(self, kind, url, table):
        self.kind, self.url, self.table = kind, url, table
        self.insert = f"insert into {table} values (1)"
        with self.connect() as connection:
            connection.execute(f"create table {table} (id integer)")
            connection.commit()

    def connect(self):
        if self.kind == "sqlite":
            return closing(sqlite3.connect(self.url.removeprefix("sqlite:///")))
        import psycopg

        return closing(psycopg.connect(self.url))

    async def aconnect(self):
        import psycopg

        return await psycopg.AsyncConnection.connect(self.url)

    def orders(self):
        with self.connect() as connection:
            return connection.execute(f"select count(*) from {self.table}").fetchone()[0]


@pytest.fixture
def shop(app, store_kind, url, namespace):
    app.counts()
    return Shop(store_kind, url, f"orders_{namespace}")


@pytest.fixture
def double(app):
    @app.task
    def double(number: int) -> int:
        return number * 2

    return double


@pytest.mark.parametrize("job_first", [False, True])
def test_jobs_exist_if_and_only_if_the_callers_rows_do(app, jobs, shop, double, job_first):
    with shop.connect() as connection:
        for end in (connection.rollback, connection.commit):
            if not job_first:
                connection.execute(shop.insert)
            inside = double.within(connection)
            handles = [inside.enqueue(1), *app.enqueue_many([inside.bind(2), inside.using(delay=5).bind(3)])]
            if job_first:
                connection.execute(shop.insert)
            assert counts(app) == {}
            end()
    assert (shop.orders(), jobs.advance(5)) == (1, 3)
    assert [handle.result() for handle in handles] == [2, 4, 6]


def test_a_savepoint_takes_its_job_with_it(app, shop, double):
    with shop.connect() as connection:
        kept = double.within(connection).enqueue(1)
        connection.execute("savepoint attempt")
        double.within(connection).enqueue(2)
        connection.execute("rollback to savepoint attempt")
        with pytest.raises(duly.InvalidValue):
            double.within(connection).enqueue("three")
        connection.commit()
    assert [job.id for job in app.jobs()] == [kept.id]


def test_a_waiting_worker_runs_the_job_once_it_is_committed(app, shop, double):
    async def story():
        async with app.worker():
            with shop.connect() as connection:
                handle = await double.within(connection).aenqueue(4)
                connection.commit()
            return await handle.aresult(20)

    assert asyncio.run(story()) == 8


def test_complete_commits_with_the_handlers_rows_so_the_effect_happens_once(app, shop):
    done = []
    app.on("job.done")(done.append)

    @app.task(retry=duly.Retry(5, base=0))
    def order() -> int:
        job = duly.current()
        with shop.connect() as connection:
            connection.execute(shop.insert)
            job.complete(connection, job.attempt)
            if job.attempt == 1:
                raise OSError("before the commit")
            connection.commit()
        raise OSError("after the commit")

    handle = order.enqueue()
    app.work(burst=True)
    assert (handle.result(0), shop.orders(), counts(app), len(done)) == (2, 1, {"done": 1}, 1)


def test_complete_raises_once_the_job_is_cancelled(app, jobs, shop):
    raised = []

    @app.task
    def order():
        job = duly.current()
        app.cancel(job.id)
        with shop.connect() as connection:
            connection.execute(shop.insert)
            try:
                job.complete(connection)
                connection.commit()
            except duly.LeaseLost as error:
                raised.append(error)

    order.enqueue()
    jobs.drain()
    assert (len(raised), shop.orders(), counts(app)) == (1, 0, {"cancelled": 1})


def test_a_job_can_complete_and_enqueue_its_successor_in_one_commit(app, jobs, shop, double):
    @app.task
    async def first() -> str:
        with shop.connect() as connection:
            handle = await double.within(connection).aenqueue(5)
            await duly.current().acomplete(connection, handle.id)
            connection.commit()

    handle = first.enqueue()
    assert jobs.drain() == 2
    assert double.handle(handle.result()).result() == 10


@pytest.mark.stores("postgres")
def test_an_async_connection_enqueues_and_completes(app, shop):
    @app.task(retry=duly.Retry(1, base=0))
    async def order() -> int:
        job = duly.current()
        async with await shop.aconnect() as connection, connection.transaction() as transaction:
            await connection.execute(shop.insert)
            await job.acomplete(transaction, job.attempt)
            assert job.attempt == 2
        return -1

    async def story():
        async with app.worker(), await shop.aconnect() as connection:
            with pytest.raises(duly.InvalidOption, match="aenqueue"):
                order.within(connection).enqueue()
            with suppress(KeyError):
                async with connection.transaction():
                    await order.within(connection).aenqueue()
                    raise KeyError
            async with connection.transaction():
                [handle] = await app.aenqueue_many([order.within(connection).bind()])
            return await handle.aresult(20)

    assert (asyncio.run(story()), shop.orders(), counts(app)) == (2, 1, {"done": 1})


def refusals(app, jobs, connection):
    """What `within` and `complete` say about this connection."""
    task = app.task(lambda: duly.current().complete(connection), name="finish", retry=0)
    with pytest.raises(duly.InvalidOption) as caught:
        task.within(connection).enqueue()
    handle = task.enqueue()
    assert jobs.drain() == 1
    return str(caught.value), app.get(handle.id).error.message


def test_a_connection_to_another_database_is_refused(app, jobs, store_kind, url, namespace, tmp_path):
    if store_kind == "sqlite":
        other, why = sqlite3.connect(tmp_path / "other.db"), "only with rows in the same file"
    else:
        import psycopg

        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"create database {namespace}")
        other, why = psycopg.connect(url, dbname=namespace), "Pass a connection to that database"
    with closing(other):
        assert all(why in message for message in refusals(app, jobs, other))


def test_something_that_is_no_connection_is_refused(app, jobs):
    assert all("got a builtins.object" in message for message in refusals(app, jobs, object()))


def test_one_enqueue_many_takes_one_transaction(app, shop, double):
    with shop.connect() as connection, pytest.raises(duly.InvalidOption, match="same transaction"):
        app.enqueue_many([double.bind(1), double.within(connection).bind(2)])
