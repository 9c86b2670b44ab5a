"""What the history, Prometheus and OpenTelemetry cost, on one worker process."""

import threading
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from statistics import median

from harness import empty
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased, TraceIdRatioBased

from duly.contrib import otel, prometheus
from duly.model.stats import MINUTE, JobStats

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
    tally = JobStats({"done": 12_345, "retry": 12})
    for times in (tally.waited, tally.ran):
        times.observe([25_000] * 12_357)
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


def measure(bench):
    yield from costs(bench, "jobs that compute for 1 ms", computing, bench.size(1000))
    yield from costs(bench, "jobs that sleep for 1 ms", sleeping, bench.size(10_000))
    yield from costs(bench, "empty jobs", empty, bench.size(10_000))
    yield from reading(bench)
