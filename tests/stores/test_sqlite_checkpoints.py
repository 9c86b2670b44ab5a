"""No checkpoint can race a write, and the log stays short all the same."""

import fcntl
import sqlite3
import threading
from contextlib import closing

import pytest

from duly.store.sqlite import checkpoints
from support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")

LARGE = {"text": "x" * 200_000}


@pytest.fixture
def database(app, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_PAUSE", 0)
    app.counts()
    return tmp_path / "jobs.db"


@pytest.fixture
def take(app):
    return app.task(lambda text: None, name="take")


def test_the_callers_commits_make_no_checkpoint_while_another_process_has_the_lock_file(database, take):
    with closing(sqlite3.connect(database)) as connection, open(f"{database}-lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        size = database.stat().st_size
        for _ in range(60):
            with connection:
                take.within(connection).enqueue(**LARGE)
        assert database.stat().st_size == size


@pytest.mark.parametrize("way", ["within", "plain"])
def test_each_checkpoint_holds_the_write_lock_and_the_log_starts_over(app, database, take, way, monkeypatch):
    copy_log, was_locked = checkpoints._copy_log, []

    def watched(path):
        with closing(sqlite3.connect(path, timeout=0)) as other:
            try:
                other.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                was_locked.append(True)
            else:
                was_locked.append(False)
        copy_log(path)

    monkeypatch.setattr(checkpoints, "_copy_log", watched)
    with closing(sqlite3.connect(database)) as connection:
        for _ in range(150):
            with connection:
                (take.within(connection) if way == "within" else take).enqueue(**LARGE)
            wait_until(lambda: "duly-checkpoint" not in [thread.name for thread in threading.enumerate()])
            assert database.with_name("jobs.db-wal").stat().st_size < checkpoints.LONGEST_LOG + 2**20
    assert (set(was_locked), app.counts()["ready"]) == ({True}, 150)
