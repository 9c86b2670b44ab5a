"""The event buffer, within one process."""

import asyncio
import logging
import sqlite3
import threading
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest

import duly
from support.waiting import wait_until

BY_HAND = {"size": None, "interval": None, "retries": duly.Retry(3, base=3600)}


class Sink:
    """Takes batches. It fails while `error` is set, and blocks while `open` is not."""

    def __init__(self):
        self.batches, self.calls, self.error = [], [], None
        self.open = threading.Event()
        self.open.set()

    def __call__(self, items):
        self.calls.append([(item.data, item.retries) for item in items])
        self.open.wait()
        if self.error:
            raise self.error
        self.batches.append([item.data for item in items])


@pytest.fixture
def sink():
    return Sink()


@pytest.fixture(params=["in memory", "with a path"])
def make(request, sink, tmp_path):
    def make(send=sink, **options):
        path = tmp_path / "events.db" if request.param == "with a path" else None
        return stack.enter_context(duly.Buffer(send, **BY_HAND | {"path": path} | options))

    with ExitStack() as stack:
        yield make
        sink.error = None
        sink.open.set()


def fill(buffer, values):
    return [buffer.add(value) for value in values]


def listen(buffer, pattern):
    events = []
    buffer.on(pattern)(events.append)
    return events


def test_batches_go_at_their_size_and_the_rest_at_close(make, sink):
    buffer = make(size=3)
    fill(buffer, range(7))
    wait_until(lambda: len(buffer) == 1)
    assert sink.batches == [[0, 1, 2], [3, 4, 5]]
    buffer.close()
    assert (sink.batches[2:], len(buffer), buffer.flush()) == ([[6]], 0, 0)
    with pytest.raises(duly.DulyError, match="closed"):
        buffer.add(7)


def test_a_batch_goes_once_an_item_has_waited_for_the_interval(make):
    waited = []
    buffer = make(lambda items: waited.append(datetime.now(UTC) - items[0].time), interval=0.05)
    for sent in (1, 2):
        buffer.add("click")
        wait_until(lambda: len(waited) == sent)  # noqa: B023
    assert min(waited).total_seconds() >= 0.045


@pytest.mark.parametrize("change", [{"size": 2}, {"interval": 0.001}])
def test_configure_applies_to_items_that_are_already_waiting(make, sink, change):
    buffer = make()
    fill(buffer, "ab")
    buffer.configure(**change)
    wait_until(lambda: sink.batches == [["a", "b"]])


def test_remove_and_clear(make, sink):
    buffer = make()
    _, second, _ = fill(buffer, "abc")
    assert (buffer.remove(second), buffer.remove(second), buffer.remove("nothing")) == (True, False, False)
    assert (buffer.flush(), sink.batches) == (2, [["a", "c"]])
    fill(buffer, "de")
    assert (buffer.clear(), len(buffer), buffer.flush()) == (2, 0, 0)
    buffer.close()
    assert len(make()) == 0


def test_add_does_not_wait_for_a_send_and_clear_stops_its_retry(make, sink):
    buffer = make(size=1)
    sink.open.clear()
    first = buffer.add("a")
    wait_until(lambda: sink.calls)
    buffer.add("b")
    assert (len(buffer), buffer.remove(first), buffer.flush(timeout=0.01), buffer.clear()) == (2, False, 0, 2)
    sink.error = OSError()
    sink.open.set()
    assert (buffer.flush(), len(buffer), sink.calls) == (0, 0, [[("a", 0)]])


@pytest.mark.parametrize("error", [OSError(), SystemExit(), asyncio.CancelledError()])
def test_a_failed_send_keeps_its_items_in_order_and_counts_a_retry_on_each(make, sink, error):
    buffer = make()
    fill(buffer, "ab")
    sink.error = error
    assert buffer.flush() == 0
    buffer.add("c")
    sink.error = None
    assert buffer.flush() == 3
    assert sink.calls[-1] == [("a", 1), ("b", 1), ("c", 0)]


def test_sends_back_off_until_items_are_set_aside_and_those_can_be_put_back(make, sink):
    pauses = []
    buffer = make(size=2, retries=duly.Retry(2, delay=lambda failures, error: pauses.append(failures) or 0.001))
    sink.error = OSError()
    ids = fill(buffer, "ab")
    wait_until(lambda: len(pauses) == 3)
    assert [(item.id, item.retries) for item in buffer.failed()] == [(ids[0], 3), (ids[1], 3)]
    assert (len(buffer), len(sink.calls), pauses) == (0, 3 + 2, [1, 2, 3])  # whole, and then each alone
    sink.error = None
    buffer.configure(size=None)
    buffer.add("c")
    assert (buffer.retry(ids[1]), buffer.retry(), buffer.retry("nothing"), buffer.flush()) == (1, 1, 0, 3)
    assert (sink.calls[-1], buffer.failed()) == ([("a", 0), ("b", 0), ("c", 0)], [])


