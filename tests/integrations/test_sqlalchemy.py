"""Transactions through SQLAlchemy. Each test is a coroutine that runs on every driver, sync or async."""

import asyncio
import inspect
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as aio

import duly
from support.jobs import counts

DRIVERS = {
    "sqlite": ["pysqlite", "async aiosqlite"],
    "postgres": ["psycopg", "psycopg2", "async psycopg", "async asyncpg"],
}
every_driver = pytest.mark.parametrize("driver", [name for names in DRIVERS.values() for name in names])
postgres_drivers = pytest.mark.parametrize("driver", DRIVERS["postgres"])
sqlite_drivers = pytest.mark.parametrize("driver", DRIVERS["sqlite"])


async def done(value):
    """Return what a driver's call gives, awaiting it if the driver is async."""
    return await value if inspect.isawaitable(value) else value


class Shop:
    """The application's engine and its one table."""

    def __init__(self, url, driver, namespace):
        self.is_async = driver.startswith("async ")
        self.plain_url = sa.make_url(url)
        self.url = self.plain_url.set(drivername=f"{self.plain_url.drivername}+{driver.split()[-1]}")
        self.orders = sa.Table(f"orders_{namespace}", sa.MetaData(), sa.Column("id", sa.Integer))
        self.insert = self.orders.insert().values(id=1)
        name = "sqlite" if self.plain_url.drivername == "sqlite" else "postgresql+psycopg"
        self.outsider = sa.create_engine(self.plain_url.set(drivername=name), poolclass=sa.NullPool)
        self.orders.create(self.outsider)

    def rows(self):
        return self.scalar(sa.select(sa.func.count()).select_from(self.orders))

    def scalar(self, statement):
        with self.outsider.connect() as connection:
            return connection.scalar(statement)

    @asynccontextmanager
    async def open(self, way="session", url=None, **options):
        self.engine = engine = (aio.create_async_engine if self.is_async else sa.create_engine)(
            url or self.url, **options
        )
        if way == "connection":
            given = await done(engine.connect())
        elif way == "session":
            given = (aio.AsyncSession if self.is_async else orm.Session)(engine)
        elif self.is_async:
            given = aio.async_scoped_session(aio.async_sessionmaker(engine), asyncio.current_task)
        else:
            given = orm.scoped_session(orm.sessionmaker(engine))
        try:
            yield given
        finally:
            await done(given.close())
            await done(engine.dispose())

    async def call(self, target, name, *arguments):
        """The form of a call that suits the driver."""
        return await done(getattr(target, f"a{name}" if self.is_async else name)(*arguments))

    def enqueue(self, task, given, *arguments):
        return self.call(task.within(given), "enqueue", *arguments)


@pytest.fixture
def address(request, driver, tmp_path):
    if driver in DRIVERS["sqlite"]:
        return f"sqlite:///{tmp_path / 'shop.db'}"
    return request.getfixturevalue("postgres_server").url


@pytest.fixture
def app(address, namespace):
    with duly.App(address, namespace=namespace) as app:
        yield app


@pytest.fixture
def jobs(app, address):
    with app.testing(address) as jobs:
        app.counts()
        yield jobs


@pytest.fixture
def shop(address, driver, namespace):
    return Shop(address, driver, namespace)


@pytest.fixture
def double(app):
    @app.task
    def double(number: int) -> int:
        return number * 2

    return double


def story(test):
    """Make a test of a coroutine function."""

    def run(**fixtures):
        asyncio.run(test(**fixtures))

    run.__signature__ = inspect.signature(test)
    return run


@every_driver
@pytest.mark.parametrize("way", ["session", "scoped", "connection"])
@story
async def test_jobs_exist_if_and_only_if_the_rows_do(app, jobs, shop, double, way):
    handles = []
    async with shop.open(way) as given:
        inside = double.within(given)  # it outlasts each transaction
        for end in (given.rollback, given.commit):
            for row in ("none", "before", "after"):
                before = counts(app)
                if row == "before":
                    await done(given.execute(shop.insert))
                made = [await shop.call(inside, "enqueue", 1)]
                made += await shop.call(app, "enqueue_many", [inside.bind(2), inside.using(delay=5).bind(3)])
                if row == "after":
                    await done(given.execute(shop.insert))
                assert counts(app) == before
                await done(end())
                handles += made if end == given.commit else []
        await shop.call(inside, "enqueue", 4)  # and it is closed with no commit
    assert (shop.rows(), await jobs.aadvance(5)) == (2, 9)
    assert [handle.result() for handle in handles] == [2, 4, 6] * 3


