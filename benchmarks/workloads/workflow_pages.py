"""The dashboard's pages of workflows and groups, from request to HTML, in a store that has all of their large cases."""

import logging

import httpx
from workloads.inspection import fill_store, milliseconds

import duly
import duly.web

QUEUE = "queue 0"  # where `fill_store` puts half of its jobs, so that the runs have to be searched for


class Shop:
    """An app with a workflow of each shape, and the steps that fill its store."""

    def __init__(self, app):
        go = app.signal("go", int)

        @app.task(name="add", queue=QUEUE, retry=0)
        def add(number: int) -> int:
            if number < 0:
                raise duly.Abort("a negative number")
            return number + 1

        @app.workflow(name="order", queue=QUEUE)
        async def order(flow: duly.Flow, number: int) -> None:
            """One run in a hundred dies, and half of the others wait."""
            await flow.run(add.bind(number if number % 100 else -1))
            if number % 2:
                await flow.wait(go, key=str(number))

        @app.workflow(name="long", queue=QUEUE)
        async def long(flow: duly.Flow, branches: int) -> None:
            async def branch(total):
                for _ in range(4):
                    total = await flow.run(add.bind(total), undo=add.bind(total))

            await flow.all(branch(number) for number in range(branches))
            await flow.wait(go, key="long")

        self.app, self.add, self.order, self.long = app, add, order, long

    def add_runs(self, runs):
        self.app.enqueue_many(self.order.bind(number) for number in range(runs))
        self.app.work(burst=True)

    def add_long_run(self, steps):
        handle = self.long.enqueue(max(1, steps // 4))
        self.app.work(burst=True)
        return handle.id

    def add_group(self, members):
        """Add a group whose members no worker has counted yet. One in a thousand will die, and the rest wait."""
        later = self.add.using(delay=86_400)
        with self.app.group() as group:
            group.add_many(later.bind(number) if number % 1000 else self.add.bind(-1) for number in range(members))
        return group.id


def times(app, addresses):
    """Yield the time of the slowest page of each name."""
    transport = httpx.WSGITransport(duly.web.wsgi(app, auth=duly.web.OPEN))
    with httpx.Client(transport=transport, base_url="http://localhost") as client:
        for what, pages in addresses.items():
            yield what, max(milliseconds(lambda at=at: client.get(at).raise_for_status()) for at in pages), "ms"


def pages_of_runs(run, steps):
    return {
        "the list of runs": [f"/workflows?state={state}" for state in ("", "stalled", "dead", "active", "done")],
        f"a run of {steps:,} steps": [f"/workflows/{run}?step={step}" for step in (0, steps // 2, steps)],
    }


def pages_of_groups(group, note=""):
    return {f"the list of groups{note}": ["/groups"], f"a group{note}": [f"/groups/{group}"]}


def measure(bench):
    logging.getLogger("duly").setLevel(logging.CRITICAL)  # the deaths are deliberate
    with bench.app() as app:
        shop, steps = Shop(app), bench.size(10_000)
        shop.add_runs(bench.size(100_000))
        run = shop.add_long_run(steps)
        fill_store(app, "done", bench.size(1_000_000))
        yield from times(app, pages_of_runs(run, steps))
        group = shop.add_group(bench.size(1_000_000))
        yield from times(app, pages_of_groups(group, ", before a worker has counted the members"))
        app.work(burst=True)
        yield from times(app, pages_of_groups(group))
