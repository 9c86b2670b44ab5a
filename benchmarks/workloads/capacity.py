"""The server's own CPU time for each job, from its enqueue to its deletion, and so how many jobs one core can carry."""

import asyncio
import time
from functools import partial

import psycopg
from cpu import seconds_of, server_pid

from duly.runtime.procedures import Request

ARGUMENT = {"to": "someone@example.com", "subject": "Welcome aboard", "body": "x" * 30}
_PAUSE = 0.001  # long enough for the worker to store one outcome, and be idle again, before the next job


def empty(argument: dict) -> None:
    pass


def in_bulk(app, task, jobs):
    for start in range(0, jobs, 1000):
        app.enqueue_many(task.bind(ARGUMENT) for _ in range(min(1000, jobs - start)))
    app.work(burst=True)


def singly_to_a_backlog(app, task, jobs):
    for _ in range(jobs):
        task.enqueue(ARGUMENT)
    app.work(burst=True)


def singly_to_an_idle_worker(app, task, jobs):
    async def trickle():
        async with app.worker():
            for _ in range(jobs):
                await task.aenqueue(ARGUMENT)
                await asyncio.sleep(_PAUSE)

    asyncio.run(trickle())
    app.work(burst=True)


SHAPES = {
    "enqueued in bulk, workers busy": (in_bulk, 100_000),
    "enqueued singly, workers busy": (singly_to_a_backlog, 10_000),
    "enqueued singly, a worker idle": (singly_to_an_idle_worker, 2500),
}


def carry(bench, shape, app):
    """Enqueue jobs, run them and prune them. Return how many there were."""
    send, usual = SHAPES[shape]
    send(app, app.task(empty), jobs := bench.size(usual))
    while any(app.counts().values()):
        if not app.core.client.batcher.call(Request(prune=1000)).pruned:
            time.sleep(0.05)
    return jobs


def measure(bench):
    if bench.kind == "sqlite":
        return
    cpu = partial(seconds_of, server_pid(bench.url))
    for shape in SHAPES:
        with bench.app(keep=0.5) as app:
            _clean_up(bench)
            before = cpu()
            jobs = carry(bench, shape, app)
            _clean_up(bench)
            each = (cpu() - before) / jobs
        yield f"{shape}: the server's CPU", each * 1e6, "µs a job"
        yield f"{shape}: one core carries", 1 / max(each, 1e-9), "jobs/s"


def _clean_up(bench):
    """Have PostgreSQL do now the work that it would leave for later, so that it is counted."""
    if bench.kind == "postgres":
        with psycopg.connect(bench.url, autocommit=True) as connection:
            tables = connection.execute("select relid::regclass::text from pg_stat_user_tables")
            connection.execute(f"vacuum {', '.join(name for (name,) in tables)}")
            connection.execute("checkpoint")
