"""Exporting, importing and moving a backlog, and the memory that takes."""

import tracemalloc
from tempfile import TemporaryDirectory, TemporaryFile

import duly


def mail(to: str, order: int) -> None:
    pass


def measure(bench):
    jobs = bench.size(60_000)
    with TemporaryDirectory() as folder, TemporaryFile() as file, bench.app() as source, bench.app() as target:
        _fill(source, jobs)
        with bench.stopwatch() as seconds:
            assert source.transfer.dump(file).jobs == jobs
        yield "export", jobs / seconds(), "jobs/s"

        file.seek(0)
        with bench.stopwatch() as seconds:
            target.transfer.load(file)
        assert target.counts()["ready"] == jobs
        yield "import", jobs / seconds(), "jobs/s"

        with duly.App(f"sqlite:///{folder}/jobs.db") as outgrown, bench.app() as new:
            _fill(outgrown, jobs)
            with bench.stopwatch() as seconds:
                outgrown.transfer.move(bench.url, new.core.client.namespace)
            assert (outgrown.counts()["ready"], new.counts()["ready"]) == (0, jobs)
        yield "move from SQLite", jobs / seconds(), "jobs/s"

    for size in (jobs // 10, jobs // 2):
        with bench.app() as source, bench.app() as target:
            _fill(source, size)
            tracemalloc.start()
            source.transfer.move(bench.url, target.core.client.namespace)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        yield f"Python's peak memory in a move of {size:,} jobs", peak / 2**20, "MiB"


def _fill(app, jobs):
    task = app.task(mail)
    app.enqueue_many(task.bind(f"user{number}@example.com", number) for number in range(jobs))
