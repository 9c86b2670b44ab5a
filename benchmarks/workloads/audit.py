"""What the audit log costs. A drain includes chaining every entry, those of the enqueues too."""

import asyncio
from statistics import median

from harness import empty
from workloads.observing import computing, sleeping

_ROUNDS = 3


async def awaits(number: int) -> None:
    await asyncio.sleep(0.001)


def measure(bench):
    for what, handler, jobs in [
        ("jobs that compute for 1 ms", computing, 1000),
        ("`def` jobs that sleep for 1 ms", sleeping, 15_000),
        ("`async def` jobs that sleep for 1 ms", awaits, 15_000),
    ]:
        rounds = [
            [_drain_rate(bench, handler, bench.size(jobs), audit) for audit in (False, True)] for _ in range(_ROUNDS)
        ]
        off, on = map(median, zip(*rounds, strict=True))
        yield f"drain of {what}, audit off", off, "jobs/s"
        yield f"drain of {what}, audit on", on, "jobs/s"
        yield f"cost to the drain of {what}", 100 * (1 - on / off), "%"

    for audit in (False, True):
        with bench.app(audit=audit) as app:
            rate = bench.calls_a_second(app.task(empty).enqueue, 0.4)
            yield f"enqueue one at a time, audit {'on' if audit else 'off'}", rate, "jobs/s"

    with bench.app(audit=True) as app:
        handles = app.enqueue_many(map(app.task(empty).bind, range(bench.size(50_000))))
        bench.drain(app)
        app.audit.entries()
        with bench.stopwatch() as seconds:
            report = app.audit.verify()
        yield "verify", report.last / seconds(), "entries/s"
        with bench.stopwatch() as seconds:
            assert len(app.audit.entries(job=handles[0].id).entries) == 2
        yield "find one job's entries", 1000 * seconds(), "ms"


def _drain_rate(bench, handler, jobs, audit):
    with bench.app(audit=audit) as app:
        app.enqueue_many(map(app.task(handler).bind, range(jobs)))
        with bench.stopwatch() as seconds:
            app.work(burst=True)
            newest = app.audit.entries(1).entries
        assert app.counts()["done"] == jobs
        assert [entry.number for entry in newest] == [2 * jobs] * audit
    return jobs / seconds()