@every_driver
@story
async def test_a_savepoint_takes_its_job_with_it(app, jobs, shop, double):
    async with shop.open() as session:
        kept = []
        for end in ("rollback", "commit", "rollback"):  # the first is the transaction's first statement
            savepoint = await done(session.begin_nested())
            handle = await shop.enqueue(double, session, 1)
            await done(session.execute(shop.insert))
            await done(getattr(savepoint, end)())
            kept += [handle.id] if end == "commit" else []
        await done(session.commit())
    assert ([job.id for job in app.jobs()], shop.rows()) == (kept, 1)


@every_driver
@story
async def test_keys_limits_workflows_and_signals_share_the_transaction(app, jobs, shop):
    paid, ran = app.signal("paid", str), []

    @app.task(limit=duly.Limit(concurrency=1, by="account", ordered=True))
    def sync(account: str, text: str) -> None:
        ran.append(text)

    @app.workflow
    async def order(flow: duly.Flow, key: str) -> str:
        return await flow.wait(paid, key=key)

    async with shop.open() as session:
        for end in (session.rollback, session.commit):
            keyed = sync.using(key="é%s")
            first = await shop.enqueue(keyed, session, "ada", f"100% {end.__name__}")
            again = await shop.enqueue(keyed, session, "ada", "a duplicate")
            assert (first.created, again.created, again.id) == (True, False, first.id)
            with pytest.raises(duly.DuplicateJob):
                await shop.enqueue(keyed.using(on_conflict="raise"), session, "ada", "refused")
            await shop.enqueue(sync, session, "ada", "second")
            flow = await shop.enqueue(order, session, "17")
            await shop.call(paid.within(session), "send", "17", end.__name__)
            await done(end())
    await jobs.adrain()
    assert (ran, flow.result(0)) == (["100% commit", "second"], "commit")


@every_driver
@story
async def test_complete_commits_with_the_handlers_rows(app, shop):
    @app.task(retry=duly.Retry(5, base=0))
    async def order() -> int:
        job = duly.current()
        async with shop.open() as session:
            await shop.call(job, "complete", session, job.attempt)
            await done(session.execute(shop.insert))
            if job.attempt > 1:
                await done(session.commit())
        raise OSError

    async with app.worker():
        assert await (await order.aenqueue()).aresult(20) == 2
    assert (shop.rows(), counts(app)) == (1, {"done": 1})


@every_driver
@story
async def test_in_autocommit_a_job_commits_at_once_as_a_row_does(app, shop, double):
    async with shop.open("connection", isolation_level="AUTOCOMMIT") as connection:
        await shop.enqueue(double, connection, 1)
        assert counts(app) == {"ready": 1}


@every_driver
@story
async def test_mistakes_are_named(app, shop, double, tmp_path, namespace):
    async def refusal(given):
        with pytest.raises(duly.InvalidOption) as caught:
            await shop.enqueue(double, given, 1)
        return str(caught.value)

    file = f"sqlite{'+aiosqlite' if shop.is_async else ''}:///{tmp_path / 'other.db'}"
    async with shop.open(url=file) as session:
        assert "can share a transaction only with rows in the same" in await refusal(session)
        assert "Pass the session" in await refusal(shop.engine)
    if shop.plain_url.drivername != "sqlite":
        async with shop.open(url=shop.url.set(database="template1")) as session:
            assert "Pass a connection to that database" in await refusal(session)
            assert await done(session.scalar(sa.select(1))) == 1
    assert "no single engine" in await refusal(aio.AsyncSession() if shop.is_async else orm.Session())
    async with shop.open("connection") as connection:
        if shop.is_async:
            with pytest.raises(duly.InvalidOption, match="aenqueue"):
                double.within(connection).enqueue(1)
    assert "closed" in await refusal(connection)
    assert counts(app) == {}


@pytest.mark.parametrize("driver", ["async aiosqlite", "async asyncpg"])
@story
async def test_a_session_event_enqueues_with_the_sync_call_under_an_async_session(app, shop, double):
    async with shop.open() as session:
        sa.event.listen(session.sync_session, "before_commit", lambda inner: double.within(inner).enqueue(1))
        await session.commit()
    assert counts(app) == {"ready": 1}


