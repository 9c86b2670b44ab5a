"""Large backlogs, large bodies, and long lives."""

import hashlib
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import duly
from support.jobs import counts
from support.waiting import wait_until

SHOP = """
    import hashlib

    @app.task
    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()

    @app.task(keep=0)
    def fleeting(text):
        pass
"""
MIB = 2**20


def peak_memory(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


@pytest.mark.slow
def test_jobs_due_tomorrow_take_no_memory_and_delay_nothing(project):
    shop = project.module(SHOP)
    idle = project.work()
    shop.digest.enqueue("").result(20)
    level = peak_memory(idle)
    assert idle.stop() == 0

    shop.app.enqueue_many([shop.digest.using(delay=24 * 3600).bind("x" * 100)] * 200_000)
    worker = project.work()
    shop.digest.enqueue("").result(20)
    assert peak_memory(worker) < level + 10 * MIB
    assert counts(shop.app) == {"scheduled": 200_000, "done": 2}


def test_waves_of_jobs_leave_nothing_in_the_store_or_the_worker(project, store_kind):
    shop = project.module(SHOP, lease=1)
    worker, peaks = project.work(), []
    for _ in range(4):
        shop.app.enqueue_many([shop.fleeting.bind("x" * 1000)] * 5000)
        wait_until(lambda: counts(shop.app) == {})
        peaks.append(peak_memory(worker))
    assert list(shop.app.jobs()) == []
    assert peaks[-1] < peaks[0] + 15 * MIB  # the later waves' arguments alone come to more
    if store_kind == "sqlite":  # its pages are used again
        with closing(sqlite3.connect(project.folder / "jobs.db", timeout=20)) as file:
            (size,) = file.execute("select page_count * page_size from pragma_page_count, pragma_page_size").fetchone()
        assert size < 15 * MIB


def test_bodies_within_the_limit_arrive_intact_and_the_rest_are_refused(project):
    shop = project.module(SHOP)
    project.work()
    for size in (10_000, 1_000_000, 16_000_000):
        text = hashlib.sha256(b"%d" % size).hexdigest()[:10] * (size // 10)
        assert shop.digest.enqueue(text).result(20) == hashlib.sha256(text.encode()).hexdigest()
    with pytest.raises(duly.InvalidValue, match="max_size"):
        shop.digest.enqueue("x" * 50_000_000)
    assert counts(shop.app) == {"done": 3}


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_a_process_is_replaced_after_max_jobs_even_while_one_of_them_runs_on(project):
    shop = project.module("""
        @app.task
        def work(is_long: bool) -> int:
            if is_long:
                hold()
            return os.getpid()
    """)
    long, *short = [shop.work.enqueue(number == 0) for number in range(6)]
    worker = project.worker("--max-jobs", 3)
    pids = [job.result(timeout=20) for job in short]
    project.release()
    assert sorted(map([*pids, long.result(timeout=20)].count, set(pids))) == [3, 3]
    assert (worker.stop(), "ERROR" in worker.log) == (0, False)
