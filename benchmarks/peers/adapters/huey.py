"""The adapter for huey."""

from contextlib import asynccontextmanager

from huey import CySqliteHuey, PostgresHuey, RedisHuey, SqliteHuey
from probe import PATH, SETTINGS, URL, note

if URL.startswith("redis"):
    huey = RedisHuey("q", results=False, url=URL, acks=False)
elif URL.startswith("postgres"):
    huey = PostgresHuey("q", results=False, dsn=URL)
elif "fsync" in SETTINGS:
    huey = SqliteHuey("q", results=False, filename=PATH, fsync=SETTINGS["fsync"])
else:
    huey = CySqliteHuey("q", results=False, filename=PATH, pragmas={"synchronous": SETTINGS["synchronous"]})
task = huey.task(name="job")(note)


@asynccontextmanager
async def producer():
    yield {"one": task}


def work():
    huey.create_consumer(workers=SETTINGS["threads"], periodic=False, initial_delay=0.01, max_delay=0.01).run()
