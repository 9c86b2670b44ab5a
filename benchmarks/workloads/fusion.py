"""Members fused into batches of 50 and run, by one worker process."""

import duly

_SIZE = 50


def measure(bench):
    for keys in (1, 1000):
        members = max(1, bench.size(50_000) // (keys * _SIZE)) * keys * _SIZE
        delivered = []
        with bench.app() as app:
            task = app.batch(size=_SIZE, window=60)(_handler(delivered))
            with bench.stopwatch() as seconds:
                app.enqueue_many(task.bind(number % keys, number) for number in range(members))
            what = f"fusion, {keys:,} key{'s' * (keys > 1)}"
            yield f"{what}: enqueue in bulk", members / seconds(), "members/s"
            yield f"{what}: fuse and run", members / bench.drain(app), "members/s"
        assert sorted(delivered) == list(range(members))
    yield _with_a_result_each(bench)


def _with_a_result_each(bench):
    members = max(1, bench.size(50_000) // _SIZE) * _SIZE
    with bench.app() as app:
        task = app.batch(size=_SIZE, window=60)(_double)
        handles = app.enqueue_many(task.bind(number) for number in range(members))
        rate = members / bench.drain(app)
        assert handles[-1].result(0) == 2 * (members - 1)
    return "fusion, a result for each item: fuse and run", rate, "members/s"


def _double(numbers: list[int]) -> duly.Each[int]:
    return duly.Each([2 * number for number in numbers])


def _handler(delivered):
    def gather(key: int, numbers: list[int]) -> None:
        delivered.extend(numbers)

    return gather
