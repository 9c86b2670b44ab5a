"""A handler emits items, and any reader gets them in order until the job ends."""

import asyncio
import re
import threading

import pytest

import duly
from duly.features.remote import Done, Emitted, Held, RemoteWorker
from support.leftovers import callers_transaction, leftovers
from support.redis_servers import ask
from support.rows import record_keys, watch_changes
from support.waiting import wait_until

DAY = 24 * 3600


def emit_all(items):
    for item in items:
        duly.current().emit(item)


def described(stream):
    return [(item, stream.number, stream.attempt, stream.restarted) for item in stream]


def until(error, stream):
    """Return the items that come before the stream raises `error`."""
    items = []
    with pytest.raises(error):
        items.extend(stream)
    return items


def stream_keys(app):
    return [key for key in record_keys(app) if key.startswith("stream")]


@pytest.fixture
def say(app):
    @app.task(name="say", retry=0)
    def say(items: list, then: str = "") -> None:
        emit_all(items)
        if then == "fail":
            raise ValueError("no more words")
        if then == "cancel":
            app.cancel(duly.current().id)
        if then == "remove":
            app.remove(duly.current().id)

    return say


def test_a_late_reader_gets_every_item_and_can_skip_or_resume(jobs, say):
    items = ["one", {"two": [2.5, None]}, None, "line\nbreak"]
    handle = say.enqueue(items)
    jobs.drain()
    assert list(handle.stream()) == items
    assert list(handle.stream(after=3)) == items[3:]
    assert list(handle.stream(after=99)) == []
    next(first := handle.stream())
    assert list(handle.stream(after=first.cursor)) == items[1:]


def test_a_job_that_emits_nothing_has_an_empty_stream_and_stores_nothing(app, jobs, say):
    handle = say.enqueue([])
    jobs.drain()
    assert (list(handle.stream()), leftovers(app)) == ([], [])


def test_async_handlers_emit_and_async_readers_read(app, jobs):
    @app.task(name="talk")
    async def talk() -> None:
        duly.current().emit(1)
        await duly.current().aemit(2)

    async def main():
        handle = await talk.aenqueue()
        await jobs.adrain()
        return [item async for item in handle.astream()]

    assert asyncio.run(main()) == [1, 2]


def test_a_reader_can_tell_when_the_handler_has_begun_again(app, jobs):
    endings = [ValueError(), duly.Snooze(1), None]

    @app.task(name="talk", retry=duly.Retry(1, base=10, cap=10))
    def talk() -> None:
        emit_all("ab")
        if error := endings.pop(0):
            raise error

    stream = (handle := talk.enqueue()).stream()
    jobs.drain()
    assert until(TimeoutError, stream) == ["a", "b"]
    jobs.advance(60)
    assert described(stream) == [("a", 3, 2, True), ("b", 4, 2, False), ("a", 5, 2, True), ("b", 6, 2, False)]
    assert described(handle.stream(after=4)) == [("a", 5, 2, True), ("b", 6, 2, False)]
    assert described(handle.stream())[0] == ("a", 1, 1, False)


@pytest.mark.parametrize(("then", "error"), [("fail", duly.JobFailed), ("cancel", duly.JobCancelled)])
def test_a_job_that_is_not_done_raises_after_its_last_item(jobs, say, then, error):
    handle = say.enqueue([1, 2], then)
    jobs.drain()
    assert until(error, handle.stream()) == [1, 2]


@pytest.mark.parametrize("id", ["0" * 24, "not an id"])
def test_an_unknown_job_has_no_stream(app, id):
    assert until(duly.JobNotFound, app.handle(id).stream()) == []


def test_a_dead_job_that_is_retried_adds_to_its_stream(app, jobs, say):
    handle = say.enqueue(["x"], "fail")
    jobs.advance(30 * DAY)
    app.retry(handle.id)
    jobs.drain()
    assert until(duly.JobFailed, stream := handle.stream()) == ["x", "x"]
    assert (stream.attempt, stream.restarted) == (2, True)


@pytest.mark.parametrize("after", [-1, 1.0, True, None, "one", "1\n", "abc-1"])
def test_a_bad_position_is_refused_at_once(app, after):
    with pytest.raises(duly.InvalidOption, match="after must be"):
        app.handle("0" * 24).stream(after)


def test_a_cursor_does_not_lead_to_another_jobs_items(jobs, say):
    mine, other = say.enqueue(["mine"]), say.enqueue(["secret", "secret"])
    jobs.drain()
    assert list(mine.stream(after=f"{other.id}-1")) == ["mine"]


