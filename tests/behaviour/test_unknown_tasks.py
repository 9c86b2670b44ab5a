"""A worker holds the jobs of a task that it does not know, for a worker that does."""

import duly
from support.jobs import counts


def test_a_job_of_an_unknown_task_is_held_until_its_name_is_declared(app, jobs):
    orphan = app.send("renamed", {"number": 2})
    other = app.task(lambda: "fine", name="other").enqueue()
    assert jobs.advance(3600) == 1
    job = app.get(orphan.id)
    assert (other.result(), job.state, job.attempts) == ("fine", "held", 0)
    assert job.line.startswith("unknown task")
    app.task(lambda number: number * 2, name="renamed")
    assert (jobs.drain(), orphan.result()) == (1, 4)


def test_old_and_new_workers_each_run_what_they_know(app, url, namespace):
    with duly.App(url, namespace=namespace) as new:
        old_task = app.task(lambda to: "old", name="send")
        new_task = new.task(lambda to, subject="": "new", name="send", version=2)
        ahead, known = new_task.enqueue("ada", "hello"), old_task.enqueue("ada")
        app.work(burst=True)
        assert (counts(app), known.result(0), app.get(ahead.id).version) == ({"held": 1, "done": 1}, "old", 2)
        behind = old_task.enqueue("ada")
        new.work(burst=True)
        assert (ahead.result(0), behind.result(0)) == ("new", "new")


def test_arguments_that_no_longer_fit_make_a_dead_job_that_can_be_retried(app, url, namespace):
    with duly.App(url, namespace=namespace) as fixed:
        handle = app.send("send", {"to": "ada", "cc": "bob"})
        app.task(lambda to: to, name="send")
        app.work(burst=True)
        job = app.get(handle.id)
        assert job.reason == "SCHEMA_MISMATCH"
        assert "`cc`" in job.error.message
        fixed.task(lambda to, cc: cc, name="send")
        fixed.retry(handle.id)
        fixed.work(burst=True)
        assert handle.result(0) == "bob"
