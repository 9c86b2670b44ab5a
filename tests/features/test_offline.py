"""Offline sync, through outages of a real server. The first enqueue of an outage times out sooner than for users."""

import asyncio
import sqlite3
import threading
from contextlib import ExitStack, closing
from datetime import timedelta

import pytest

import duly
from duly.model.reads import RecordsByPrefix
from duly.model.writes import Post
from duly.runtime.procedures import read
from support.proxy import Proxy
from support.rows import watch_changes
from support.servers import SERVERS, RedisServer
from support.waiting import wait_until


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr("duly.store.batching.request_batcher.RETRY_TIMEOUT", 0.1)


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        started = {}
        yield lambda kind: started.get(kind) or started.setdefault(kind, stack.enter_context(SERVERS[kind]()))


class LockedFile:
    """The outage of a SQLite store: someone else's transaction holds it."""

    def __init__(self, path):
        self.path, self.url, self._locker = path, f"sqlite:///{path}", None

    def stop(self):
        self._locker = sqlite3.connect(self.path, isolation_level=None)
        self._locker.execute("BEGIN EXCLUSIVE")

    def start(self):
        self._locker.close()


@pytest.fixture
def store(store_kind, servers, tmp_path):
    if store_kind == "sqlite":
        return LockedFile(tmp_path / "jobs.db")
    if not (server := servers(store_kind)).running:
        server.start()
    return server


on_servers = pytest.mark.stores("redis", "postgres")
on_redis = pytest.mark.stores("redis")


@pytest.fixture
def make_app(store, namespace, tmp_path):
    with ExitStack() as stack:

        def make_app(url=store.url, namespace=namespace, keep=3600, **offline):
            offline = duly.Offline(tmp_path / "outbox.db", **{"auto_sync": False} | offline)
            return stack.enter_context(duly.App(url, namespace=namespace, keep=keep, offline=offline))

        yield make_app


def recording(app, ran=None, **options):
    ran = [] if ran is None else ran

    @app.task(name="record", **options)
    def record(n: int) -> int:
        ran.append(n)
        return n

    return record, ran


@pytest.mark.slow
def test_jobs_wait_out_an_outage_and_arrive_once_in_order(store, make_app):
    app, events = make_app(), []
    record, ran = recording(app)
    app.on("offline.*")(events.append)
    record.enqueue(0)
    store.stop()
    handles = [record.enqueue(1), asyncio.run(record.aenqueue(2)), app.send("record", {"n": 3})]
    handles += app.enqueue_many(record.bind(n) for n in range(4, 1200))
    assert all(handle.created for handle in handles)
    assert [(job.id, job.arguments["n"]) for job in app.offline.jobs()] == [(h.id, n) for n, h in enumerate(handles, 1)]
    store.start()
    handles.append(record.enqueue(1200))
    assert (app.offline.count(), app.counts()["ready"]) == (1200, 1)  # the last has not overtaken the others

    assert [app.offline.push(), app.offline.push(), app.offline.count()] == [1200, 0, 0]
    record.enqueue(1201)
    app.work(burst=True, concurrency=1)
    assert ran == list(range(1202))
    assert handles[0].result() == 1
    assert [event.data["id"] for event in events[:-1]] == [handle.id for handle in handles]
    assert {event.data["error"].type for event in events[:-1]} == {"StoreUnavailable"}
    assert (events[-1].name, events[-1].data) == ("offline.synced", {"count": 1200, "remaining": 0})
    assert app.core.client.run(read(RecordsByPrefix("offline:", 1))) == []


def test_a_bulk_enqueue_coalesces_its_messages_as_it_would_without_offline(make_app):
    app = make_app()
    record, ran = recording(app, limit=duly.Limit(concurrency=1))
    changes = watch_changes(app)
    app.enqueue_many(record.bind(n) for n in range(20))
    assert sum(type(write) is Post for change in changes for write in change) == 1
    app.work(burst=True)
    assert sorted(ran) == list(range(20))


