"""Connections that are cut, fall silent or lose replies, and how many there are."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count, repeat

import pytest

from support.jobs import counts, reasons
from support.proxy import Proxy
from support.waiting import wait_until

pytestmark = pytest.mark.stores("redis", "postgres")

SHOP = """
    @app.task(retry=0)
    def mark(n):
        note(n)
        return os.getpid()

    @app.task(retry=0)
    def pack(n):
        note(n)
        hold()
        duly.current().save(n)
        return "packed for good"
"""


@pytest.fixture
def proxy(server):
    with Proxy(server) as proxy:
        yield proxy


@contextmanager
def cutting(proxy, pauses):
    def cut():
        for pause in pauses:
            if over.wait(pause):
                return
            proxy.cut()

    over = threading.Event()
    thread = threading.Thread(target=cut)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def is_woken_by_the_store(task):
    """With a heartbeat every 2 s as the only other way to find them, ten jobs in turn would take 18 s."""
    deadline = time.monotonic() + 6
    return all(task.enqueue(n).result(20) and time.monotonic() < deadline for n in range(10))


def test_a_worker_is_woken_again_after_cuts_in_quick_succession(proxy, project):
    shop = project.module(SHOP, url=proxy.url)
    worker = project.work().ready()
    proxy.delay = 0.01  # so that some cuts fall in the middle of a reconnection
    for _ in range(5):
        wait_until(lambda: proxy.connections)
        proxy.cut()
    proxy.delay = 0
    wait_until(lambda: is_woken_by_the_store(shop.mark))
    assert shop.mark.enqueue(0).result(20) == worker.pid


@pytest.mark.slow
def test_a_worker_notices_connections_that_have_silently_died(proxy, project, app):
    project.module(SHOP, url=proxy.url)
    worker = project.work().ready()
    mark = app.task(name="shop.mark")(lambda n: None)
    wait_until(lambda: is_woken_by_the_store(mark))
    proxy.silence()
    assert mark.enqueue(0).result(20) == worker.pid
    wait_until(lambda: is_woken_by_the_store(mark), timeout=30)
    assert list(app.jobs(state="done")) == [job for job in app.jobs() if not job.history]


def test_a_lost_reply_makes_no_second_job_claim_or_outcome(proxy, project, app):
    shop = project.module(SHOP + "\n    app.on('job.done')(lambda event: note('done'))", url=proxy.url)
    proxy.drop_next_reply(containing=b"shop.pack")
    handle = shop.pack.using(queue="far away").enqueue(1)
    assert (handle.created, proxy.replies_dropped, counts(app)) == (True, 1, {"ready": 1})

    proxy.drop_next_reply(containing=b"far away")
    worker = project.work(queues=["far away"])
    project.wait_for_lines(1)
    assert proxy.replies_dropped == 2

    proxy.drop_next_reply(containing=b"packed for good")
    project.release()
    assert project.wait_for_lines(2) == ["1", "done"]
    assert (worker.stop(), proxy.replies_dropped) == (0, 3)
    assert (counts(app), reasons(app, handle), project.lines()) == ({"done": 1}, [], ["1", "done"])


def test_jobs_that_fall_due_together_run_once_while_connections_are_cut(proxy, project, app):
    project.module(SHOP, url=proxy.url)
    project.worker("--processes", 4).ready(4)
    mark = app.task(name="shop.mark")(lambda n: None).using(at=datetime.now(UTC) + timedelta(seconds=0.5))
    app.enqueue_many(mark.bind(n) for n in range(5000))
    with cutting(proxy, (0.1 * 1.1**n for n in count())):  # ever longer, until any machine can reconnect in between
        project.wait_for_lines(2500, timeout=60)
    wait_until(lambda: counts(app) == {"done": 5000})
    assert sorted(map(int, project.lines())) == list(range(5000))


@pytest.mark.stores("redis")
def test_cuts_that_never_cease_do_not_put_off_recovery_for_ever(proxy, project):
    shop = project.module(SHOP, url=proxy.url, lease=1)
    shop.pack.enqueue(1)
    doomed = project.work()
    project.wait_for_lines(1)
    project.work().ready()
    with cutting(proxy, repeat(1)):
        doomed.kill()
        assert project.wait_for_lines(2) == ["1", "1"]


def test_a_process_has_a_few_connections_whatever_its_concurrency(proxy, project):
    shop = project.module(SHOP, url=proxy.url)

    async def produce():
        handles = await asyncio.gather(*(shop.pack.aenqueue(n) for n in range(50)))
        return await asyncio.gather(*(handle.aresult(60) for handle in handles))

    with ThreadPoolExecutor(22) as pool:
        waits = [pool.submit(lambda: shop.pack.enqueue(0).result(60)) for _ in range(20)]
        waits += [pool.submit(asyncio.run, produce()) for _ in range(2)]
        try:
            wait_until(lambda: counts(shop.app) == {"ready": 120})
            wait_until(lambda: proxy.connections == 2, timeout=3)  # one for exchanges, and one that listens
            project.work(concurrency=200)
            project.wait_for_lines(120)
            wait_until(lambda: proxy.connections == 4, timeout=3)
        finally:
            project.release()
    assert all(wait.result() for wait in waits)
    wait_until(lambda: proxy.connections <= 4, timeout=1)
