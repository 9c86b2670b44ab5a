"""The adapter for duly."""

import time
from contextlib import asynccontextmanager
from urllib.parse import urlencode

from probe import HANDLER, JOBS, SETTINGS, TRIAL, URL

import duly

app = duly.App(f"{URL}?{urlencode(SETTINGS)}" if SETTINGS else URL)
task = app.task(HANDLER, name="job")
work = app.work


@asynccontextmanager
async def producer():
    app.counts()
    yield {
        "one": task.enqueue,
        "concurrent": task.aenqueue,
        "bulk": lambda jobs: app.enqueue_many(map(task.bind, jobs)),
    }


def psyqueue():
    @app.task(name="bench")
    async def bench(i: int) -> dict:
        return {"ok": True}

    for number in range(JOBS):
        bench.enqueue(number)
    began = time.monotonic()
    app.work(burst=True, concurrency=10)
    seconds = time.monotonic() - began
    assert app.counts()["done"] == JOBS
    return JOBS / seconds


def steps():
    add = app.task(name="add")(lambda total: total + 1)

    @app.workflow(name="count")
    async def count(flow: duly.Flow) -> int:
        total = 0
        for _ in range(TRIAL["steps"]):
            total = await flow.run(add.bind(total))
        return total

    for runs in (min(8, JOBS), JOBS):  # the first pass warms up
        began = time.monotonic()
        handles = app.enqueue_many(count.bind() for _ in range(runs))
        app.work(burst=True)
        seconds = time.monotonic() - began
        assert all(handle.result(0) == TRIAL["steps"] for handle in handles)
    return JOBS * TRIAL["steps"] / seconds