@on_servers
def test_only_the_first_enqueue_of_an_outage_tries_the_store(store, make_app):
    store.stop()
    app, tries = make_app(auto_sync=True, interval=3600), []
    record, _ = recording(app)
    app.core.client.store.interceptor = lambda exchange, send: tries.append(exchange) or send(exchange)
    record.enqueue(1)
    assert tries
    tries.clear()
    record.enqueue(2)
    assert tries == []
    with pytest.raises(duly.StoreUnavailable):
        app.offline.push()
    assert app.offline.count() == 2


@on_servers
def test_a_job_keeps_its_options_and_its_times_count_from_the_call(store, make_app):
    app = make_app()
    record, ran = recording(app, urgency=duly.Urgency(on_miss="dead"))
    store.stop()
    options = {"queue": "mail", "priority": 9, "label": "l", "tenant": "acme", "meta": {"a": [1]}}
    later = record.using(delay=3600, **options).enqueue(1)
    due, late = record.using(delay=0.001).enqueue(2), record.using(deadline=0.001).enqueue(3)
    store.start()
    app.offline.push()
    job = app.get(later.id)
    assert {option: getattr(job, option) for option in options} == options
    assert job.due_at - job.created_at == timedelta(hours=1)
    app.work(burst=True)
    assert (ran, due.result(), app.get(late.id).reason) == ([2], 2, "DEADLINE_MISSED")


@on_servers
@pytest.mark.parametrize("pusher_knows_tasks", [True, False])
def test_keys_limits_and_batches_hold_whoever_pushes(store, make_app, pusher_knows_tasks):
    app = make_app()
    record, ran = recording(app, limit=duly.Limit(concurrency=1))

    @app.task(unique=True)
    def once(n: int, extra: int = 0) -> int:
        ran.append("once")
        return n

    @app.batch(size=3, window=3600)
    def total(items: list[int]) -> int:
        return sum(items)

    key_owner = record.using(key="a").enqueue(1)
    store.stop()
    kept = record.using(key="a").enqueue(2)
    refused = record.using(key="a", on_conflict="raise").enqueue(3)
    replacing = [record.using(key="b", on_conflict="replace").enqueue(n) for n in (4, 5, 6)]
    twins = [once.enqueue(7), once.enqueue(7)]
    members = [total.enqueue(n) for n in (1, 2, 3)]
    limited = record.enqueue(8)
    store.start()
    (app if pusher_knows_tasks else make_app()).offline.push()
    assert app.get(limited.id).state == "held"
    app.work(burst=True)
    assert sorted(ran, key=str) == [1, 6, 8, "once"]
    assert [handle.result(5) for handle in (key_owner, kept, replacing[-1], *twins, *members)] == [
        1,
        1,
        6,
        7,
        7,
        6,
        6,
        6,
    ]
    with pytest.raises(duly.JobFailed, match="DuplicateJob"):
        refused.result(5)


@on_servers
def test_a_key_for_a_duration_counts_from_the_call_even_if_it_expires_in_the_file(store, make_app):
    app = make_app()
    record, ran = recording(app)
    brief = record.using(key="k", until=0.2)

    def let_it_expire():
        last = app.offline.jobs()[-1].created_at
        wait_until(lambda: app.core.client.clock() / 1e6 > last.timestamp() + 0.2)

    store.stop()
    record.enqueue(0)
    _, second = app.enqueue_many([brief.bind(1), brief.bind(2)])
    let_it_expire()
    brief.enqueue(3)
    let_it_expire()
    store.start()
    app.offline.push()
    app.work(burst=True, concurrency=1)
    assert (ran, second.result(5)) == ([0, 1, 3], 1)


