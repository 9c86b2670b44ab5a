"""The tools that a workload is given: fresh apps on one store, and ways to time them.

A workload is a file in workloads/ with `measure(bench)`, which yields `(what, figure, unit)`.
"""

import secrets
import time
from contextlib import contextmanager
from statistics import median

import duly


def empty(number: int) -> None:
    pass


class Bench:
    """One store to measure on, and the factor by which to scale the number of jobs."""

    def __init__(self, kind, url, scale):
        self.kind = kind
        self.url = url
        self._scale = scale

    def size(self, usual):
        return max(1, round(usual * self._scale))

    def app(self, **options):
        """An app with default settings, in an empty namespace. Use it in a `with`."""
        app = duly.App(self.url, namespace=f"bench_{secrets.token_hex(4)}", **options)
        app.counts()
        return app

    @contextmanager
    def stopwatch(self):
        """Yields a function that gives the seconds that the block took."""
        began = time.perf_counter()
        yield lambda: ended - began
        ended = time.perf_counter()

    def drain(self, app, **options):
        """The seconds that one worker in this process takes to start, run all that is due, and stop."""
        with self.stopwatch() as seconds:
            app.work(burst=True, **options)
        return seconds()

    def calls_a_second(self, call, seconds=1.0):
        """Return how many times a second `call` can be called. Each call gets a new number."""
        number = 0
        for length in (seconds / 5, seconds):  # the first pass warms up
            first, began = number, time.perf_counter()
            while time.perf_counter() - began < length:
                call(number := number + 1)
        return (number - first) / (time.perf_counter() - began)

    def plain_drain_rate(self, prepare=None):
        """Jobs a second for empty `def` jobs. `prepare(app)` may first put other things in the same namespace."""
        jobs = self.size(50_000)
        with self.app() as app:

            @app.task
            def plain(number: int) -> None:
                pass

            if prepare:
                prepare(app)
            app.enqueue_many(plain.bind(number) for number in range(jobs))
            seconds = self.drain(app)
            assert app.counts(task=plain.name)["done"] == jobs
        return jobs / seconds

    def drain_beside(self, what, prepare):
        """Yield the rate of a plain drain, with and without the things that `prepare(app)` stores."""
        rates = [(self.plain_drain_rate(), self.plain_drain_rate(prepare)) for _ in range(3)]
        plain, beside = map(median, zip(*rates, strict=True))
        yield "plain drain", plain, "jobs/s"
        yield f"plain drain beside {what}", beside, "jobs/s"
        yield "that as a share of plain", 100 * beside / plain, "%"
