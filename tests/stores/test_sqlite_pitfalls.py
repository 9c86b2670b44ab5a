"""The store copes with SQLite's pitfalls: locks, snapshots, forks, the GIL and full disks."""

import asyncio
import fcntl
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import duly
from support.jobs import counts

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def path(url):
    return url.removeprefix("sqlite:///")


@pytest.fixture
def work(app):
    return app.task(lambda number=0: number, name="work")


@pytest.fixture
def own(path):
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as connection:
        yield connection


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr("duly.store.batching.request_batcher.RETRY_TIMEOUT", 0.05)
    for module in ("lockfile", "connection"):
        monkeypatch.setattr(f"duly.store.sqlite.{module}.LOCK_TIMEOUT", 0.05)


@pytest.fixture
def watch(monkeypatch):
    """A function that has each statement of duly's connections passed to `report` as it starts."""
    connect = sqlite3.connect

    def watch(report):
        def connect_and_watch(*arguments, **options):
            connection = connect(*arguments, **options)
            connection.set_trace_callback(report)
            return connection

        monkeypatch.setattr(sqlite3, "connect", connect_and_watch)

    return watch


def test_statements_do_not_grow_with_a_batch_because_each_one_gives_up_the_gil(app, work, watch):
    statements = []
    watch(statements.append)

    def cost(size):
        statements.clear()
        app.enqueue_many(work.bind(number) for number in range(size))
        assert len(list(app.jobs(state="ready"))) >= size
        return len(statements)

    cost(1)
    assert 0 < cost(150) <= cost(10) + 5


def test_every_commit_holds_the_lock_file_because_a_checkpoint_must_not_race_a_write(app, work, watch, path):
    locked, writing = [], []

    def report(statement):
        if statement == "BEGIN IMMEDIATE":
            writing.append(True)
        elif statement.lstrip().startswith("INSERT") or (statement == "COMMIT" and writing):
            if statement == "COMMIT":
                writing.clear()
            with open(f"{path}-lock") as file:
                try:
                    locked.append(bool(fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)))
                except BlockingIOError:
                    locked.append(True)

    watch(report)
    work.enqueue().cancel()
    assert len(locked) >= 3  # the tables, the job and its cancellation
    assert all(locked)


def test_no_read_keeps_a_snapshot_that_would_make_the_log_grow(app, work, own):
    handles = app.enqueue_many(work.bind(number) for number in range(300))
    half_read = app.jobs()
    next(half_read)
    app.work(burst=True)
    app.counts(), app.get(handles[0].id), app.workers(), handles[0].result()
    assert own.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall() == [(0, 0, 0)]


def test_a_plain_enqueue_inside_the_callers_own_transaction_gives_up_and_names_within(short_timeouts, app, work, own):
    work.enqueue()
    own.execute("BEGIN IMMEDIATE")
    with pytest.raises(duly.StoreUnavailable, match=r"task\.within\(connection\)"):
        work.enqueue()
    assert counts(app) == {"ready": 1}
    own.execute("COMMIT")
    work.enqueue()
    assert counts(app) == {"ready": 2}


def test_a_frozen_writer_delays_others_for_a_bounded_time_and_within_never_waits_for_it(
    short_timeouts, app, work, own, path
):
    work.enqueue()
    with open(f"{path}-lock") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(duly.StoreUnavailable):
            work.enqueue()
        own.execute("BEGIN")
        work.within(own).enqueue()
        own.execute("COMMIT")
    assert counts(app) == {"ready": 2}


def test_the_switch_to_wal_is_tried_again_while_someone_else_has_the_new_file(app, work, own, watch):
    own.execute("CREATE TABLE orders (id)")
    own.execute("BEGIN IMMEDIATE")
    tries = []

    def report(statement):
        if statement == "PRAGMA journal_mode = WAL":
            tries.append(statement)
            if len(tries) == 2:
                own.execute("COMMIT")

    watch(report)
    work.enqueue()
    assert (len(tries), counts(app)) == (2, {"ready": 1})


def test_within_makes_the_tables_and_copes_with_the_callers_row_factory(app, work, path):
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory, connection.text_factory = lambda cursor, row: {"row": row}, bytes
        for end in (connection.rollback, connection.commit):
            work.within(connection).enqueue()
            end()
    assert counts(app) == {"ready": 1}


def test_a_callers_commit_wakes_a_worker_without_a_notification(url, namespace, own):
    async def story(app):
        work = app.task(lambda: 7, name="work")
        async with app.worker():
            await work.enqueue().aresult(20)
            return await work.within(own).enqueue().aresult(20)

    with duly.App(url, namespace=namespace, lease=3600) as app:
        assert asyncio.run(story(app)) == 7


def test_no_connection_crosses_a_fork_because_that_can_lose_commits(app, url, namespace, path):
    program = f"""
import os, duly
app = duly.App({url!r}, namespace={namespace!r})
app.send("work")
if (child := os.fork()) == 0:
    print([fd for fd in os.listdir("/dev/fd") if os.path.realpath(f"/dev/fd/{{fd}}").startswith({path!r})])
for _ in range(50):
    app.send("work")
    app.close()
if child:
    assert os.waitpid(child, 0)[1] == 0
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.returncode, counts(app)) == ("[]\n", 0, {"ready": 101}), done.stderr


def test_concurrent_writers_all_get_their_jobs_stored(url, namespace):
    def produce(_):
        with duly.App(url, namespace=namespace) as app:
            return [app.send("work").id for _ in range(50)]

    with ThreadPoolExecutor(4) as pool, duly.App(url, namespace=namespace) as app:
        ids = [id for ids in pool.map(produce, range(4)) for id in ids]
        assert sorted(job.id for job in app.jobs()) == sorted(ids)


def test_the_files_beside_the_database_take_its_permissions(app, work, own, path):
    os.chmod(path, 0o660)
    work.enqueue()
    assert os.stat(f"{path}-lock").st_mode & 0o777 == 0o660


FILL_THE_DISK = """
import os, sys, duly
app = duly.App(f"sqlite:///{sys.argv[1]}/jobs.db")
work = app.task(lambda text: len(text), name="work")
with open(ballast := f"{sys.argv[1]}/ballast", "wb") as file:
    file.write(bytes(3_000_000))
handles = []
try:
    while True:
        handles.append(work.enqueue("x" * 20_000))
except duly.StoreFull as error:
    print(error)
assert app.counts()["ready"] == len(handles) > 5
os.remove(ballast)
handles.append(work.enqueue("x" * 20_000))
app.work(burst=True)
assert [handle.result(0) for handle in handles] == [20_000] * app.counts()["done"]
"""


def test_a_full_disk_raises_at_enqueue_and_loses_nothing(tmp_path):
    mount = 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("this machine cannot mount a small private disk with unshare")
    command = [*on_small_disk, sys.executable, "-c", FILL_THE_DISK, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "is full. Free some space; jobs already stored are safe." in done.stdout


def test_counts_survive_a_dump_which_keeps_no_rowid_that_is_not_a_column(app, work, own, tmp_path, namespace):
    for handle in app.enqueue_many([work.bind()] * 5)[:3]:
        app.remove(handle.id)
    work.enqueue()
    with closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
        copy.executescript("\n".join(own.iterdump()))
    with duly.App(f"sqlite:///{tmp_path}/copy.db", namespace=namespace) as restored:
        restored.send("work", queue="new")
        assert (counts(restored), counts(restored, queue="new")) == ({"ready": 4}, {"ready": 1})