def test_nothing_is_sent_during_a_back_off(make, sink):
    buffer = make(size=1, capacity=5)
    errors, sink.error = listen(buffer, "buffer.error"), OSError()
    buffer.add(0)
    wait_until(lambda: errors)
    buffer.configure(interval=0.001)
    fill(buffer, range(4))
    with pytest.raises(duly.BufferFull):
        buffer.add(5)
    sink.error = None
    buffer.flush()
    assert [call[0][1] for call in sink.calls] == [0, 1, 0, 0, 0, 0]


def test_set_aside_items_are_bounded_and_none_is_dropped(make, sink):
    buffer = make(capacity=2, retries=duly.Retry(0, base=3600))
    sink.error = OSError()
    for values in ("ab", "cd"):
        fill(buffer, values)
        buffer.flush()
    assert ([item.data for item in buffer.failed()], len(buffer)) == (["a", "b"], 2)


def test_a_full_buffer_raises_and_keeps_what_it_has(make, sink):
    buffer = make(capacity=2)
    fill(buffer, "ab")
    with pytest.raises(duly.BufferFull, match="when_full"):
        buffer.add("c")
    assert (buffer.flush(), sink.batches) == (2, [["a", "b"]])


def test_drop_oldest_evicts_first_in_first_out_and_says_so(make, sink, caplog):
    buffer = make(capacity=2, when_full="drop_oldest")
    evictions = listen(buffer, "buffer.evicted")
    fill(buffer, "abcde")
    buffer.close()
    assert ([event.data["item"].data for event in evictions], sink.batches) == (["a", "b", "c"], [["d", "e"]])
    assert sum(record.args[0] for record in caplog.records if record.levelname == "WARNING") == 3
    assert len(make()) == 0


@pytest.mark.parametrize("relief", ["flush", "clear", "close"])
def test_a_blocked_add_waits_for_room(make, relief):
    buffer, outcome = make(capacity=1, when_full="block"), []
    buffer.add("a")

    def add():
        try:
            outcome.append(bool(buffer.add("b")))
        except duly.DulyError:
            outcome.append(False)

    thread = threading.Thread(target=add)
    thread.start()
    thread.join(0.02)
    assert outcome == []
    getattr(buffer, relief)()
    thread.join()
    assert outcome == [relief != "close"]