@on_redis
def test_enqueue_hooks_run_once_at_the_call(store, make_app):
    app, log = make_app(), []
    record, ran = recording(app)

    @app.use
    def before_enqueue(job):
        log.append(job.arguments["n"])
        return job.arguments["n"] != 0

    @app.use
    def after_enqueue(job):
        log.append("after")

    store.stop()
    keyed = record.using(key="k", on_conflict="replace")
    handles = app.enqueue_many(keyed.bind(n) for n in (1, 0, 2))
    assert [(handle.created, handle.vetoed) for handle in handles] == [(True, False), (False, True), (True, False)]
    store.start()
    app.offline.push()
    app.work(burst=True)
    assert (log, ran) == ([1, 0, 2, "after", "after"], [2])


@on_servers
@pytest.mark.slow
def test_a_first_try_that_was_stored_after_all_is_not_stored_again(store, make_app, monkeypatch):
    with Proxy(store) as proxy:
        app = make_app(proxy.url)
        record, ran = recording(app)
        app.remove(record.using(key="k").enqueue(0).id)  # so that the server has loaded its script before the next call
        monkeypatch.setattr("duly.store.batching.request_batcher.RETRY_TIMEOUT", 0)
        proxy.drop_next_reply(b"record")
        handle = record.using(key="k").enqueue(1)
        assert (app.offline.count(), app.counts()["ready"]) == (1, 1)
        monkeypatch.undo()
        app.work(burst=True)
        app.offline.push()
        app.work(burst=True)
        assert (ran, handle.result()) == ([1], 1)


@on_servers
def test_a_handle_waits_for_the_push_and_then_for_the_result(store, make_app):
    app = make_app(auto_sync=True, interval=0.05)
    record, _ = recording(app)
    store.stop()
    first, second = record.enqueue(1), record.enqueue(2)
    with pytest.raises(TimeoutError, match="still waits"):
        first.result(0.01)
    with pytest.raises(TimeoutError, match="still waits"):
        next(first.stream(timeout=0.01))

    async def main():
        waiting = asyncio.gather(asyncio.to_thread(first.result, 20), second.aresult(20))
        await asyncio.to_thread(store.start)
        async with app.worker():
            return await waiting

    assert asyncio.run(main()) == [1, 2]


@on_servers
def test_a_job_can_be_cancelled_while_it_waits(store, make_app):
    app = make_app()
    record, ran = recording(app)
    store.stop()
    first, second, _ = (record.using(key="k").enqueue(n) for n in (1, 2, 3))
    assert [first.cancel(), first.cancel(), asyncio.run(second.acancel())] == [True, False, True]
    store.start()
    app.offline.push()
    app.work(burst=True)
    assert ran == [3]
    with pytest.raises(duly.JobCancelled):
        first.result()


@on_redis
@pytest.mark.parametrize("use", ["enqueue", "look", "work", "close"])
def test_jobs_that_another_left_are_pushed_at_first_use(store, make_app, use):
    store.stop()
    recording(make_app())[0].enqueue(1)
    store.start()
    app = make_app(auto_sync=True, interval=3600)
    record, ran = recording(app)
    if use == "enqueue":
        record.enqueue(2)
        assert app.counts()["ready"] == 2
    elif use == "look":
        wait_until(lambda: app.offline.count() == 0)
    elif use == "close":
        app.close()
        assert app.counts()["ready"] == 1
    app.work(burst=True, concurrency=1)
    assert ran == ([1, 2] if use == "enqueue" else [1])


@on_redis
def test_at_capacity_enqueue_raises_and_nothing_is_dropped(store, make_app):
    app = make_app(capacity=3)
    record, _ = recording(app)
    store.stop()
    record.enqueue(1)
    with pytest.raises(duly.OfflineFull, match="capacity"):
        app.enqueue_many(record.bind(n) for n in range(3))
    app.enqueue_many([record.bind(2), record.bind(3)])
    with pytest.raises(duly.OfflineFull):
        record.enqueue(4)
    assert [job.arguments["n"] for job in app.offline.jobs()] == [1, 2, 3]


