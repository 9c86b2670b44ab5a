"""Jobs that pass through limits, on one worker process."""

import duly

KEYS = 1000


def measure(bench):
    plain = bench.plain_drain_rate()
    yield "plain drain", plain, "jobs/s"

    enqueued, drained = _rates(bench, duly.Limit(concurrency=100), bench.size(40_000))
    yield "bulk enqueue under a limit", enqueued, "jobs/s"
    yield "drain through one limit of 100", drained, "jobs/s"
    yield "the same, as a share of the plain drain", 100 * drained / plain, "%"

    _, drained = _rates(bench, duly.Limit(concurrency=1), bench.size(20_000))
    yield "drain through one limit of 1", drained, "jobs/s"

    _, drained = _rates(bench, duly.Limit(ordered=True), bench.size(1000))
    yield "drain of one line in strict order", drained, "jobs/s"

    _, drained = _rates(bench, duly.Limit(ordered=True, by="key"), bench.size(20_000))
    yield "drain of 1,000 keys in strict order", drained, "jobs/s"

    _, drained = _rates(bench, duly.Limit(rate=duly.Rate(1_000_000)), bench.size(10_000))
    yield "drain through a rate that is never reached", drained, "jobs/s"

    _, drained = _rates(bench, duly.Limit(rate=duly.Rate(10**9), cost="key"), bench.size(10_000))
    yield "the same, with costs from 0 to 999", drained, "jobs/s"

    _, drained = _rates(bench, duly.Limit(concurrency=50_000, cost="key"), bench.size(10_000))
    yield "drain through a limit of 50,000, with those costs", drained, "jobs/s"


def _rates(bench, limit, jobs):
    ran = []
    with bench.app() as app:

        @app.task(limit=limit)
        def limited(key: int, number: int) -> None:
            ran.append(number)

        with bench.stopwatch() as enqueueing:
            app.enqueue_many(limited.bind(number % KEYS, number) for number in range(jobs))
        seconds = bench.drain(app)
        assert app.counts()["done"] == len(ran) == jobs
    if limit.ordered:
        assert sorted(ran, key=lambda number: number % KEYS) == sorted(range(jobs), key=lambda number: number % KEYS)
    return jobs / enqueueing(), jobs / seconds
