"""A worker in its own process: idle, and at the head of a small and a huge backlog."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

WORKER = """
import sys, duly
app = duly.App(sys.argv[1], namespace=sys.argv[2])
app.task(name="plain")(lambda number: None)
app.work(grace=0)
"""


@contextmanager
def worker(bench, app):
    process = subprocess.Popen([sys.executable, "-c", WORKER, bench.url, app.core.client.namespace])
    try:
        while not app.workers():
            time.sleep(0.01)
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def cpu_seconds(pid):
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def measure(bench):
    with bench.app() as app, worker(bench, app) as pid:
        time.sleep(0.5)
        before = cpu_seconds(pid)
        time.sleep(4)
        yield "idle worker: CPU", 100 * (cpu_seconds(pid) - before) / 4, "% of a core"
        yield "idle worker: memory", megabytes(pid), "MB"
    for jobs in (bench.size(100_000), bench.size(1_000_000)):
        with bench.app() as app:
            task = app.task(name="plain")(lambda number: None)
            for start in range(0, jobs, 10_000):
                app.enqueue_many(task.bind(number) for number in range(start, min(start + 10_000, jobs)))
            with worker(bench, app) as pid:
                began, first = time.perf_counter(), app.counts()["done"]
                while (done := app.counts()["done"]) < bench.size(90_000):
                    time.sleep(0.05)
                yield f"backlog of {jobs:,}: drain", (done - first) / (time.perf_counter() - began), "jobs/s"
                yield f"backlog of {jobs:,}: worker's memory", megabytes(pid), "MB"
