"""The adapter for PgQueuer."""

import json
from contextlib import asynccontextmanager

import asyncpg
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager
from probe import SETTINGS, URL, note


async def no_reset(connection):
    """By default, each return to the pool costs a round trip."""


@asynccontextmanager
async def producer():
    async with asyncpg.create_pool(URL, reset=no_reset) as pool:
        queries = Queries(AsyncpgPoolDriver(pool))
        if await pool.fetchval("select to_regclass('pgqueuer') is null"):
            await queries.install()

        def one(job):
            return queries.enqueue("job", json.dumps(job).encode())

        def bulk(jobs):
            return queries.enqueue(["job"] * len(jobs), [json.dumps(job).encode() for job in jobs], [0] * len(jobs))

        yield {"one": one, "concurrent": one, "bulk": bulk}


async def work():
    async def handle(job):
        note(json.loads(job.payload))

    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(URL))))
    manager.entrypoint("job")(handle)
    await manager.run(**SETTINGS)
