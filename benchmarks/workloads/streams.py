"""One job's stream, from a worker process to a reader in another."""

import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import median, quantiles

import duly

WORKER = """
import sys, time, duly
app = duly.App(sys.argv[1], namespace=sys.argv[2])

@app.task(name="count", max_stream=2**30)
def count(items: int) -> None:
    job = duly.current()
    for number in range(items):
        job.emit({"index": number, "text": "token"})

@app.task(name="acount", max_stream=2**30)
async def acount(items: int) -> None:
    job = duly.current()
    for number in range(items):
        await job.aemit({"index": number, "text": "token"})

@app.task(name="tick")
def tick(items: int, rate: int) -> None:
    job, began = duly.current(), time.monotonic()
    for number in range(items):
        if (pause := began + number / rate - time.monotonic()) > 0:
            time.sleep(pause)
        job.emit(time.time())

app.work(grace=0)
"""


@contextmanager
def worker(bench, app):
    with subprocess.Popen([sys.executable, "-c", WORKER, bench.url, app.core.client.namespace]) as process:
        try:
            list(app.send("tick", {"items": 20, "rate": 100}).stream(timeout=30))
            yield
        finally:
            process.terminate()


def measure(bench):
    items = bench.size(200_000)
    with bench.app() as app, worker(bench, app):
        for task, kind in (("count", "def"), ("acount", "async def")):
            with bench.stopwatch() as seconds:
                handle = app.send(task, {"items": items})
                assert sum(1 for _ in handle.stream()) == items
            yield f"from one `{kind}` handler to a live reader", items / seconds(), "items/s"

        with bench.stopwatch() as seconds:
            assert sum(1 for _ in handle.stream()) == items
        yield "reading a finished job's stream", items / seconds(), "items/s"

        for rate in (100, 20_000):
            handle = app.send("tick", {"items": max(bench.size(2 * rate), 2), "rate": rate})
            delays = [1000 * (time.time() - emitted) for emitted in handle.stream()]
            yield f"from emit to reader at {rate:,} items/s, median", median(delays), "ms"
            yield f"from emit to reader at {rate:,} items/s, 99th percentile", quantiles(delays, n=100)[-1], "ms"

    jobs = bench.size(5000)
    with bench.app() as app:

        @app.task
        def say(number: int) -> None:
            for _ in range(10):
                duly.current().emit(number)

        app.enqueue_many(map(say.bind, range(jobs)))
        yield "drain of jobs that emit ten items each", jobs / bench.drain(app), "jobs/s"