def test_an_item_that_cannot_be_stored_raises_and_spoils_no_other(app, jobs):
    @app.task(name="talk", max_stream=100, retry=0)
    def talk() -> None:
        job = duly.current()
        job.emit("first")
        with pytest.raises(duly.InvalidValue, match="cannot emit"):
            job.emit(object())
        with pytest.raises(duly.InvalidValue, match=r"over 100 bytes.*max_stream"):
            job.emit("x" * 95)
        job.emit(mutable := [2030])
        mutable.clear()

    handle = talk.enqueue()
    jobs.drain()
    assert list(handle.stream()) == ["first", [2030]]


def test_emitting_after_the_run_has_ended_raises(app, jobs):
    runs = []
    handle = app.task(name="talk")(lambda: runs.append(duly.current())).enqueue()
    jobs.drain()
    with pytest.raises(duly.LeaseLost):
        runs[0].emit("late")
    assert list(handle.stream()) == []


def test_a_run_whose_job_was_taken_away_writes_no_more(app, jobs):
    runs = []

    @app.task(name="talk", retry=0)
    def talk() -> None:
        runs.append(job := duly.current())
        job.emit(f"run {len(runs)}")
        if len(runs) == 1:
            app.dismiss(app.get(job.id).worker)
            with pytest.raises(duly.LeaseLost):
                emit_all(["stale", "stale"])
            runs.append("raised")

    handle = talk.enqueue()
    jobs.advance(60)
    assert described(handle.stream()) == [("run 1", 1, 1, False), ("run 3", 2, 1, True)]


def test_only_a_runs_first_items_rewrite_its_job(app, jobs, say):
    say.enqueue(list(range(10)))
    sent = watch_changes(app)
    jobs.drain()
    assert [write.state for change in sent for write in change if hasattr(write, "job")] == ["running", "done"]


# Pruning


@pytest.mark.parametrize("then", ["", "cancel"])
def test_a_stream_lasts_as_long_as_its_job(app, jobs, say, then):
    handle = say.enqueue([1, 2], then)
    jobs.advance(DAY - 1)
    assert next(handle.stream(after=1)) == 2
    jobs.advance(2)
    assert (app.get(handle.id), leftovers(app)) == (None, [])


@pytest.mark.parametrize("then", ["", "fail", "remove"])
def test_a_stream_is_removed_with_its_job(app, jobs, say, then):
    handle = say.enqueue([1, 2], then)
    jobs.drain()
    app.remove(handle.id)
    assert until(duly.JobNotFound, handle.stream()) == []
    jobs.drain()
    assert stream_keys(app) == []
    jobs.advance(DAY)
    assert leftovers(app) == []


def test_long_streams_are_read_and_deleted_a_page_at_a_time(app, jobs, say, monkeypatch):
    monkeypatch.setattr("duly.features.streams.cleanup._CHUNKS_PER_TURN", 30)
    handles = say.enqueue(list(range(70))), say.enqueue([1])
    jobs.drain()
    assert list(handles[0].stream()) == list(range(70))
    jobs.advance(DAY + 1)
    assert leftovers(app) == []


def test_a_cancelled_job_that_is_retried_keeps_its_stream_past_its_first_pruning_time(app, jobs, say):
    handle = say.enqueue([1], "cancel")
    jobs.advance(DAY - 10)
    app.retry(handle.id)
    jobs.advance(20)
    assert until(duly.JobCancelled, handle.stream()) == [1, 1]
    jobs.advance(DAY)
    assert leftovers(app) == []


# With other features


def test_a_member_reads_the_stream_of_its_batch_even_if_that_is_split(app, jobs):
    @app.batch(name="index", size=2, window=1, retry=0)
    def index(words: list[str]) -> None:
        emit_all([*words, "end"])
        if "bad" in words:
            if not cursors:
                next(live := good.stream())
                cursors.append(live.cursor)
                streams.append(live)
            raise ValueError

    cursors, streams = [], []
    good, bad = index.enqueue("good"), index.enqueue("bad")
    jobs.advance(600)
    assert list(good.stream()) == ["good", "end"]
    assert list(good.stream(after=1)) == ["end"]
    assert until(duly.JobFailed, bad.stream()) == ["bad", "end"]
    assert described(good.stream(after=cursors[0])) == [("good", 1, 1, True), ("end", 2, 1, False)]
    assert [(item, restarted) for item, _, _, restarted in described(streams[0])] == [
        *[("bad", False), ("end", False)],
        *[("good", True), ("end", False)],
    ]
    app.remove(app.get(bad.id).merged_into)
    jobs.advance(2 * DAY)
    assert leftovers(app) == []


