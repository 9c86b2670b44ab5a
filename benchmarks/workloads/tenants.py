"""Jobs that are shared out by tenant, on one worker process."""

import threading
import time

import duly

TENANTS = duly.Tenants(
    {"free": duly.Tier(weight=1), "pro": duly.Tier(weight=5)}, tier_of=lambda name: "pro" if name[-1] == "0" else "free"
)


def measure(bench):
    plain = bench.plain_drain_rate()
    yield "plain drain", plain, "jobs/s"
    yield "drain of one tenant", _rates(bench, 1)[1], "jobs/s"
    enqueued, drained = _rates(bench, 1000)
    yield "bulk enqueue for 1,000 tenants", enqueued, "jobs/s"
    yield "drain of 1,000 tenants", drained, "jobs/s"
    yield "the same, as a share of the plain drain", 100 * drained / plain, "%"
    yield "a newcomer's wait behind one tenant's backlog, at worst", 1000 * _newcomers_wait(bench), "ms"
    yield "slots that one tenant keeps busy with jobs of 50 ms", _use_of_slots(bench), "%"


def _rates(bench, tenants):
    jobs = bench.size(50_000)
    with bench.app(tenants=TENANTS) as app:

        @app.task
        def work(number: int) -> None:
            pass

        producers = [work.using(tenant=f"tenant {number}") for number in range(tenants)]
        with bench.stopwatch() as enqueueing:
            app.enqueue_many(producers[number % tenants].bind(number) for number in range(jobs))
        seconds = bench.drain(app)
        assert app.counts()["done"] == jobs
    return jobs / enqueueing(), jobs / seconds


def _newcomers_wait(bench):
    """From the call of `enqueue` to the start of the handler, for five tenants that come while the backlog drains."""
    jobs, waits, callers = bench.size(100_000), [], []
    with bench.app(tenants=TENANTS) as app:

        @app.task
        def first(since: float) -> None:
            waits.append(time.perf_counter() - since)

        @app.task
        def flood(number: int) -> None:
            if number % (jobs // 10) == 0 and 0 < number <= jobs // 2:
                producer = first.using(tenant=f"new {number}")
                callers.append(threading.Thread(target=producer.enqueue, args=[time.perf_counter()]))
                callers[-1].start()

        app.enqueue_many(map(flood.using(tenant="flood").bind, range(jobs)))
        bench.drain(app)
        for caller in callers:
            caller.join()
    assert len(waits) == len(callers)
    return max(waits)


def _use_of_slots(bench):
    spans = []
    with bench.app(tenants=TENANTS) as app:

        @app.task
        def work(number: int) -> None:
            began = time.perf_counter()
            time.sleep(0.05)
            spans.append((began, time.perf_counter()))

        app.enqueue_many(map(work.using(tenant="alone").bind, range(32 * 20)))
        bench.drain(app, concurrency=32)
    whole = max(ended for _, ended in spans) - min(began for began, _ in spans)
    return 100 * sum(ended - began for began, ended in spans) / (32 * whole)
