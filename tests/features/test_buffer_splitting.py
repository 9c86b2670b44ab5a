"""A bad item, or another tenant's, does not harm the rest of a buffer's batch."""

import sqlite3
from contextlib import closing

import pytest

import duly


class Sink:
    def __init__(self, bad):
        self.bad, self.calls, self.taken = set(bad), 0, []

    def __call__(self, items):
        self.calls += 1
        data = [item.data for item in items]
        items.clear()
        if self.bad.intersection(data):
            raise ValueError
        self.taken += data


def fill(buffer, count):
    for number in range(count):
        buffer.add(number)


@pytest.mark.parametrize("in_file", [False, True])
def test_only_the_bad_items_are_set_aside(tmp_path, in_file):
    sink, path = Sink([0, 1, 17]), tmp_path / "buffer.db" if in_file else None
    with duly.Buffer(sink, size=None, interval=None, retries=duly.Retry(1, base=60), path=path) as buffer:
        fill(buffer, 30)
        assert (buffer.flush(), sink.calls, buffer.flush()) == (0, 1, 27)
        assert [item.data for item in buffer.failed()] == [0, 1, 17]
    assert sink.taken == [n for n in range(30) if n not in sink.bad]
    if in_file:
        with duly.Buffer(sink, path=path) as again:
            assert (len(again), len(again.failed())) == (0, 3)


def test_a_service_that_is_down_gets_few_calls():
    sink = Sink(range(500))
    with duly.Buffer(sink, size=None, interval=None, retries=0) as buffer:
        fill(buffer, 500)
    assert (len(buffer.failed()), sink.calls <= 12) == (500, True)


def test_closing_sends_all_but_the_bad_item_though_retries_are_left():
    sink = Sink([1])
    with duly.Buffer(sink, size=4, retries=duly.Retry(50, base=60)) as buffer:
        fill(buffer, 10)
    assert ([item.data for item in buffer.failed()], len(sink.taken)) == ([1], 9)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("restarts", [False, True])
def test_each_tenants_items_become_a_job_of_that_tenant(app, jobs, tmp_path, restarts):
    seen, path = {}, tmp_path / "buffer.db"

    @app.task
    def record(items: list[duly.Item[int]]) -> None:
        seen[duly.current().tenant] = [item.data for item in items]

    @app.task
    def view(number: int) -> None:
        buffer.add(number)

    with duly.Buffer(Sink(range(9)) if restarts else record, interval=None, path=path) as buffer:
        for number, tenant in enumerate(["a", "b", None, "a"]):
            view.using(tenant=tenant).enqueue(number)
        jobs.drain()
    duly.Buffer(record, path=path).close()
    jobs.drain()
    assert seen == {"a": [0, 3], "b": [1], None: [2]}


def test_a_file_of_format_1_opens(tmp_path):
    sink, path = Sink([]), tmp_path / "buffer.db"
    with closing(sqlite3.connect(path)) as file, file:
        file.execute(
            "CREATE TABLE duly_buffer (id TEXT PRIMARY KEY, owner INTEGER NOT NULL, time INTEGER NOT NULL, retries "
            "INTEGER NOT NULL DEFAULT 0, failed INTEGER NOT NULL DEFAULT 0, data TEXT NOT NULL) WITHOUT ROWID"
        )
        file.execute("INSERT INTO duly_buffer (id, owner, time, data) VALUES ('a', 1, 1, '7')")
    with duly.Buffer(sink, path=path) as buffer:
        buffer.add(8)
    assert sink.taken == [7, 8]
