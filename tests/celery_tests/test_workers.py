"""`duly worker` with a Celery app: its processes, signals and time limits."""

import signal

import pytest
from celery.exceptions import TaskRevokedError, TimeLimitExceeded, WorkerLostError

from support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.stores("sqlite")]


def test_each_process_runs_one_job_at_a_time_on_its_main_thread(project, shop):
    source = """
        @app.task
        def work():
            note(os.getpid(), threading.current_thread() is threading.main_thread())
            hold()

        for name in "worker_init worker_process_init worker_ready worker_process_shutdown worker_shutdown".split():
            getattr(signals, name).connect(lambda signal, **rest: note(signal.name, to="signals"), weak=False)
    """
    module = shop(source, worker_concurrency=2, worker_prefetch_multiplier=1)
    results = module.group([module.work.s()] * 6).delay()
    worker = project.duly("worker", "shop").ready(2)
    project.wait_for_lines(2)
    assert (module.app.duly.counts()["running"], len(module.app.control.ping())) == (2, 1)
    project.release()
    results.get(timeout=20)
    assert worker.stop() == 0
    assert sorted(line.split()[1] for line in set(project.lines())) == ["True", "True"]
    sent = project.lines("signals")
    assert [sent.count(name) for name in dict.fromkeys(sent)] == [3, 1, 2, 2, 1]
    assert worker.log.count("have no effect on duly: worker_prefetch_multiplier") == 1


def test_time_limits_and_terminate_reach_a_task_that_is_blocked(project, shop):
    module = shop("""
        from celery.exceptions import SoftTimeLimitExceeded

        @app.task(bind=True)
        def nap(self, is_stubborn=False):
            self.update_state(state="NAPPING")
            try:
                time.sleep(60)
            except SoftTimeLimitExceeded:
                return "woken"
            finally:
                note(os.getpid())
                if is_stubborn:
                    time.sleep(60)
    """)
    nap, states = module.nap, []
    project.worker()
    soft = nap.apply_async(soft_time_limit=0.3)
    assert soft.get(timeout=20, interval=0.02, on_message=lambda meta: states.append(meta["status"])) == "woken"
    assert states == ["NAPPING", "SUCCESS"]
    with pytest.raises(TimeLimitExceeded):
        nap.apply_async(time_limit=0.1).get(timeout=20)
    running = nap.delay()
    wait_until(lambda: running.state == "NAPPING")
    running.revoke(terminate=True)
    with pytest.raises(TaskRevokedError):
        running.get(timeout=20)
    with pytest.raises(TimeLimitExceeded):
        nap.apply_async([True], time_limit=0.1).get(timeout=20)
    assert nap.apply_async(soft_time_limit=0.1).get(timeout=20) == "woken"
    *before, after = project.lines()
    assert len(set(before)) == 1 and after not in before


def test_a_process_is_replaced_after_worker_max_tasks_per_child(project, shop):
    module = shop("pid = task(app, 'pid', lambda: os.getpid())", worker_max_tasks_per_child=2)
    results = module.group([module.pid.s()] * 3).delay()
    worker = project.worker("--burst")
    first, second, third = results.get(timeout=20)
    assert (first == second != third, worker.wait(), "ERROR" in worker.log) == (True, 0, False)


def test_a_task_without_acks_late_is_not_run_again_after_the_grace(project, shop):
    module = shop("work = task(app, 'work', lambda: (note('began'), hold()))")
    module.work.delay()
    worker = project.worker("--grace", 0)
    project.wait_for_lines(1)
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert [job.state for job in module.app.duly.jobs(task="work")] == ["dead"]


def test_heartbeats_are_sent_while_a_task_runs(project, shop):
    module = shop("""
        work = task(app, "work", lambda: (note("began"), hold()))
        signals.heartbeat_sent.connect(lambda **details: note("beat", to="beats"), weak=False)
    """)
    module.work.delay()
    project.worker()
    project.wait_for_lines(1)
    before = len(project.lines("beats"))
    wait_until(lambda: len(project.lines("beats")) >= before + 2)


def test_a_task_that_exits_fails_as_a_lost_worker(project, shop):
    module = shop("leave = task(app, 'leave', lambda: sys.exit(3))")
    project.worker()
    with pytest.raises(WorkerLostError, match="SystemExit: 3"):
        module.leave.delay().get(timeout=20)
