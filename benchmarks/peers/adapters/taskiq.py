"""The adapter for Taskiq."""

import asyncio
from contextlib import asynccontextmanager

from probe import SETTINGS, URL, note_async
from taskiq.receiver import Receiver
from taskiq.serializers import ORJSONSerializer
from taskiq_redis import RedisStreamBroker

broker = RedisStreamBroker(URL).with_serializer(ORJSONSerializer())
task = broker.register_task(note_async, "job")


@asynccontextmanager
async def producer():
    await broker.startup()
    yield {"one": task.kiq}
    await broker.shutdown()


async def work():
    broker.is_worker_process, slots = True, SETTINGS["concurrency"]
    await Receiver(broker, validate_params=False, max_async_tasks=slots, max_prefetch=slots).listen(asyncio.Event())