@postgres_drivers
@story
async def test_a_serialization_failure_is_sqlalchemys_own_error_without_the_jobs_data(app, shop, double):
    keyed = double.using(key="private")
    async with shop.open(isolation_level="REPEATABLE READ") as session:
        app.counts()
        await done(session.execute(shop.insert))
        keyed.enqueue(1)
        with pytest.raises(sa.exc.DBAPIError, match="could not serialize") as caught:
            await shop.enqueue(keyed, session, 2)
    assert "private" not in str(caught.value)


@postgres_drivers
@story
async def test_a_connection_that_the_server_ends_is_an_outage_and_is_replaced(app, shop, double):
    async with shop.open() as session:
        await shop.enqueue(double, session, 1)
        pid = await done(session.scalar(sa.func.pg_backend_pid()))
        assert shop.scalar(sa.text(f"select pg_terminate_backend({pid}, 5000)"))
        with pytest.raises(duly.StoreUnavailable):
            await shop.enqueue(double, session, 2)
        await done(session.rollback())
        kept = await shop.enqueue(double, session, 3)
        await done(session.commit())
    assert [job.id for job in app.jobs()] == [kept.id]


@sqlite_drivers
@story
async def test_after_a_deferred_begin_it_waits_for_another_writer(app, shop, double):
    app.counts()
    with shop.outsider.connect() as writer:
        async with shop.open(connect_args={"isolation_level": None}) as session:
            engine = getattr(shop.engine, "sync_engine", shop.engine)
            sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
            writer.execute(shop.insert)
            (later := threading.Timer(0.1, writer.commit)).start()
            await shop.enqueue(double, session, 1)
            later.join()
            assert counts(app) == {}
            await done(session.commit())
    assert counts(app) == {"ready": 1}


@pytest.mark.parametrize("driver", ["pysqlite"])
@pytest.mark.parametrize("way", ["session", "scoped"])
@story
async def test_a_session_that_has_sqlites_lock_does_not_wait_for_room(address, shop, way):
    with duly.App(address, backpressure={"default": duly.Backpressure(critical_depth=1)}) as app:
        task = app.task(lambda: None, name="task").using(wait_for_room=60)
        task.enqueue()
        async with shop.open(way) as session:
            session.execute(shop.insert)
            with pytest.raises(duly.QueueFull, match="SQLite's lock"):
                task.within(session).enqueue()


@pytest.mark.parametrize("driver", ["psycopg2", "async asyncpg", "async aiosqlite"])
@story
async def test_a_drivers_own_connection_will_do(app, jobs, address, driver, double):
    if driver == "psycopg2":
        import psycopg2.extras

        connection = psycopg2.connect(address, cursor_factory=psycopg2.extras.RealDictCursor)
        close = connection.close
    elif driver == "async asyncpg":
        import asyncpg

        pool = await asyncpg.create_pool(address, min_size=1, max_size=1)
        connection = await pool.acquire()

        async def close():
            await pool.release(connection)
            await pool.close()
    else:
        import aiosqlite

        connection = await aiosqlite.connect(address.removeprefix("sqlite:///"))
        close = connection.close
    try:
        inside = double.within(connection)
        for end in ("rollback", "commit"):
            owner = connection
            if driver == "async asyncpg":
                await (owner := connection.transaction()).start()
            handles = [await each.aenqueue(4) for each in (inside, inside.using(key="a"), inside.using(key="a"))]
            assert ([handle.created for handle in handles], counts(app)) == ([True, True, False], {})
            await done(getattr(owner, end)())
        if driver != "psycopg2":
            with pytest.raises(duly.InvalidOption, match="aenqueue"):
                inside.enqueue(1)
    finally:
        await done(close())
    assert (await jobs.adrain(), [handle.result() for handle in handles]) == (2, [8, 8, 8])
    with pytest.raises(duly.InvalidOption, match="closed"):
        await inside.aenqueue(1)


def test_no_library_is_imported_that_the_user_has_not(postgres_server, namespace, tmp_path):
    program = f"""if True:
        import sqlite3, sys, duly, psycopg
        url = {postgres_server.url!r}
        for url, connection in [("sqlite:///a.db", sqlite3.connect("a.db")), (url, psycopg.connect(url))]:
            duly.App(url, namespace={namespace!r}).task(lambda: None, name="a").within(connection).enqueue()
        print(*{{"sqlalchemy", "psycopg2", "asyncpg", "aiosqlite", "flask"}} & sys.modules.keys())
    """
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "\n"
