"""A worker that is alive keeps its jobs, and one that has lost them can no longer write to them."""

import pytest

from support.jobs import counts, reasons
from support.waiting import wait_until

SHOP = """
    import ctypes

    @app.task
    def tick():
        note(duly.current().id)
        return time.time()

    @app.task
    async def block_the_loop(seconds):
        note("loop")
        time.sleep(seconds)

    @app.task
    def hold_the_gil(seconds):
        note("gil")
        ctypes.PyDLL(None).usleep(int(seconds * 1e6))

    @app.task
    def pack():
        job = duly.current()
        note(os.getpid())
        hold(str(os.getpid()))
        try:
            job.save(os.getpid())
        except duly.LeaseLost:
            note(job.cancelled, to="fenced")
        return os.getpid()
"""


@pytest.mark.slow
def test_a_job_due_many_leases_ahead_runs_once_and_not_early(project):
    shop = project.module(SHOP, lease=0.5)
    worker = project.worker("--processes", 3).ready(3)
    handle = shop.tick.using(delay=5).enqueue()
    due = shop.app.get(handle.id).due_at
    assert handle.result(20) >= due.timestamp()
    assert (worker.stop(), project.lines()) == (0, [handle.id])


@pytest.mark.slow
def test_a_blocked_loop_and_a_held_gil_lose_no_lease(project):
    shop = project.module(SHOP, lease=0.8)
    project.work(queues=["other"]).ready()  # it takes back any job whose lease lapses
    project.worker("--processes", 2, "--concurrency", 1).ready(2)
    handles = [shop.block_the_loop.enqueue(2.4), shop.hold_the_gil.enqueue(2.4)]
    for handle in handles:
        handle.result(20)
        assert reasons(shop.app, handle) == []
    assert sorted(project.lines()) == ["gil", "loop"]


@pytest.mark.slow
def test_a_thawed_worker_cannot_write_to_the_job_that_it_lost(project):
    shop = project.module(SHOP, lease=0.8)
    handle = shop.pack.enqueue()
    stale = project.worker()
    (child,) = project.wait_for_lines(1)
    spare = project.work().ready()
    stale.freeze(only=stale.children)  # its supervisor runs on, and must not renew its lease
    project.wait_for_lines(2)
    assert [worker.pid for worker in shop.app.workers()] == [spare.pid]

    project.release(child)
    stale.thaw()
    assert project.wait_for_lines(1, of="fenced") == ["True"]
    wait_until(lambda: len(shop.app.workers()) == 2)
    assert stale.stop() == 0
    assert counts(shop.app) == {"running": 1}
    project.release(spare.pid)
    assert (handle.result(20), reasons(shop.app, handle)) == (spare.pid, ["WORKER_LOST"])


@pytest.mark.stores("redis")
def test_workers_that_were_all_frozen_take_nothing_from_each_other(project):
    shop = project.module(SHOP, lease=0.8)
    workers = [project.work(concurrency=1) for _ in range(2)]
    handles = [shop.pack.enqueue() for _ in workers]
    project.wait_for_lines(2)
    for worker in workers:
        worker.freeze()
    wait_until(lambda: not shop.app.workers())
    for count, worker in enumerate(workers, 1):
        worker.thaw()
        wait_until(lambda: len(shop.app.workers()) == count)  # noqa: B023
    for worker in workers:
        project.release(worker.pid)
    assert {handle.result(20) for handle in handles} == {worker.pid for worker in workers}
    assert [reasons(shop.app, handle) for handle in handles] == [[], []]


@pytest.mark.stores("sqlite")
def test_a_handler_whose_job_was_taken_still_fills_its_slot(project):
    shop = project.module(SHOP, lease=0.8)
    handle = shop.pack.enqueue()
    stale = project.work(concurrency=1)
    project.wait_for_lines(1)
    project.work(queues=["other"]).ready()
    stale.freeze()
    wait_until(lambda: counts(shop.app) == {"ready": 1})
    since = shop.app.get(handle.id).due_at
    stale.thaw()
    stale.wait_for_log("was taken from this worker")
    shop.tick.using(queue="other", delay=0.5).enqueue().result(20)
    job = shop.app.get(handle.id)
    assert (job.state, job.due_at) == ("ready", since)  # it is not claimed only to be handed back, over and over
    project.release(stale.pid)
    assert handle.result(20) == stale.pid


@pytest.mark.stores("sqlite")
def test_a_supervisor_reports_a_suspended_child(project):
    project.module("@app.task\ndef work(): note(os.getpid())", lease=0.8).work.enqueue()
    worker = project.worker()
    (pid,) = project.wait_for_lines(1)
    worker.freeze(only=[int(pid)])
    wait_until(lambda: f"process {pid} is suspended" in worker.log)
