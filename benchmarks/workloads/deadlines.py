"""What many waiting jobs with deadlines cost other work, and how fast they are boosted."""

from datetime import UTC, datetime, timedelta


def measure(bench):
    count = bench.size(100_000)

    def backlog(app):
        ship = app.task(name="ship", queue="later")(lambda order: None).using(deadline=24 * 3600)
        app.pause("later")
        return app.enqueue_many(ship.bind(order) for order in range(count))

    yield from bench.drain_beside(f"{count:,} waiting deadlines", backlog)

    with bench.app() as app:
        with app.testing(bench.url, now=datetime.now(UTC) - timedelta(hours=18)):  # so that each is due for a boost
            handles = backlog(app)
        seconds = bench.drain(app)
        assert all(app.get(handle.id).priority > 0 for handle in handles[:: count // 100 + 1])
    yield f"{count:,} jobs due for a boost together", count / seconds, "boosts/s"
