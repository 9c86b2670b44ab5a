"""`complete` makes a job's effect on its own database happen exactly once."""

import signal

import pytest

from support.jobs import counts, reasons
from support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite", "postgres")

SHOP = """
    from contextlib import closing, contextmanager

    LEDGER = app.core.client.namespace + "_ledger"

    @contextmanager
    def transaction():
        if (url := app.core.client.url).startswith("sqlite"):
            import sqlite3
            with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60)) as tx, tx:
                yield tx
        else:
            import psycopg
            with psycopg.connect(url) as tx:
                yield tx

    def ledger():
        with transaction() as tx:
            return sorted(n for (n,) in tx.execute(f"select n from {LEDGER}"))

    @app.task(retry=0)
    def pay(n, stop=""):
        def pause(at):
            if at == stop and not files.is_released("later runs"):
                note(os.getpid(), to="paused")
                hold(str(os.getpid()))

        pause("before")
        with transaction() as tx:
            tx.execute(f"insert into {LEDGER} values ({n})")
            duly.current().complete(tx, n)
            pause("inside")
        pause("after")
        note(n)

    @app.task
    def nap():
        note(os.getpid(), to="naps")
        hold()
"""


@pytest.fixture
def shop(project):
    shop = project.module(SHOP, lease=0.8)
    shop.app.counts()
    with shop.transaction() as tx:
        tx.execute(f"create table {shop.LEDGER} (n integer)")
    return shop


@pytest.mark.parametrize("moment", ["inside", "after"])
def test_a_kill_on_either_side_of_the_commit_leaves_one_row(project, shop, moment):
    handle = shop.pay.enqueue(7, moment)
    doomed = project.work()
    project.wait_for_lines(1, of="paused")
    doomed.kill()
    project.release("later runs")
    shop.app.work(burst=True)
    assert (handle.result(0), shop.ledger()) == (7, [7])
    assert reasons(shop.app, handle) == (["WORKER_LOST"] if moment == "inside" else [])


def test_a_handler_that_has_completed_is_waited_for_like_any_other(project, shop):
    shop.pay.enqueue(7, "after")
    worker = project.work()
    project.wait_for_lines(1, of="paused")
    project.release()
    shop.nap.using(delay=0.6).enqueue().result(20)  # by now a heartbeat has found the first job done
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("is stopping, with 1 jobs in hand")
    project.release(worker.pid)
    assert (worker.wait(), project.lines()) == (0, ["7"])


@pytest.mark.stores("postgres")
def test_a_thawed_attempt_rolls_back(project, shop):
    handle = shop.pay.enqueue(7, "before")
    stale = project.work()
    project.wait_for_lines(1, of="paused")
    stale.freeze()
    project.release("later runs")
    shop.app.work(burst=True)
    project.release(stale.pid)
    stale.thaw()
    assert stale.stop() == 0
    assert (handle.result(0), shop.ledger(), project.lines()) == (7, [7], ["7"])


@pytest.mark.slow
@pytest.mark.stores("postgres")
def test_a_worker_frozen_inside_its_transaction_delays_the_recovery_of_no_other(project, shop):
    locked = shop.pay.enqueue(7, "inside")
    frozen = project.work()
    project.wait_for_lines(1, of="paused")
    frozen.freeze()
    doomed = project.work(queues=["naps"])
    shop.nap.using(queue="naps").enqueue()
    project.wait_for_lines(1, of="naps")
    wait_until(lambda: [worker.pid for worker in shop.app.workers()] == [doomed.pid])
    project.work().ready()
    shop.pay.using(delay=1.5).enqueue(8).result(20)  # by now it has met the lock
    doomed.kill()
    project.wait_for_lines(2, of="naps")

    project.release(frozen.pid)
    frozen.thaw()
    assert (locked.result(20), shop.ledger()) == (7, [7, 8])


@pytest.mark.slow
def test_kills_at_any_moment_leave_one_row_for_each_job(project, shop):
    jobs = kills_in_mid_job = 0
    while kills_in_mid_job < 3:
        more = 150 - counts(shop.app).get("ready", 0)
        jobs += len(shop.app.enqueue_many(shop.pay.bind(jobs + n) for n in range(more)))
        paid, worker = len(project.lines()), project.work(concurrency=2)
        project.wait_for_lines(paid + 10)
        worker.kill()
        kills_in_mid_job += any(f"-{worker.pid}-" in job.worker for job in shop.app.jobs(state="running"))
    assert project.worker("--burst", "--concurrency", 4).wait(60) == 0
    assert (counts(shop.app), shop.ledger()) == ({"done": jobs}, list(range(jobs)))
    assert any(job.history for job in shop.app.jobs())
