"""The queues that are compared on each store, with their versions and settings."""

from dataclasses import dataclass, field

PACKAGES = {
    "bullmq": ["bullmq@6.9.0", "ioredis@6.2.0"],
    "celery": ["celery[redis]==5.7.0", "hiredis==3.5.0"],
    "dbos": ["dbos==3.9.0"],
    "honker": ["honker==0.5.0"],
    "huey": ["huey==3.6.1", "cysqlite==0.4.0", "redis", "hiredis==3.5.0", "psycopg[binary]"],
    "pgqueuer": ["pgqueuer==1.6.0", "asyncpg==0.32.0"],
    "taskiq": ["taskiq==0.13.0", "taskiq-redis==1.2.4", "hiredis==3.5.0", "orjson==3.13.0"],
}

WORKLOADS = {
    "drain-async": "drain, `async def`",
    "drain-sync": "drain, `def`",
    "one": "enqueue, one at a time",
    "concurrent": "enqueue, 100 async producers",
    "bulk": "enqueue in bulk",
    "latency": "enqueue to start, median in ms",
    "psyqueue": "5,000 jobs at a concurrency of 10",
    "steps": "steps of many workflows",
    "sequence": "steps of one workflow, in sequence",
}


@dataclass(frozen=True)
class Entry:
    """One queue in the comparison."""

    name: str
    adapter: str
    workloads: str
    guarantee: str
    unfinished: str = ""
    """SQL, or Lua on Redis, that counts the jobs that are waiting or not yet acknowledged."""
    settings: dict = field(default_factory=dict)
    backlog: int = 5000
    """Enough for a drain of a second or so."""


def _duly(more="", **settings):
    workloads = f"drain-async drain-sync one concurrent bulk latency {more}"
    return Entry("duly", "duly", workloads, "at least once; keeps jobs and results", "", settings, 100_000)


def _huey(unfinished, **settings):
    return Entry("huey", "huey", "drain-sync one latency", "loses the job of a worker that dies", unfinished, settings)


_HONKER = "select count(*) from _honker_live"

GROUPS = {
    "sqlite": ("SQLite", [_duly(), _huey("select count(*) from task", threads=1, fsync=True)]),
    "sqlite-normal": (
        "SQLite, `synchronous=NORMAL`",
        [
            _duly(synchronous="normal"),
            _huey("select count(*) from task", threads=2, synchronous="normal"),
            Entry("honker", "honker", "drain-async one latency", "at least once", _HONKER, {"concurrency": 1}, 2000),
            Entry(
                "honker's bare loop",
                "honker",
                "drain-sync one bulk latency",
                "at least once; a loop over `claim_batch` and `ack_batch`, with no tasks or retries",
                _HONKER,
                {"batch": 1000},
                20_000,
            ),
        ],
    ),
    "redis": (
        "Redis",
        [
            _duly("psyqueue"),
            Entry(
                "BullMQ on Node",
                "bullmq",
                "drain-async one concurrent bulk latency psyqueue",
                "at least once",
                "return redis.call('llen', 'bull:q:wait') + redis.call('llen', 'bull:q:active')",
                {"concurrency": 100, "removeOnComplete": True},
                20_000,
            ),
            _huey("return redis.call('llen', 'huey.redis.q')", threads=1),
            Entry(
                "Taskiq",
                "taskiq",
                "latency",
                "at least once, on a stream",
                "return redis.call('xpending', 'taskiq', 'taskiq')[1]",
                {"concurrency": 100},
            ),
        ],
    ),
    "postgres": (
        "PostgreSQL",
        [
            _duly("steps sequence"),
            Entry(
                "PgQueuer",
                "pgqueuer",
                "drain-async one concurrent bulk latency",
                "at least once",
                "select count(*) from pgqueuer",
                {"batch_size": 1000},
                20_000,
            ),
            Entry(
                "huey",
                "huey",
                "one latency",
                "loses the job of a worker that dies",
                "select count(*) from huey_task",
                {"threads": 4},
            ),
            Entry(
                "DBOS", "dbos", "steps sequence", "stores each step's result; started with no queue", "", {"threads": 4}
            ),
        ],
    ),
}
