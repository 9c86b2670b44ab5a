"""`--processes`, its default, and `--max-memory`, with real processes."""

import os
import signal

import pytest

from duly.worker.supervisor import resources
from support.jobs import counts
from support.waiting import wait_until

sqlite = pytest.mark.stores("sqlite")

# Other tests may be using every core, so each test says how much is spare. The supervisor is also made to check
# more often, and notes each check.
CPU = """
    from duly.worker.supervisor import resources, scaling

    def decide(self, *arguments, decide=scaling.Scaler.decide):
        note(to="checks")
        return decide(self, *arguments)

    if sys.argv[1:2] == ["worker"]:
        resources.CpuMeter.spare = lambda self: 0 if files.is_released("no cpu") and not files.is_released("cpu") else 8
        resources.free_memory = lambda: 2**20 if files.is_released("no memory") else 2**40
        scaling.Scaler.decide = decide
        scaling.TICK = 0.1

    @app.on("worker.scaled")
    def scaled(event):
        note(event.data["previous"], event.data["processes"], to="scaled")
"""
PACK = """
    @app.task
    def pack(gate="gate"):
        note(os.getpid(), gate)
        hold(gate)
"""
# Beside other tests, a process that computes may get only a small part of a core.
COMPUTE = """
    if sys.argv[1:2] == ["worker"]:
        scaling.TICK, scaling._BUSY = 0.4, 0.1

    @app.task
    def compute():
        note(os.getpid())
        while not files.is_released("gate"):
            sum(range(10_000))
"""
GROW = """
    hoard = []

    @app.task
    def grow():
        hoard.append(b"x" * 150 * 2**20)
        note(os.getpid())
        hold()

    @app.task
    def where():
        return os.getpid()
"""


def wait_for_checks(project, checks=6):
    """Wait until the supervisor would have added a process, if it were going to."""
    project.wait_for_lines(len(project.lines("checks")) + checks, "checks")


def assert_each_ran_once(app, jobs):
    wait_until(lambda: counts(app) == {"done": len(jobs)})
    assert [(app.get(job.id).attempts, app.get(job.id).history) for job in jobs] == [(1, [])] * len(jobs)


def test_processes_follow_the_backlog_up_and_down(project):
    shop = project.module(CPU + PACK)
    jobs = [shop.pack.enqueue() for _ in range(8)]
    worker = project.worker("--processes", "1:2", "--concurrency", 1, "--retire-after", 0.2)
    assert len(set(project.wait_for_lines(2))) == 2
    project.release()
    wait_until(lambda: len(worker.children) == len(shop.app.workers()) == 1)
    assert_each_ran_once(shop.app, jobs)
    assert worker.stop() == 0
    assert project.lines("scaled") == ["1 2", "2 1"]
    assert len(project.lines()) == 8


@sqlite
def test_no_process_is_added_for_jobs_that_it_could_not_run_or_without_cpu(project):
    shop = project.module(CPU + PACK)
    shop.pack.enqueue()
    worker = project.worker("--processes", "1:2", "--concurrency", 1, "--queues", "default,paused")
    project.wait_for_lines(1)
    shop.app.pause("paused")
    for options in ({"queue": "paused"}, {"queue": "elsewhere"}, {"delay": 3600}):
        shop.app.enqueue_many(shop.pack.using(**options).bind() for _ in range(5))
    shop.app.send("unknown")
    wait_for_checks(project)
    project.release("no cpu")
    wait_for_checks(project, 1)
    shop.app.resume("paused")
    wait_for_checks(project)
    assert len(worker.children) == 1
    project.release("cpu")
    worker.ready(2)


def test_an_added_process_that_is_killed_is_replaced_and_loses_no_job(project):
    shop = project.module(CPU + PACK)
    jobs = [shop.pack.enqueue() for _ in range(4)]
    worker = project.worker("--processes", "1:2", "--concurrency", 1)
    os.kill(int(project.wait_for_lines(2)[1].split()[0]), signal.SIGKILL)
    project.wait_for_lines(3)
    project.release()
    wait_until(lambda: counts(shop.app) == {"done": 4})
    assert {shop.app.get(job.id).attempts for job in jobs} == {1}
    assert project.lines("scaled") == ["1 2"]
    assert len(worker.children) == 2


@sqlite
def test_stopping_waits_for_a_process_that_is_being_retired(project):
    shop = project.module(CPU + PACK)
    jobs = [shop.pack.enqueue(gate) for gate in ["first", *["rest"] * 3, "second", *["rest"] * 3]]
    worker = project.worker("--processes", "1:2", "--concurrency", 4, "--retire-after", 0.2)
    pids = {gate: int(pid) for pid, gate in map(str.split, project.wait_for_lines(8))}
    project.release("rest")
    worker.wait_for_log("is stopping, with 1 jobs in hand")
    retiring = worker.log.partition("retiring worker ")[2].partition(";")[0]
    retired, kept = ("first", "second") if f"-{pids['first']}-" in retiring else ("second", "first")
    worker.signal(signal.SIGTERM)
    project.release(kept)
    wait_until(lambda: worker.children == [pids[retired]])
    assert worker.running
    project.release(retired)
    assert worker.wait() == 0
    assert_each_ran_once(shop.app, jobs)


@sqlite
def test_a_burst_scales_and_ends(project):
    shop = project.module(CPU + PACK)
    jobs = [shop.pack.enqueue() for _ in range(4)]
    worker = project.worker("--processes", "1:2", "--concurrency", 1, "--burst")
    project.wait_for_lines(2)
    project.release()
    assert worker.wait() == 0
    assert_each_ran_once(shop.app, jobs)


