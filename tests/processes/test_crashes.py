"""Workers that die: their jobs run again, and a job that kills them is identified."""

import os
import signal

import pytest

import duly
from support.jobs import counts, reasons, wait_for_state
from support.waiting import wait_until

SHOP = """
    @app.task(retry=0)
    def pack():
        note(os.getpid())
        hold()
        return duly.current().attempt

    @app.task(on_crash="dead")
    def charge():
        note(os.getpid())
        hold()

    @app.task
    def healthy():
        time.sleep(0.01)

    @app.task
    def poison():
        note(os.getpid())
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_second_worker_takes_over_from_a_killed_one(project):
    shop = project.module(
        SHOP + "\n    app.on('worker.lost')(lambda event: note(event.data['jobs'], to='lost'))", lease=0.8
    )
    handles = [shop.pack.enqueue() for _ in range(3)]
    fragile = shop.charge.enqueue()
    doomed = project.worker()
    project.wait_for_lines(4)
    (lost,) = wait_until(shop.app.workers)
    spare = project.work().ready()
    doomed.kill()
    project.release()

    assert [handle.result(20) for handle in handles] == [1, 1, 1]
    for handle in handles:
        assert [(run.reason, run.worker) for run in shop.app.get(handle.id).history] == [("WORKER_LOST", lost.id)]
    with pytest.raises(duly.JobFailed, match="WORKER_LOST"):
        fragile.result(20)
    assert project.lines()[4:] == [str(spare.pid)] * 3
    wait_until(lambda: [worker.pid for worker in shop.app.workers()] == [spare.pid])
    assert project.wait_for_lines(1, of="lost") == ["4"]

    assert shop.app.retry(fragile.id)
    fragile.result(20)


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_with_the_default_lease_a_killed_workers_job_runs_again_within_15_seconds(project):
    shop = project.module(SHOP)
    handle = shop.pack.enqueue()
    doomed = project.worker()
    project.wait_for_lines(1)
    doomed.kill()
    project.release()
    project.worker()
    assert handle.result(timeout=15) == 1


def test_a_replacement_with_the_same_host_and_pid_does_not_pass_for_the_worker_that_was_killed(project):
    as_in_a_container = """
        from functools import partial
        from duly.worker import worker
        from shop import app
        worker.new_worker = partial(worker.new_worker, pid=1)
        app.work()
    """
    shop = project.module(SHOP, lease=0.8)
    handle = shop.pack.enqueue()
    doomed = project.script(as_in_a_container)
    project.wait_for_lines(1)
    (lost,) = wait_until(shop.app.workers)
    doomed.kill()
    project.release()
    project.script(as_in_a_container)
    assert handle.result(20) == 1
    assert [(run.reason, run.worker) for run in shop.app.get(handle.id).history] == [("WORKER_LOST", lost.id)]
    (heir,) = wait_until(shop.app.workers)
    assert (heir.host, heir.pid) == (lost.host, lost.pid)


def test_a_job_is_recovered_long_after_its_workers_record_has_gone(project):
    shop = project.module(SHOP, lease=0.4)
    handle = shop.pack.enqueue()
    doomed = project.work()
    project.wait_for_lines(1)
    doomed.kill()
    wait_until(lambda: not shop.app.workers())
    shop.app.work(queues=["other"], burst=True)  # which prunes
    project.release()
    shop.app.work(burst=True)
    assert (handle.result(0), reasons(shop.app, handle)) == (1, ["WORKER_LOST"])


def test_a_supervisor_hands_back_a_dead_childs_jobs_with_no_lease_to_wait_for(project):
    shop = project.module(SHOP, lease=None)
    handle = shop.pack.enqueue()
    worker = project.worker()
    (first,) = project.wait_for_lines(1)
    os.kill(int(first), signal.SIGKILL)
    _, second = project.wait_for_lines(2)
    project.release()
    assert (handle.result(20), reasons(shop.app, handle)) == (1, ["WORKER_LOST"])
    assert [each.pid for each in shop.app.workers()] == worker.children == [int(second)]


@pytest.mark.stores("sqlite")
def test_with_no_lease_a_killed_worker_keeps_its_jobs(project):
    unleased = project.module(SHOP, lease=None)
    handle = unleased.pack.enqueue()
    doomed = project.work()
    project.wait_for_lines(1)
    doomed.kill()

    shop = project.module(SHOP, lease=0.2)
    project.work().ready()
    shop.healthy.using(delay=0.8).enqueue().result(20)
    assert (shop.app.get(handle.id).state, len(project.lines())) == ("running", 1)
    assert doomed.pid in [worker.pid for worker in shop.app.workers()]


@pytest.mark.slow
def test_a_job_that_kills_its_process_dies_alone(project):
    shop = project.module(SHOP)
    calls = [shop.healthy.bind()] * 50
    poison = shop.app.enqueue_many([*calls, shop.poison.bind(), *calls])[50]
    worker = project.worker("--burst", "--concurrency", 8)
    assert worker.wait(60) == 0
    assert counts(shop.app) == {"done": 100, "dead": 1}
    assert (shop.app.get(poison.id).reason, reasons(shop.app, poison)) == ("WORKER_LOST", ["WORKER_LOST"] * 5)
    assert max(len(job.history) for job in shop.app.jobs(state="done")) <= 2


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_a_script_with_no_supervisor_survives_a_job_that_has_crashed_twice(project):
    shop = project.module(SHOP, lease=0.4)
    poison = shop.poison.enqueue()
    for _ in range(2):
        assert project.work().wait() == -signal.SIGKILL
    survivor = project.work()
    wait_for_state(shop.app, poison, "dead")
    assert str(survivor.pid) not in project.lines()
    assert survivor.stop() == 0


@pytest.mark.stores("sqlite")
def test_a_handler_that_exits_with_code_0_does_not_end_a_burst(project):
    shop = project.module("""
        @app.task
        def leave():
            if not lines():
                note("left")
                os._exit(0)
    """)
    shop.leave.enqueue()
    assert project.worker("--burst").wait() == 0
    assert counts(shop.app) == {"done": 1}


@pytest.mark.stores("sqlite")
def test_a_supervisor_keeps_trying_while_the_code_on_disk_is_broken(project):
    shop = project.module(SHOP)
    worker = project.worker().ready()
    good = (project.folder / "shop.py").read_text()
    project.write("shop", "def (")
    os.kill(worker.children[0], signal.SIGKILL)
    worker.wait_for_log("SyntaxError")
    project.write("shop", good)
    shop.healthy.enqueue().result(20)
