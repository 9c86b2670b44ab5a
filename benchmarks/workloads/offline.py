"""What `offline=` costs while the store is up, and how fast jobs enter and leave the local file."""

from tempfile import TemporaryDirectory

from harness import empty

import duly


def refuse(exchange, send):
    raise duly.StoreUnavailable("the benchmark has cut the line.")


def measure(bench):
    with bench.app() as app:
        plain = bench.calls_a_second(app.task(empty).enqueue, 0.5)
    with (
        TemporaryDirectory() as folder,
        bench.app(offline=duly.Offline(f"{folder}/outbox.db", auto_sync=False, capacity=10**6)) as app,
    ):
        task, store = app.task(empty), app.core.client.store
        yield "enqueue with the store up, against plain", 100 * bench.calls_a_second(task.enqueue, 0.5) / plain, "%"
        store.interceptor = refuse
        task.enqueue(0)
        yield "enqueue to the file, one at a time", bench.calls_a_second(task.enqueue, 0.5), "jobs/s"
        app.enqueue_many(task.bind(number) for number in range(bench.size(10_000)))
        store.interceptor = None
        with bench.stopwatch() as seconds:
            pushed = app.offline.push()
        yield "push", pushed / seconds(), "jobs/s"
