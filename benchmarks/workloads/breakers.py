"""Jobs behind a circuit breaker, on one worker process."""

import duly


def measure(bench):
    plain = bench.plain_drain_rate()
    yield "plain drain", plain, "jobs/s"

    jobs, calls, down = bench.size(30_000), [], False
    with bench.app() as app:

        @app.task(breaker=duly.Breaker("service", reset=3600), retry=0)
        def call(number: int) -> None:
            calls.append(number)
            if down:
                raise ConnectionError

        app.enqueue_many(map(call.bind, range(jobs)))
        closed = jobs / bench.drain(app)
        assert app.counts()["done"] == jobs
        yield "drain behind a closed breaker", closed, "jobs/s"
        yield "the same, as a share of the plain drain", 100 * closed / plain, "%"

        calls, down = [], True
        app.enqueue_many(map(call.bind, range(jobs)))
        seconds = bench.drain(app)
        held = app.counts()["held"]
        assert held == jobs - len(calls)
        yield "calls that a backlog makes to a service that is down", len(calls), "calls"
        yield "setting that backlog aside", held / seconds, "jobs/s"

        down = False
        app.breakers.reset("service")
        yield "draining it once the breaker closes", held / bench.drain(app), "jobs/s"
        assert app.counts()["done"] == jobs + held
