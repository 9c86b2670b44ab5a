"""What many schedules cost other work, how fast they fire, and how long a worker takes to check those in its code."""

from datetime import UTC, datetime, timedelta


def measure(bench):
    count = bench.size(10_000)

    def add(app):
        report = app.task(name="report")(lambda customer: None)
        for customer in range(count):
            app.schedules.add(f"report {customer}", report.bind(customer), every=3600)

    yield from bench.drain_beside(f"{count:,} schedules", add)

    with bench.app() as app:
        with app.testing(bench.url, now=datetime.now(UTC) - timedelta(minutes=61)):  # so that all are due
            add(app)
        seconds = bench.drain(app)
        assert app.counts()["done"] == count
    yield f"{count:,} schedules due together, fired and run", count / seconds, "jobs/s"

    with bench.app() as app:
        report = app.task(name="report")(lambda customer: None)
        for customer in range(count):
            app.cron("0 0 29 2 *", report.bind(customer), name=f"report {customer}")
        yield f"first start of a worker that declares {count:,}", 1000 * bench.drain(app), "ms"
        yield "each later start", 1000 * bench.drain(app), "ms"