def test_a_live_reader_gets_to_the_end_of_a_batch_that_gives_each_member_its_own_outcome(app, jobs):
    @app.batch(name="index", size=2, window=1, retry=0)
    def index(words: list[str]) -> duly.Each[str]:
        duly.current().emit("first")
        assert [next(stream) for stream in streams] == ["first", "first"]
        duly.current().emit("last")
        return duly.Each(["indexed", ValueError()])

    streams = [index.enqueue(word).stream() for word in ("good", "bad")]
    jobs.drain()
    assert (list(streams[0]), until(duly.JobFailed, streams[1])) == (["last"], ["last"])
    jobs.advance(61)
    assert stream_keys(app) == []


def test_the_reader_of_a_replaced_job_goes_on_with_its_replacement(app, jobs):
    @app.task(name="talk", retry=duly.Retry(1, base=100, cap=100))
    def talk(words: str) -> None:
        emit_all(words)
        if words == "ab":
            raise ValueError

    keyed = talk.using(key="topic", on_conflict="replace")
    old = keyed.enqueue("ab")
    jobs.drain()
    stream = old.stream()
    assert until(TimeoutError, stream) == ["a", "b"]
    cursor = stream.cursor
    keyed.enqueue("cde")
    jobs.advance(200)
    for reader in (stream, old.stream(after=cursor)):
        assert [(item, reader.restarted) for item in reader] == [("c", True), ("d", False), ("e", False)]
    jobs.advance(2 * DAY)
    assert leftovers(app) == []


def test_a_workflows_step_has_a_stream_of_its_own(app, jobs, say):
    @app.workflow(name="speech")
    async def speech(flow: duly.Flow) -> None:
        await flow.run(say.bind(["a", "b"]))

    handle = speech.enqueue()
    jobs.drain()
    assert list(handle.stream()) == []
    assert list(app.handle(app.steps(handle.id)[0].job).stream()) == ["a", "b"]
    jobs.advance(2 * DAY)
    assert leftovers(app) == []


def test_a_transfer_takes_streams_with_their_jobs(app, say, tmp_path):
    done, dead = say.enqueue([1, 2]), say.enqueue([3], "fail")
    app.work(burst=True)
    with duly.App(f"sqlite:///{tmp_path}/target.db", namespace=app.core.client.namespace) as target:
        app.transfer.move(target.core.client.url)
        assert list(target.handle(done.id).stream()) == [1, 2]
        assert until(duly.JobFailed, target.handle(dead.id).stream()) == [3]
    assert stream_keys(app) == []


def test_a_remote_workers_items_are_stored_once_and_only_while_it_has_the_job(app, jobs):
    handle, worker = app.send("talk"), RemoteWorker("node", ["default"], {"talk": 1})
    (first,) = app.remote.claim(worker)
    for offset, items in [(0, ["a"]), (0, ["a"]), (0, ["a", "b"]), (2, [])]:
        assert app.remote.emit([Emitted(first.id, first.token, offset, items)])[0].accepted
    with pytest.raises(duly.InvalidValue, match="has stored 2 items"):
        app.remote.emit([Emitted(first.id, first.token, 3, ["d"])])
    app.remote.report([Held(first.id, first.token)])
    (second,) = app.remote.claim(worker)
    app.remote.emit([Emitted(second.id, second.token, 0, ["c"])])
    assert not app.remote.emit([Emitted(first.id, first.token, 2, ["stale"])])[0].accepted
    app.remote.report([Done(second.id, second.token)])
    assert described(handle.stream()) == [("a", 1, 1, False), ("b", 2, 1, False), ("c", 3, 1, True)]
    app.remote.leave("node")
    jobs.advance(DAY + 1)
    assert stream_keys(app) == []


def test_the_details_of_a_job_have_the_end_of_its_stream(app, jobs, say):
    handle = say.enqueue([*range(1, 30), "é" * 1000])
    jobs.drain()
    *numbers, long = app.inspect.job(handle.id).stream
    assert [(item.number, item.text) for item in numbers] == [(number, str(number)) for number in range(11, 30)]
    assert (long.number, long.text) == (30, '"' + "é" * 249 + "…")


# With a live worker


