"""Each usual way of stopping a worker lets its jobs finish, and the programs that they have started."""

import os
import signal
import sys

import psutil
import pytest

from support.jobs import counts
from support.terminal import Terminal
from support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")

SHOP = """
    import subprocess

    PROGRAM = "echo $$ >> notes.lines; until [ -e gate.open ]; do sleep 0.02; done"

    @app.task(retry=0)
    def convert():
        subprocess.run(["sh", "-c", PROGRAM], check=True)
        print("converted")

    @app.task(retry=0)
    def shell():
        assert os.system(PROGRAM) == 0

    @app.task(retry=0)
    def hold_the_gil():
        import ctypes
        note("held")
        ctypes.PyDLL(None).sleep(3600)
"""


@pytest.fixture
def shop(project):
    return project.module(SHOP)


@pytest.mark.parametrize(
    ("flags", "number"),
    [
        ([], signal.SIGTERM),
        ([], signal.SIGINT),
        ([], signal.SIGHUP),
        ([], signal.SIGQUIT),
        (["--reload"], signal.SIGHUP),
    ],
)
@pytest.mark.slow
def test_a_signal_to_the_group_spares_the_programs_of_jobs(project, shop, flags, number):
    shop.app.enqueue_many([shop.convert.bind(), shop.shell.bind()])
    worker = project.worker(*flags)
    project.wait_for_lines(2)
    worker.signal_group(number)
    worker.wait_for_log("is stopping")
    project.release()
    assert (worker.wait(), counts(shop.app)) == (0, {"done": 2})


def test_jobs_finish_when_the_supervisor_is_killed(project, shop):
    handle = shop.convert.enqueue()
    worker = project.worker()
    project.wait_for_lines(1)
    worker.signal(signal.SIGKILL)
    wait_until(lambda: "is stopping" in worker.log)
    project.release()
    handle.result(20)
    wait_until(lambda: not worker.pids)
    assert len(project.lines()) == 1


@pytest.mark.slow
def test_a_stuck_child_does_not_outlive_a_killed_supervisor(project, shop):
    shop.hold_the_gil.enqueue()
    worker = project.worker()
    project.wait_for_lines(1)
    wait_until(lambda: len(worker.children) == 2, what="the child's guard")
    worker.signal(signal.SIGKILL)
    wait_until(lambda: not worker.pids)


def test_programs_end_with_the_grace_since_their_jobs_will_run_again(project, shop):
    shop.shell.enqueue()
    worker = project.worker("--grace", 0)
    project.wait_for_lines(1)
    assert (worker.stop(), counts(shop.app)) == (0, {"ready": 1})
    wait_until(lambda: not worker.pids)


def test_sighup_is_ignored_under_nohup_and_never_ends_the_grace(project, shop):
    shop.convert.enqueue()
    detached = project.start("nohup", sys.executable, "-m", "duly", "worker", "shop:app", "--queues", "mail").ready()
    worker = project.worker()
    project.wait_for_lines(1)
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("is stopping")
    for each in (worker, detached):
        each.signal(signal.SIGHUP)
    shop.convert.using(queue="mail").enqueue()
    project.wait_for_lines(2)
    project.release()
    assert worker.wait() == 0
    wait_until(lambda: counts(shop.app) == {"done": 2})
    assert (len(project.lines()), "is stopping" in detached.log) == (2, False)


def test_a_job_can_still_print_once_its_terminal_has_closed(project, shop):
    handle = shop.convert.enqueue()
    with Terminal(project, "worker", "shop:app") as terminal:
        project.wait_for_lines(1)
        terminal.hang_up()
        project.release()
        handle.result(20)
        assert terminal.process.wait() == 0


def test_ctrl_z_suspends_the_children_too(project, shop):
    handle = shop.convert.enqueue()
    worker = project.worker()
    (program,) = project.wait_for_lines(1)
    worker.signal_group(signal.SIGTSTP)
    (child,) = shop.app.workers()
    wait_until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
    # A child that is stopped while it starts SQLite's writer process waits in `vfork`, which shows as a disk sleep.
    wait_until(lambda: psutil.Process(child.pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_DISK_SLEEP))
    assert os.getpgid(int(program)) != os.getpgid(worker.pid)
    project.release()
    worker.signal_group(signal.SIGCONT)
    handle.result(20)


def test_a_job_is_handed_back_if_the_signal_goes_to_its_program_too(project, shop):
    handle = shop.convert.enqueue()
    worker = project.worker()
    project.wait_for_lines(1)
    worker.signal_all(signal.SIGTERM)
    assert worker.wait() == 0
    job = shop.app.get(handle.id)
    assert (job.state, job.history) == ("ready", [])


def test_ctrl_c_spares_the_programs_of_a_worker_with_no_supervisor(project, shop):
    shop.convert.enqueue()
    worker = project.work()
    project.wait_for_lines(1)
    worker.signal_group(signal.SIGINT)
    worker.wait_for_log("is stopping")
    project.release()
    assert (worker.wait(), counts(shop.app)) == (0, {"done": 1})