def test_many_threads_lose_and_reorder_nothing(make, sink):
    buffer = make(size=7, capacity=50, when_full="block")
    threads = [threading.Thread(target=fill, args=(buffer, [[t, n] for n in range(300)])) for t in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        buffer.flush()
        thread.join()
    buffer.close()
    sent = [value for batch in sink.batches for value in batch]
    assert [[n for t, n in sent if t == thread] for thread in range(4)] == [list(range(300))] * 4


def test_a_send_may_use_its_own_buffer(make):
    sent = []

    def send(items):
        sent.extend(item.data for item in items)
        if sent == ["a"]:
            buffer.add("b")
            buffer.flush()

    buffer = make(send)
    buffer.add("a")
    buffer.flush()
    wait_until(lambda: sent == ["a", "b"])


def test_async_sends_share_a_loop_and_async_callers_have_async_methods(make):
    loops = []

    async def send(items):
        await asyncio.sleep(0)
        loops.append(asyncio.get_running_loop())

    async def main():
        async with make(send) as buffer:
            await buffer.aadd(1)
            assert await buffer.aflush() == 1
            await buffer.aadd(2)

    asyncio.run(main())
    assert (len(loops), len(set(loops)), loops[0].is_closed()) == (2, 1, True)


def test_events_and_logs_say_what_happened_and_logs_never_show_data(make, sink, caplog):
    caplog.set_level(logging.DEBUG, "duly")
    buffer = make(capacity=1, when_full="drop_oldest")
    events = listen(buffer, "buffer.*")

    @buffer.on("buffer.error")
    def careless(event):
        raise ValueError(event.data["error"].message)

    ids = fill(buffer, ["hunter2", "hunter2"])
    sink.error = ValueError("cannot send hunter2")
    buffer.flush()
    sink.error = None
    buffer.flush()
    buffer.configure(size=1)
    buffer.add("hunter2")
    wait_until(lambda: len(events) == 7)
    assert [event.name[7:] for event in events[:5]] == ["added", "evicted", "added", "error", "flushed"]
    assert events[0].data == {"id": ids[0], "count": 1}
    assert (events[3].data["error"].type, events[4].data["trigger"]) == ("ValueError", "manual")
    assert caplog.messages[:3] == [
        f"buffer added item {ids[0]}, and holds 1",
        f"buffer evicted item {ids[0]}",
        f"buffer added item {ids[1]}, and holds 1",
    ]
    levels = [record.levelname for record in caplog.records]
    assert levels == ["DEBUG", "DEBUG", "DEBUG", "WARNING", "ERROR", "ERROR", "INFO", "DEBUG", "DEBUG"]
    assert any("sent 1 items" in line and "ms (size)" in line for line in caplog.messages[-2:])
    assert "hunter2" not in repr([(record.msg, record.args) for record in caplog.records]) + repr(events[1])


def test_a_log_handler_may_wait_for_a_thread_that_uses_the_buffer(make, monkeypatch):
    buffer, stuck = make(capacity=1, when_full="drop_oldest"), []

    class Shipper(logging.Handler):
        def emit(self, record):
            thread = threading.Thread(target=len, args=[buffer])
            thread.start()
            thread.join(10)
            stuck.append(thread.is_alive())

    monkeypatch.setattr(logging.getLogger("duly"), "handlers", [Shipper()])
    fill(buffer, "ab")
    assert stuck == [False]


def test_close_outlasts_a_brief_failure_and_hands_back_what_it_cannot_send(sink, caplog):
    with duly.Buffer(sink, **BY_HAND) as buffer:
        buffer.on("buffer.error")(lambda event: setattr(sink, "error", None))
        sink.error = OSError()
        buffer.add("a")
    assert sink.batches == [["a"]]
    with duly.Buffer(sink, size=None, retries=1) as buffer:
        sink.error = OSError()
        buffer.add("b")
    assert [item.data for item in buffer.failed()] == ["b"]
    assert "closed with 1 items unsent" in caplog.text


def test_the_next_buffer_finds_items_as_they_were_left(sink, tmp_path):
    options = BY_HAND | {"path": tmp_path / "events.db", "retries": duly.Retry(1, base=3600)}
    sink.error = OSError()
    with duly.Buffer(sink, **options) as buffer:
        spent = buffer.add({"text": "a\0é"})
        buffer.flush()
        buffer.add("b")
    sink.error, before = None, buffer.failed()
    with duly.Buffer(sink, **options) as buffer:
        assert [(item.id, item.data, item.retries) for item in buffer.failed()] == [(spent, {"text": "a\0é"}, 2)]
        assert buffer.failed() == before
        assert (buffer.flush(), sink.calls[-1]) == (1, [("b", 1)])


def test_buffers_that_share_a_path_each_send_their_own(sink, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    with duly.Buffer(sink, **BY_HAND, path=tmp_path / "events.db") as first:
        first.add("a")
        with duly.Buffer(sink, **BY_HAND, path=tmp_path / "link" / "events.db") as second:
            second.add("b")
        assert sink.batches == [["b"]]
    assert sink.batches == [["b"], ["a"]]


def test_an_item_that_a_file_would_change_is_refused(sink, tmp_path):
    with duly.Buffer(sink, path=tmp_path / "events.db") as buffer:
        for value in (duly.Rate(1, per=1), float("nan"), object()):
            with pytest.raises(duly.InvalidValue):
                buffer.add(value)
        assert len(buffer) == 0


def test_an_add_that_cannot_be_written_raises_and_adds_nothing(sink, tmp_path):
    path = tmp_path / "events.db"
    with duly.Buffer(sink, **BY_HAND, path=path) as buffer, closing(sqlite3.connect(path)) as other:
        other.execute("begin immediate")
        with pytest.raises(duly.StoreUnavailable, match="locked"):
            buffer.add("a")
        other.rollback()
        buffer.add("b")
    assert sink.batches == [["b"]]


def test_a_path_that_cannot_be_used_raises_at_once(sink, tmp_path):
    with pytest.raises(duly.StoreError, match="does not exist"):
        duly.Buffer(sink, path=tmp_path / "missing" / "events.db")
    (notes := tmp_path / "notes.txt").write_text("not a database " * 100)
    with pytest.raises(duly.StoreError, match="not a database"):
        duly.Buffer(sink, path=notes)
    assert notes.read_text() == "not a database " * 100


@pytest.mark.parametrize(
    "options",
    [{"size": 0}, {"interval": 0}, {"capacity": None}, {"retries": -1}, {"when_full": "drop"}, {"path": ""}],
    ids=str,
)
def test_a_bad_option_raises_where_it_is_written(sink, options):
    with pytest.raises(duly.InvalidOption, match=next(iter(options))):
        duly.Buffer(sink, **options)
    with pytest.raises(duly.InvalidOption, match=next(iter(options))):
        duly.Buffer(sink).configure(**options)


def test_a_task_takes_the_batches_as_jobs(app, jobs):
    seen = []

    @app.task
    def record(items: list[duly.Item[dict[str, int]]]) -> None:
        seen.extend((item.id, item.data) for item in items)

    with duly.Buffer(record, size=2) as buffer:
        ids = fill(buffer, [{"n": n} for n in range(3)])
    assert (seen[:], jobs.drain()) == ([], 2)
    assert seen == [(id, {"n": n}) for n, id in enumerate(ids)]