def default_worker(project, *flags):
    if resources.allowed_cores() < 2:
        pytest.skip("with one core, there is never a second process")
    return project.duly("worker", "shop:app", "--concurrency", 1, *flags)


@pytest.mark.slow
def test_by_default_jobs_that_compute_get_another_process_until_they_are_done(project):
    shop = project.module(CPU + COMPUTE)
    jobs = [shop.compute.enqueue() for _ in range(2)]
    worker = default_worker(project, "--retire-after", 0.5)
    assert len(set(project.wait_for_lines(2))) == 2
    project.release()
    wait_until(lambda: len(worker.children) == len(shop.app.workers()) == 1)
    assert_each_ran_once(shop.app, jobs)
    assert worker.stop() == 0
    assert project.lines("scaled") == ["1 2", "2 1"]


@sqlite
def test_by_default_a_burst_grows_too_and_ends(project):
    shop = project.module(CPU + COMPUTE)
    jobs = [shop.compute.enqueue() for _ in range(2)]
    worker = default_worker(project, "--burst")
    project.wait_for_lines(2)
    project.release()
    assert worker.wait() == 0
    assert_each_ran_once(shop.app, jobs)


@sqlite
@pytest.mark.parametrize(("task", "jobs", "lacking"), [("pack", 9, ""), ("compute", 1, ""), ("compute", 9, "memory")])
@pytest.mark.slow
def test_by_default_growth_needs_jobs_that_compute_a_backlog_and_memory(project, task, jobs, lacking):
    shop = project.module(CPU + PACK + COMPUTE)
    project.release(f"no {lacking}")
    shop.app.enqueue_many(getattr(shop, task).bind() for _ in range(jobs))
    worker = default_worker(project)
    project.wait_for_lines(1)
    wait_for_checks(project)
    assert (len(worker.children), project.lines("scaled")) == (1, [])


@sqlite
def test_a_worker_that_reloads_keeps_to_one_process(project):
    source = """
    from duly.worker.supervisor import supervisor

    def run(self, run=supervisor.Supervisor.run):
        note(self._limits.max_processes)
        run(self)

    if sys.argv[1:2] == ["worker"]:
        supervisor.Supervisor.run = run
    """
    project.module(PACK + source)
    default_worker(project, "--reload")
    assert project.wait_for_lines(1) == ["1"]


@sqlite
def test_an_app_that_cannot_start_twice_goes_on_in_one_process(project):
    lifespan = "\n    @app.lifespan\n    def port():\n        assert not lines()\n        yield"
    shop = project.module(CPU + PACK + lifespan)
    jobs = [shop.pack.enqueue() for _ in range(4)]
    worker = project.worker("--processes", "1:2", "--concurrency", 1)
    worker.wait_for_log("an added process could not start")
    wait_for_checks(project)
    assert project.lines("scaled") == ["1 2"]
    project.release()
    assert_each_ran_once(shop.app, jobs)
    assert worker.stop() == 0


def test_a_process_that_has_grown_is_replaced_and_finishes_its_job(project):
    shop = project.module(GROW)
    job = shop.grow.enqueue()
    worker = project.worker("--max-memory", "140MB", "--grace", 0)
    grown = int(project.wait_for_lines(1)[0])
    worker.wait_for_log("is stopping, with 1 jobs in hand")
    assert "over --max-memory 140M; replacing it" in worker.log
    after = shop.where.enqueue()
    assert after.result(20) != grown
    assert grown in worker.children
    project.release()
    wait_until(lambda: worker.children == [after.result()])
    assert_each_ran_once(shop.app, [job, after])
    assert "ERROR" not in worker.log


@sqlite
def test_a_grown_process_works_on_until_its_replacement_can_start(project):
    shop = project.module(GROW + "\n    assert not lines() or files.is_released('mended')")
    worker = project.worker("--max-memory", "140m")
    shop.grow.enqueue()
    grown = int(project.wait_for_lines(1)[0])
    worker.wait_for_log("starting another", 2)
    assert shop.where.enqueue().result(20) == grown
    project.release("mended")
    worker.wait_for_log("is stopping")
    assert worker.running


@sqlite
def test_the_grace_still_binds_a_process_that_is_being_replaced(project):
    shop = project.module(GROW)
    job = shop.grow.enqueue()
    worker = project.worker("--max-memory", "0.14g", "--grace", 0.1)
    worker.wait_for_log("is stopping")
    assert worker.stop() == 0
    assert worker.pids == []
    assert (shop.app.get(job.id).state, shop.app.get(job.id).attempts) == ("ready", 0)


@sqlite
def test_a_limit_that_a_fresh_process_is_over_ends_the_command(project):
    shop = project.module(PACK)
    shop.pack.enqueue()
    worker = project.worker("--max-memory", "5M")
    assert worker.wait() == 1
    assert "before its first job, which is over --max-memory 5M. Raise the limit." in worker.log
    assert "Traceback" not in worker.log
    assert counts(shop.app) == {"ready": 1}


def test_with_no_lease_the_jobs_of_a_lost_worker_wait_until_it_is_dismissed(project):
    shop = project.module(PACK, lease=None)
    job = shop.pack.enqueue()
    worker = project.worker()
    project.wait_for_lines(1)
    [lost] = shop.app.workers()
    worker.kill()
    project.release()
    shop.app.work(burst=True)
    shop.app.dismiss("no such worker")
    assert (counts(shop.app), shop.app.workers()) == ({"running": 1}, [lost])
    shop.app.dismiss(lost.id)
    assert (counts(shop.app), shop.app.workers()) == ({"ready": 1}, [])
    shop.app.work(burst=True)
    assert (shop.app.get(job.id).state, shop.app.get(job.id).attempts) == ("done", 1)
