"""While handlers run, a worker writes to SQLite through a child process."""

import fcntl
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

from duly.model.errors import StoreUnavailable
from duly.model.reads import RecordsByKey
from duly.model.writes import Add, Put
from duly.store.contract import Claim, Exchange, Lane
from duly.store.sqlite.writer.process import WriterProcess
from support.jobs import counts
from support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")


def writers_of(pid):
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [child] if "duly.store.sqlite.writer" in child.cmdline() else []
    return found


@pytest.mark.parametrize("when", ["as it starts", "after it has waited"])
@pytest.mark.slow
def test_a_job_that_holds_the_gil_holds_up_no_enqueue(project, when):
    shop = project.module(f"""
        import ctypes

        @app.task
        def quick(): ...

        @app.task
        def hog():
            time.sleep({0.02 if when == "after it has waited" else 0})
            note("holding")
            ctypes.PyDLL(None).flock(os.open("gate", os.O_RDONLY), 2)  # keeps the GIL until the test lets go
    """)
    project.worker().ready()
    for round_number in range(1, 4):
        (project.folder / "gate").unlink(missing_ok=True)
        with open(project.folder / "gate", "w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            shop.app.enqueue_many([*[shop.quick.bind()] * 900, shop.hog.bind(), *[shop.quick.bind()] * 4000])
            project.wait_for_lines(round_number)
            assert all(shop.quick.enqueue().created for _ in range(20))
    wait_until(lambda: counts(shop.app) == {"done": 3 * 4921})


@pytest.mark.slow
def test_a_writer_that_is_killed_again_and_again_loses_and_repeats_nothing(project):
    shop = project.module("""
        @app.task(retry=0)
        def parent(n):
            child.enqueue(n)

        @app.task(retry=0, limit=duly.Limit(concurrency=3))
        def child(n):
            note(n)

        @app.task
        def keep_the_writer_in_use():
            hold()
    """)
    shop.keep_the_writer_in_use.enqueue()
    worker, rng = project.worker("--burst", "--processes", 1), random.Random(1)
    for first in range(0, 1500, 375):
        shop.app.enqueue_many(shop.parent.bind(n) for n in range(first, first + 375))
        (writer, *_) = wait_until(lambda: writers_of(worker.pid))
        project.wait_for_lines(first + rng.randint(5, 40))
        with suppress(psutil.NoSuchProcess):
            writer.kill()
    project.release()
    assert worker.wait(60) == 0
    assert sorted(map(int, project.lines())) == list(range(1500))
    assert counts(shop.app) == {"done": 3001}


def test_a_new_writer_answers_a_resend_as_the_old_one_did(app, url, namespace):
    handle = app.send("pack")
    changes = [Add("sum", 1), Put("absent", b"", expect=7)]
    claim = Claim("me", [Lane("ready", "default")], 5)
    exchange = Exchange("sender", 1, 11, changes, [RecordsByKey(["sum"])], claim=claim)
    with closing(WriterProcess((url.removeprefix("sqlite:///"), namespace, "full"))) as writer:
        first = writer.exchange(exchange)
        writer.close()
        second = writer.exchange(exchange)
    assert [job.id for job in first.jobs] == [handle.id]
    assert (second.jobs, second.refusals, second.reads) == (first.jobs, first.refusals, first.reads)
    assert (list(second.refusals), second.reads[0][0].count) == ([1], 1)


@pytest.mark.parametrize("kills", [0, 3])
def test_threads_that_share_a_writer_each_get_their_own_replies(url, namespace, kills):
    def count(key):
        for sequence in range(1, 21):
            large = Put(f"{key} large", key.encode() * 400_000)  # more than the socket holds, in both directions
            exchange = Exchange(key, sequence, 2 * sequence + 1, [Add(key, 1), large], [RecordsByKey([key, large.key])])
            reply = None
            while reply is None:
                with suppress(StoreUnavailable):
                    reply = writer.exchange(exchange)
            assert {each.key: each.count for each in reply.reads[0]} == {key: sequence, large.key: 0}
            if key == "a" and sequence % 5 == 0 and sequence <= 5 * kills:
                for process in writers_of(os.getpid()):
                    process.kill()

    writer = WriterProcess((url.removeprefix("sqlite:///"), namespace, "normal"))
    with closing(writer), ThreadPoolExecutor(3) as threads:
        list(threads.map(count, "abc"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_writer_ends_with_its_worker(project, number):
    shop = project.module("@app.task\ndef wait():\n    hold()")
    shop.wait.enqueue()
    worker = project.work()
    (writer,) = wait_until(lambda: writers_of(worker.pid))
    worker.signal(number)
    project.release()
    wait_until(lambda: not writer.is_running() or writer.status() == psutil.STATUS_ZOMBIE)


def test_a_worker_that_cannot_start_a_writer_says_so_and_works(app, monkeypatch, caplog):
    monkeypatch.setattr("sys.executable", os.devnull)
    nap = app.task(lambda: threading.Event().wait(0.05) or app.send("other").created, name="nap")
    handle = nap.enqueue()
    app.work(burst=True)
    assert handle.result(0) is True
    assert caplog.text.count("cannot start a process to write to SQLite") == 1
