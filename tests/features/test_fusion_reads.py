"""A batch's keeper does not read the same large members again and again."""

import pytest

import duly
from duly.model.rows import Row


@pytest.fixture
def bytes_read():
    """Counts the bytes of the jobs that the keepers of an app's batch tasks are given."""
    sizes = []

    def counting(keeper):
        def keep(turn):
            procedure, answer = keeper(turn), None
            while True:
                try:
                    request = procedure.send(answer)
                except StopIteration:
                    return
                answer = yield request
                rows = [row for found in answer.reads for row in found if isinstance(row, Row)]
                sizes.extend(len(row.notes) + len(row.body or b"") for row in rows)

        return keep

    def watch(app):
        keepers = app.core.hooks.keepers
        keepers.update({kind: counting(keeper) for kind, keeper in keepers.items() if kind.startswith("batch of ")})
        return sizes

    return watch


def test_a_line_of_large_members_is_read_only_a_few_times(app, jobs, bytes_read):
    counts, part = [], "x" * 60_000

    @app.batch(size=4, window=5)
    def gather(parts: list[str]) -> None:
        counts.append(len(parts))

    sizes = bytes_read(app)
    app.enqueue_many(gather.using(meta={"note": part}).bind(part) for _ in range(202))
    jobs.advance(5)
    assert counts == [4] * 50 + [2]
    assert sum(sizes) < 3 * 202 * 2 * len(part)


def test_a_full_batch_still_goes_out_after_large_members(app, jobs):
    counts = []

    @app.batch(size=50, window=5)
    def gather(parts: list[str]) -> None:
        counts.append(len(parts))

    app.core.max_size = 1_300_000
    app.enqueue_many([gather.bind("x" * 1_200_000)] * 3 + [gather.bind("x")] * 99)
    jobs.drain()
    assert counts == [1, 1, 50, 50]


def test_members_that_wait_for_a_newer_worker_are_not_read_again(app, jobs, url, namespace, bytes_read):
    @app.batch(size=5, window=5, name="gather")
    def gather(parts: list[str]) -> None: ...

    with duly.App(url, namespace=namespace) as newer, newer.testing(url, now=jobs.now):
        task = newer.batch(size=5, window=5, name="gather", version=2)(gather.__wrapped__)
        newer.enqueue_many(task.using(meta={"note": "x" * 10_000}).bind("") for _ in range(100))
    sizes = bytes_read(app)
    jobs.advance(600)
    assert len(sizes) < 200
