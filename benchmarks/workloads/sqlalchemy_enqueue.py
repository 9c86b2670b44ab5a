"""An enqueue and a commit through a SQLAlchemy session, beside adding one row of the application's and a commit."""

import asyncio
import secrets
import time
from contextlib import contextmanager
from statistics import median

from harness import empty
from sqlalchemy import create_engine, make_url
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

_DRIVERS = {
    "sqlite": ["sqlite+pysqlite", "async sqlite+aiosqlite"],
    "postgres": ["postgresql+psycopg", "postgresql+psycopg2", "async postgresql+psycopg", "async postgresql+asyncpg"],
}


def measure(bench):
    class Base(DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = f"orders_{secrets.token_hex(4)}"
        id: Mapped[int] = mapped_column(primary_key=True)
        number: Mapped[int]

    def in_sync(url, task):
        engine = create_engine(url)
        Base.metadata.create_all(engine)
        for number in range(rounds):
            with timed(rows), Session(engine) as session:
                with timed(bare_rows):
                    session.add(Order(number=number))
                    session.flush()
                session.commit()
            with timed(jobs), Session(engine) as session:
                with timed(bare_jobs):
                    task.within(session).enqueue(number)
                session.commit()
        engine.dispose()

    async def in_async(url, task):
        engine = create_async_engine(url)
        for number in range(rounds):
            with timed(rows):
                async with AsyncSession(engine) as session:
                    with timed(bare_rows):
                        session.add(Order(number=number))
                        await session.flush()
                    await session.commit()
            with timed(jobs):
                async with AsyncSession(engine) as session:
                    with timed(bare_jobs):
                        await task.within(session).aenqueue(number)
                    await session.commit()
        await engine.dispose()

    rounds = bench.size(1000)
    for driver in _DRIVERS.get(bench.kind, ()):
        rows, jobs, bare_rows, bare_jobs = [], [], [], []  # rows and jobs take turns, so that both meet the same noise
        url = make_url(bench.url).set(drivername=driver.removeprefix("async "))
        with bench.app() as app:
            task = app.task(empty)
            asyncio.run(in_async(url, task)) if driver.startswith("async") else in_sync(url, task)
            assert app.counts()["ready"] == rounds
        row, job = median(rows), median(jobs)
        yield f"{driver}: add and commit", row * 1e6, "µs"
        yield f"{driver}: enqueue and commit", job * 1e6, "µs"
        yield f"{driver}: enqueue against add", job / row, "times"
        yield f"{driver}: the same without the commits", median(bare_jobs) / median(bare_rows), "times"


@contextmanager
def timed(seconds):
    began = time.perf_counter()
    yield
    seconds.append(time.perf_counter() - began)
