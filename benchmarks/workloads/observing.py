"""What the history, Prometheus and OpenTelemetry cost, on one worker process."""

import random
import threading
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from statistics import median

import httpx
from harness import empty
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased, TraceIdRatioBased
from workloads.inspection import milliseconds

import duly.web
from duly.client.jobs.queries import records
from duly.contrib import otel, prometheus
from duly.model.stats import MINUTE, Durations, RunStats

SAMPLERS = {"all": ALWAYS_ON, "1%": ParentBased(TraceIdRatioBased(0.01))}


def computing(number: int) -> None:
    until = time.thread_time() + 0.001
    while time.thread_time() < until:
        pass


def sleeping(number: int) -> None:
    time.sleep(0.001)


class Discarding(SpanExporter):
    def export(self, spans):
        return SpanExportResult.SUCCESS


@contextmanager
def providing(sampler):
    provider = TracerProvider(sampler)
    provider.add_span_processor(BatchSpanProcessor(Discarding(), max_queue_size=100_000))
    yield provider
    provider.shutdown()


@contextmanager
def traced(sampler, app):
    with providing(sampler) as provider:
        otel.instrument(app, tracer_provider=provider)
        yield


@contextmanager
def scraped(app):
    """Once a second, from the worker's own process: harder than any real scraper."""
    over = threading.Event()

    def scrape():
        prometheus.exposition(app)
        while not over.wait(1):
            prometheus.exposition(app)

    thread = threading.Thread(target=scrape)
    thread.start()
    yield
    over.set()
    thread.join()


def rate(bench, handler, jobs, observed=nullcontext):
    """Jobs are sent ten at a time, so that they do not all share one trace."""
    with bench.app() as app, observed(app):
        task = app.task(handler)
        for start in range(0, jobs, 10):
            app.enqueue_many(map(task.bind, range(start, min(start + 10, jobs))))
        seconds = bench.drain(app)
        assert sum(point.done for point in app.history.series()) == jobs
    return jobs / seconds


def rate_with_bare_spans(bench, handler, jobs, sampler):
    """The floor: duly traces nothing, and the handler opens one span with no parent, attributes or links."""
    with providing(sampler) as provider:
        tracer = provider.get_tracer("floor")

        def spanned(number: int) -> None:
            with tracer.start_as_current_span("job"):
                handler(number)

        return rate(bench, spanned, jobs)


def costs(bench, kind, handler, jobs):
    plain = median(rate(bench, handler, jobs) for _ in range(3))
    yield f"drain of {kind}", plain, "jobs/s"
    rates = {"scraping": rate(bench, handler, jobs, scraped)}
    for share, sampler in SAMPLERS.items():
        rates[f"tracing, {share} sampled"] = rate(bench, handler, jobs, partial(traced, sampler))
        if handler is sleeping:
            rates[f"a bare SDK span instead, {share} sampled"] = rate_with_bare_spans(bench, handler, jobs, sampler)
    for how, observed in rates.items():
        yield f"{kind}: cost of {how}", 100 * (1 - observed / plain), "%"


def reading(bench):
    """With 200 queues that have all been busy for a whole day. The number of workers leaves no mark on the records."""
    times = Durations.of([25_000] * 12_357)
    tally = RunStats({"done": 12_345, "retry": 12}, times, times)
    with bench.app() as app:
        now = app.core.client.clock() // MINUTE * MINUTE
        for ago in (*range(0, 1440, 30), *range(60)):
            with bench.stopwatch() as writing:
                tallies = {(now - ago * MINUTE, f"queue {number}", "task"): tally for number in range(200)}
                app.core.client.run(app.core.ports.store_stats(tallies))
        yield "a worker's write to the history, for 200 queues", writing() * 1000, "ms"
        for what, read in (
            ('`history.by_queue("hour")`', lambda _: app.history.by_queue("hour")),
            ('`history.by_queue("day")`', lambda _: app.history.by_queue("day")),
            ('`history.series("hour")`', lambda _: app.history.series("hour")),
            ("a scrape", lambda _: prometheus.exposition(app)),
        ):
            yield f"{what}, with 200 queues", 1000 / bench.calls_a_second(read, 0.2), "ms"


def busy_task(median):
    """A thousand runs, whose times spread over three powers of ten."""
    waited, ran = ([round(median * random.lognormvariate(0, 1)) for _ in range(1000)] for _ in range(2))
    ids = [random.randbytes(12).hex() for _ in range(3)]
    return RunStats({"done": 990, "retry": 10}, Durations.of(waited), Durations.of(ran), [(1, id) for id in ids], ids)


def reading_tasks(bench, tasks):
    """With tasks that have all been busy for a whole day. One in twenty got slower 20 minutes ago."""
    usual, slow = [busy_task(200_000) for _ in range(50)], busy_task(600_000)
    with bench.app() as app:
        now, writes = app.core.client.clock() // MINUTE * MINUTE, []
        for ago in (*range(1380, 0, -60), *range(55, -1, -5)):
            sums = {
                (now - ago * MINUTE, "default", f"shop.task_{n}"): random.choice(usual) if n % 20 or ago > 20 else slow
                for n in range(tasks)
            }
            with bench.stopwatch() as writing:
                app.core.client.run(app.core.ports.store_stats(sums))
            writes.append(writing())
        yield f"a worker's write to the history, for {tasks:,} tasks", 1000 * sum(writes) / len(writes), "ms"
        stored = sum(len(record.value) for record in app.core.client.run(records("history:tasks:")))
        yield f"the stored history of {tasks:,} tasks", stored / 1e6, "MB"
        transport = httpx.WSGITransport(duly.web.wsgi(app, auth=duly.web.OPEN))
        with httpx.Client(transport=transport, base_url="http://localhost") as client:
            for what, read in (
                ("`history.recent_attempts()`", lambda: app.history.recent_attempts()),
                ('`history.tasks("day")`', lambda: app.history.tasks("day")),
                ("the Tasks page", lambda: client.get("/tasks").raise_for_status()),
                ("the Tasks page, by a percentile", lambda: client.get("/tasks?sort=run-p95").raise_for_status()),
                ("its day", lambda: client.get("/tasks?span=day").raise_for_status()),
                ("its day, by a percentile", lambda: client.get("/tasks?span=day&sort=run-p95").raise_for_status()),
                ("a task's day", lambda: client.get("/task?span=day&name=shop.task_0").raise_for_status()),
            ):
                yield f"{what}, with {tasks:,} tasks", milliseconds(read), "ms"


def measure(bench):
    yield from costs(bench, "jobs that compute for 1 ms", computing, bench.size(1000))
    yield from costs(bench, "jobs that sleep for 1 ms", sleeping, bench.size(10_000))
    yield from costs(bench, "empty jobs", empty, bench.size(10_000))
    yield from reading(bench)
    for tasks in (100, 1000):
        yield from reading_tasks(bench, tasks)