def test_a_reader_is_woken_for_each_item_and_for_the_end(app, monkeypatch):
    monkeypatch.setattr("duly.features.streams.reader._POLL_GAP", 600)
    seen = threading.Semaphore(0)

    @app.task(name="talk")
    def talk() -> None:
        for number in range(5):
            duly.current().emit(number)
            assert seen.acquire(timeout=20)

    async def main():
        items = []
        async with app.worker():
            async for item in (await talk.aenqueue()).astream():
                items.append(item)
                seen.release()
        return items

    assert asyncio.run(asyncio.wait_for(main(), 20)) == [0, 1, 2, 3, 4]


def test_items_from_many_threads_are_batched_and_all_stored_before_the_end(app):
    @app.task(name="talk", retry=0)
    def talk() -> None:
        job = duly.current()

        def count(name):
            for number in range(2000):
                job.emit([name, number])

        threads = [threading.Thread(target=count, args=[name]) for name in "ab"]
        for thread in threads:
            thread.start()
        for number in range(10):
            job.save(number)
            job.progress(number / 10)
        for thread in threads:
            thread.join()

    handle = talk.enqueue()
    app.work(burst=True)
    items = list(handle.stream())
    assert [[number for name, number in items if name == each] for each in "ab"] == [list(range(2000))] * 2
    assert len(stream_keys(app)) < 2000


def test_quick_runs_that_end_before_their_first_write_lose_nothing(app):
    @app.task(name="talk", retry=duly.Retry(3, base=0, cap=0), limit=duly.Limit(concurrency=3))
    def talk() -> None:
        duly.current().emit(attempt := duly.current().attempt)
        assert attempt == 3

    handles = [talk.enqueue() for _ in range(30)]
    app.work(burst=True)
    assert [list(handle.stream()) for handle in handles] == [[1, 2, 3]] * 30
    assert not [key for key in stream_keys(app) if "writer" in key]


def test_a_job_that_reads_a_stream_gives_up_its_slot(app, say):
    @app.task(name="relay")
    def relay() -> None:
        emit_all(word.upper() for word in say.enqueue(["a", "b"]).stream(timeout=20))

    handle = relay.enqueue()
    app.work(burst=True, concurrency=1)
    assert list(handle.stream()) == ["A", "B"]


@pytest.mark.stores("sqlite", "postgres")
def test_items_commit_with_a_job_that_completes_in_its_own_transaction(app, url):
    errors = []

    @app.task(name="talk", retry=duly.Retry(1, base=0, cap=0))
    def talk() -> None:
        job = duly.current()
        with callers_transaction(url) as connection:
            emit_all([job.attempt] * 3)
            job.complete(connection)
            assert job.attempt == 2
        try:
            job.emit("late")
        except duly.DulyError as error:
            errors.append(str(error))

    handle = talk.enqueue()
    app.work(burst=True)
    assert list(handle.stream()) == [1, 1, 1, 2, 2, 2]
    assert ["after complete()" in error for error in errors] == [True]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handler_waits_while_the_store_is_behind(app, is_async):
    emitted, outage = [], threading.Event()

    def fail(exchange, send):
        if outage.is_set():
            raise duly.StoreUnavailable("down")
        return send(exchange)

    def talk() -> None:
        outage.set()
        for _ in range(30):
            duly.current().emit("x" * 100_000)
            emitted.append(outage.is_set())

    async def atalk() -> None:
        outage.set()
        for _ in range(30):
            await duly.current().aemit("x" * 100_000)
            emitted.append(outage.is_set())

    async def main():
        async with app.worker():
            await asyncio.to_thread(wait_until, lambda: len(emitted) >= 11)
            outage.clear()
            return [item async for item in handle.astream(timeout=20)]

    handle = app.task(name="talk")(atalk if is_async else talk).enqueue()
    app.core.client.store.interceptor = fail
    assert len(asyncio.run(main())) == 30
    assert emitted == [True] * 11 + [False] * 19


@pytest.mark.stores("redis")
def test_eviction_frees_a_streams_memory_with_no_worker_up(own_server, app, jobs, say):
    talk = app.task(name="talk")(lambda: emit_all(["x" * 50_000] * 2))
    handles = []
    for _ in range(90):
        handles.append(talk.enqueue())
        jobs.advance(0.01)
    jobs.advance(5)
    used = int(re.search(r"used_memory:(\d+)", ask(own_server, "INFO", "memory"))[1])
    ask(own_server, "CONFIG", "SET", "maxmemory", round(used / 1.2))
    assert say.enqueue([]).created
    kept = {handle.id for handle in handles if app.get(handle.id)}
    assert 30 < len(kept) < 90
    assert {key.split(":")[1] for key in stream_keys(app)} == kept
