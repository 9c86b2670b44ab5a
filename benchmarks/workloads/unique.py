"""Enqueueing jobs with keys, beside the same jobs without."""

import asyncio

from harness import empty

_PRODUCERS = 100


def measure(bench):
    jobs = bench.size(20_000)

    def one_at_a_time(app, task):
        return bench.calls_a_second(task.enqueue, 0.5)

    def from_many_coroutines(app, task):
        async def produce(first):
            for number in range(first, jobs, _PRODUCERS):
                await task.aenqueue(number)

        async def produce_all():
            await asyncio.gather(*map(produce, range(_PRODUCERS)))

        with bench.stopwatch() as seconds:
            asyncio.run(produce_all())
        return jobs / seconds()

    def in_bulk(app, task):
        with bench.stopwatch() as seconds:
            app.enqueue_many(task.bind(number) for number in range(jobs))
        return jobs / seconds()

    for way in (one_at_a_time, from_many_coroutines, in_bulk):
        rates = {}
        for unique in (False, True):
            with bench.app() as app:
                rates[unique] = way(app, app.task(empty, unique=unique))
        what = f"unique enqueue, {way.__name__.replace('_', ' ')}"
        yield what, rates[True], "jobs/s"
        yield f"{what}, against plain", 100 * rates[True] / rates[False], "%"

    for mode in ("keep", "debounce"):
        with bench.app() as app:
            keyed = app.task(empty).using(key="one", on_conflict=mode, delay=3600)
            yield f"repeats of one key, {mode}", bench.calls_a_second(keyed.enqueue, 0.5), "calls/s"
            assert app.counts()["scheduled"] == 1