@on_redis
def test_a_wrong_password_raises_and_no_password_reaches_the_file(make_app, tmp_path):
    with RedisServer("--requirepass", "right-horse") as server:
        wrong = make_app(server.url.replace("//", "//:wrong-horse@"), auto_sync=True)
        record, _ = recording(wrong)
        with pytest.raises(duly.StoreError) as refusal:
            record.enqueue(1)
        assert not isinstance(refusal.value, duly.StoreUnavailable)
        server.stop()
        record.enqueue(2)
        with pytest.raises(duly.InvalidValue):
            record.enqueue("three")
        assert b"horse" not in (tmp_path / "outbox.db").read_bytes()
        server.start()
        for refused in (wrong.offline.push, lambda: record.enqueue(4)):
            with pytest.raises(duly.StoreError):
                refused()
        assert make_app(server.url.replace("//", "//:right-horse@")).offline.push() == 1


@pytest.mark.stores("sqlite")
def test_an_enqueue_within_a_transaction_goes_with_it_whatever_waits(store, make_app):
    app = make_app()
    record, _ = recording(app)
    app.counts()
    store.stop()
    record.enqueue(1)
    store.start()
    with closing(sqlite3.connect(store.path)) as connection, connection:
        connection.execute("BEGIN")
        record.within(connection).enqueue(2)
    assert (app.offline.count(), app.counts()["ready"]) == (1, 1)


@on_redis
def test_aenqueue_leaves_the_loop_free_while_the_file_is_locked(store, make_app, tmp_path):
    app = make_app()
    record, _ = recording(app)
    store.stop()
    record.enqueue(1)

    async def main():
        with closing(sqlite3.connect(tmp_path / "outbox.db")) as other:
            other.execute("BEGIN EXCLUSIVE")
            enqueuing = asyncio.create_task(record.aenqueue(2))
            assert not (await asyncio.wait([enqueuing], timeout=0.05))[0]
        await enqueuing

    asyncio.run(main())
    assert app.offline.count() == 2


@on_redis
def test_a_file_serves_one_namespace_of_one_store_and_no_test(store, make_app, tmp_path):
    app = make_app(auto_sync=True, interval=0.01)
    record, ran = recording(app)
    store.stop()
    record.enqueue(1)
    for other in (make_app(namespace="other"), make_app(f"sqlite:///{tmp_path}/other.db")):
        with pytest.raises(duly.InvalidOption, match="a file of its own"):
            other.send("record")
    with app.testing() as jobs:
        record.enqueue(2)
        assert app.offline.push() == 0
        jobs.drain()
    assert (ran, app.offline.count()) == ([2], 1)


def test_making_an_app_opens_nothing_and_closing_it_leaves_no_thread(tmp_path):
    threads = set(threading.enumerate())
    with duly.App(f"sqlite:///{tmp_path}/jobs.db", offline=duly.Offline(tmp_path / "outbox.db")) as app:
        assert (list(tmp_path.iterdir()), set(threading.enumerate()) - threads) == ([], set())
        app.send("anything")
    assert set(threading.enumerate()) <= threads


def test_bad_settings_say_what_is_wrong(tmp_path):
    for wrong in ({"interval": 0}, {"capacity": 0}, {"auto_sync": "no"}, {"path": ":memory:"}, {"path": None}):
        with pytest.raises(duly.InvalidOption, match=next(iter(wrong))):
            duly.Offline(**{"path": "outbox.db"} | wrong)
    with pytest.raises(duly.InvalidOption, match=r"duly\.Offline"):
        duly.App(offline="outbox.db")
    (tmp_path / "notes.txt").write_text("not a database" * 100)
    for path, hint in [("missing/outbox.db", "folder does not exist"), ("notes.txt", "not a database")]:
        app = duly.App(f"sqlite:///{tmp_path}/jobs.db", offline=duly.Offline(tmp_path / path))
        with app, pytest.raises(duly.DulyError, match=hint):
            app.send("anything")
