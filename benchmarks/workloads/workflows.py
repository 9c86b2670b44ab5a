"""Workflows of empty steps, run by one worker process. Each shape is timed at two sizes, to show how its cost grows."""

import duly


def measure(bench):
    runs = bench.size(2000)
    yield f"{runs:,} workflows of 10 steps", many(bench, runs, 10), "steps/s"
    for steps in (bench.size(500), bench.size(5000)):
        yield f"one workflow, {steps:,} steps in sequence", many(bench, 1, steps), "steps/s"
    for steps in (bench.size(5000), bench.size(50_000)):
        yield f"one workflow, a fan-out of {steps:,}", _fan_out(bench, steps), "steps/s"
    for branches in (bench.size(500), bench.size(5000)):
        yield f"one workflow, {branches:,} branches of 4 steps", _branches(bench, branches), "steps/s"
    branches = bench.size(5000)
    yield f"one workflow, {branches:,} branches of 4 steps, 50 at a time", _branches(bench, branches, 50), "steps/s"
    for runs in (bench.size(10_000), bench.size(100_000)):
        yield from _waiting(bench, runs)


def many(bench, runs, steps):
    """The time includes enqueueing."""
    with bench.app() as app:
        add = app.task(_add)

        @app.workflow
        async def count(flow: duly.Flow) -> int:
            total = 0
            for _ in range(steps):
                total = await flow.run(add.bind(total))
            return total

        with bench.stopwatch() as seconds:
            handles = app.enqueue_many(count.bind() for _ in range(runs))
            app.work(burst=True)
        assert (handles[-1].result(0), app.counts()["done"]) == (steps, runs * (steps + 1))
    return runs * steps / seconds()


def _fan_out(bench, steps):
    with bench.app() as app:
        add = app.task(_add)

        @app.workflow
        async def fan(flow: duly.Flow) -> int:
            return sum(await flow.all(add.bind(number) for number in range(steps)))

        handle = fan.enqueue()
        seconds = bench.drain(app)
        assert handle.result(0) == steps * (steps + 1) // 2
    return steps / seconds


def _branches(bench, branches, limit=None):
    with bench.app() as app:
        add = app.task(_add)

        @app.workflow
        async def tree(flow: duly.Flow) -> int:
            async def branch(total):
                for _ in range(4):
                    total = await flow.run(add.bind(total))
                return total

            return sum(await flow.all((branch(0) for _ in range(branches)), limit=limit))

        handle = tree.enqueue()
        seconds = bench.drain(app)
        assert handle.result(0) == 4 * branches
    return 4 * branches / seconds


def _waiting(bench, runs):
    with bench.app() as app:
        go = app.signal("go")

        @app.workflow
        async def wait(flow: duly.Flow, key: int) -> None:
            await flow.wait(go, key=str(key), timeout=3600)

        app.enqueue_many(wait.bind(key) for key in range(runs))
        yield f"{runs:,} workflows: start and wait", runs / bench.drain(app), "workflows/s"
        woken = range(0, runs, max(1, runs // 1000))
        for key in woken:
            go.send(str(key))
        yield f"{runs:,} workflows: wake {len(woken):,}", len(woken) / bench.drain(app), "workflows/s"
        assert (app.counts()["done"], app.counts()["held"]) == (len(woken), runs - len(woken))


def _add(total: int) -> int:
    return total + 1
