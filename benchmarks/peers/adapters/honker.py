"""The adapter for honker."""

from contextlib import asynccontextmanager

import honker
from probe import PATH, SETTINGS, note, note_async

database = honker.open(PATH)
queue = database.queue("q")
task = queue.task(name="job", store_result=False)(note_async)


def in_one_transaction(jobs):
    with database.transaction() as transaction:
        for job in jobs:
            queue.enqueue(job, tx=transaction)


@asynccontextmanager
async def producer():
    yield {"one": queue.enqueue, "bulk": in_one_transaction} if "batch" in SETTINGS else {"one": task}


async def bare_loop():
    changes = database.update_events()
    while True:
        while claimed := queue.claim_batch("bench", SETTINGS["batch"]):
            for job in claimed:
                note(job.payload)
            queue.ack_batch([job.id for job in claimed], "bench")
        await anext(changes)


async def work():
    await (bare_loop() if "batch" in SETTINGS else database.run_workers(**SETTINGS))
