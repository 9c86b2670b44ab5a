"""Old and new code, side by side."""

from support.jobs import counts, wait_for_state
from support.waiting import wait_until

OLD = """
    @app.task(name="greet")
    def greet():
        return os.getpid()
"""
NEW = (
    OLD
    + """
    @app.task(name="invoice")
    def invoice():
        return os.getpid()
"""
)


def test_jobs_that_only_new_code_knows_all_run_on_a_new_worker(project):
    project.module(OLD, "old")
    new = project.module(NEW, "new")
    old_worker = project.work("old").ready()
    early = new.invoice.enqueue()
    assert wait_for_state(new.app, early, "held").attempts == 0
    assert new.greet.enqueue().result(20) == old_worker.pid

    new_worker = project.work("new")
    handles = [early, *(new.invoice.enqueue() for _ in range(100))]
    assert {handle.result(20) for handle in handles} == {new_worker.pid}
    assert {(job.attempts, len(job.history)) for job in new.app.jobs(task="invoice")} == {(1, 0)}


def test_a_job_whose_task_was_removed_is_parked_until_its_name_is_restored(project):
    orphan = project.module(NEW).invoice.using(delay=0.2).enqueue()
    shop = project.module(OLD)
    worker = project.worker()
    assert "unknown task" in wait_for_state(shop.app, orphan, "held").line
    shop.greet.enqueue().result(20)
    assert worker.stop() == 0
    assert worker.log.count(f"job {orphan.id} of invoice is held") == 1

    project.module(OLD + "\n    app.task(name='invoice')(lambda: 7)").app.work(burst=True)
    assert orphan.result(0) == 7


def test_a_job_of_a_newer_version_waits_for_a_worker_that_knows_it(project):
    project.module(OLD, "old")
    new = project.module(OLD.replace('"greet"', '"greet", version=2'), "new")
    project.work("old")
    handle = new.greet.enqueue()
    wait_for_state(new.app, handle, "held")
    assert project.work("new").pid == handle.result(20)


def test_a_rolling_restart_runs_every_job_once(project):
    shop = project.module("""
        @app.task
        def mark(n):
            time.sleep(0.002)
            note(n)
    """)
    worker = project.work(concurrency=2).ready()
    for first in range(0, 900, 300):
        following = project.work(concurrency=2).ready()
        shop.app.enqueue_many(shop.mark.bind(n) for n in range(first, first + 300))
        project.wait_for_lines(first + 50)
        assert worker.stop() == 0
        worker = following
    wait_until(lambda: counts(shop.app) == {"done": 900})
    assert sorted(map(int, project.lines())) == list(range(900))


def test_processes_that_start_together_set_up_an_empty_store_between_them(project):
    shop = project.module(OLD)
    source = "from shop import *\nnote('up')\nhold()\ngreet.enqueue()\napp.work(burst=True)"
    scripts = [project.script(source) for _ in range(4)]
    project.wait_for_lines(4)
    project.release()
    assert [script.wait() for script in scripts] == [0] * 4
    assert counts(shop.app) == {"done": 4}
