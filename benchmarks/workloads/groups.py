"""Adding, draining and cancelling a group's members, beside the same jobs in no group."""

from harness import empty

import duly

_LINKS_PER_PAGE = 20


def measure(bench):
    members = bench.size(100_000)
    rates = {}
    for way in (_plain, _grouped):
        with bench.app() as app:
            task = app.task(empty)
            with bench.stopwatch() as seconds:
                way(app, (task.bind(number) for number in range(members)))
            rates[way] = members / seconds(), members / bench.drain(app)
            assert app.counts()["done"] == members
            assert [group.state for group in app.groups.list()] == ["done"] * (way is _grouped)
    for what, plain, grouped in zip(("add_many", "drain"), rates[_plain], rates[_grouped], strict=True):
        yield what, grouped, "jobs/s"
        yield f"{what}, against plain", 100 * grouped / plain, "%"

    with bench.app() as app, app.group() as group:
        task = app.task(empty)
        yield "add, one at a time", bench.calls_a_second(lambda number: group.add(task.bind(number)), 0.5), "jobs/s"

    with bench.app() as app:

        @app.task
        def fetch(page: int) -> None:
            first = page * _LINKS_PER_PAGE + 1
            duly.current().group.add_many(map(fetch.bind, range(first, min(first + _LINKS_PER_PAGE, members))))

        group = _grouped(app, [fetch.bind(0)])
        yield f"a crawl with {_LINKS_PER_PAGE} links to a page", members / bench.drain(app), "jobs/s"
        assert group.done == members

    with bench.app() as app:
        task = app.task(empty)
        group = _grouped(app, (task.bind(number) for number in range(members)))
        group.cancel()
        yield "cancel", members / bench.drain(app), "jobs/s"
        assert group.cancelled == members


def _plain(app, calls):
    app.enqueue_many(calls)


def _grouped(app, calls):
    with app.group() as group:
        group.add_many(calls)
    return group
