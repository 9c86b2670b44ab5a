"""The `TaskResult` and the signals of Django's tasks, with a real worker."""

from datetime import timedelta
from pathlib import Path

import pytest
from live import app, finished

# isort: split
from django.db.models import TextChoices
from django.tasks import default_task_backend
from django.tasks.exceptions import TaskException, TaskResultDoesNotExist, TaskResultMismatch
from django.tasks.signals import task_enqueued
from django.utils import timezone
from probe import tasks
from probe.elsewhere import triple
from probe.tasks import add, echo, flaky

import duly
from duly.contrib.django import options
from support.waiting import wait_until


def signals_of(result):
    return [line.split(maxsplit=1)[1] for line in tasks.files.lines("signals") if line.startswith(result.id)]


def test_a_success():
    heard, before = [], timezone.now()
    task_enqueued.connect(receiver := lambda task_result, **_: heard.append(task_result.id))
    result = add.enqueue(1, 2)
    task_enqueued.disconnect(receiver)
    assert (result.status, result.attempts, result.started_at, heard) == ("READY", 0, None, [result.id])
    finished(result)
    assert (result.status, result.return_value, result.errors) == ("SUCCESSFUL", 3, [])
    assert result.worker_ids == [worker.id for worker in app.workers()]
    assert before <= result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
    assert signals_of(result) == ["Backend RUNNING 0", "Backend SUCCESSFUL 0"]


def test_a_failure_is_not_retried():
    result = finished(tasks.fail.enqueue())
    [error] = result.errors
    assert (result.status, result.attempts, error.exception_class) == ("FAILED", 1, KeyError)
    assert 'raise KeyError("tea")' in error.traceback
    assert signals_of(result) == ["Backend RUNNING 0", "Backend FAILED 1"]


def test_retries_that_are_asked_for():
    result = finished(flaky.enqueue(2))
    assert result.return_value == [3, result.id, "RUNNING"]
    assert [error.exception_class for error in result.errors] == [tasks.Declined] * 2
    assert result.attempts == 3
    assert result.started_at < result.last_attempted_at
    assert signals_of(result) == [*(f"Backend RUNNING {errors}" for errors in range(3)), "Backend SUCCESSFUL 2"]
    assert signals_of(finished(flaky.enqueue(9)))[-2:] == ["Backend RUNNING 2", "Backend FAILED 3"]


@pytest.mark.parametrize(("task", "kind"), [(tasks.unstorable, TypeError), (tasks.overrun, TimeoutError)])
def test_other_ways_to_fail(task, kind):
    result = finished(task.enqueue())
    assert (result.status, [error.exception_class for error in result.errors]) == ("FAILED", [kind])
    assert signals_of(result)[-1] == "Backend FAILED 1"


def test_a_handler_whose_result_cannot_be_stored_is_not_run_again():
    result = finished(tasks.unstorable.enqueue())
    assert (result.attempts, app.get(result.id).state) == (1, "done")
    assert "Unsupported type: <class 'object'>" in result.errors[0].traceback


def test_a_running_job(tmp_path):
    result = tasks.wait_for.enqueue(str(tmp_path / "go"))
    wait_until(lambda: result.refresh() or result.status == "RUNNING")
    assert (result.attempts, result.finished_at) == (1, None)
    assert result.enqueued_at <= result.started_at <= timezone.now()
    (tmp_path / "go").touch()
    assert finished(result).attempts == 1


@pytest.mark.parametrize(
    ("args", "kwargs", "seen"),
    [
        (["not an int"], {}, ["not an int", 2, [], {}]),
        ([1], {"second": 5, "x": 6}, [1, 5, [], {"x": 6}]),
        ([], {"first": 1}, [1, 2, [], {}]),
        ([1, 2, 3, 4], {"x": 6}, [1, 2, [3, 4], {"x": 6}]),
    ],
)
def test_arguments_come_back_as_they_were_given(args, kwargs, seen):
    result = echo.get_result(finished(echo.enqueue(*args, **kwargs)).id)
    assert (result.args, result.kwargs, result.return_value) == (args, kwargs, seen)


def test_arguments_take_a_trip_through_json():
    size = TextChoices("Size", "LARGE")
    assert finished(echo.enqueue({1: (b"a",)}, size.LARGE)).return_value[:2] == [{"1": ["a"]}, "LARGE"]
    with pytest.raises(TypeError, match="Unsupported type"):
        echo.enqueue(timezone.now())
    with pytest.raises(duly.InvalidValue, match="NaN"):
        echo.enqueue(float("nan"))
    with pytest.raises(duly.InvalidValue, match="missing"):
        add.enqueue(1)


def test_deferring_priorities_and_cancelling():
    later = add.using(run_after=timezone.now() + timedelta(hours=1), priority=-7, queue_name="slow")
    result = add.get_result(later.enqueue(1, 2).id)
    job = app.get(result.id)
    assert (result.task, result.status) == (later, "READY")
    assert (job.state, job.priority, job.queue, job.due_at) == ("scheduled", -7, "slow", later.run_after)
    app.cancel(result.id)
    assert (finished(result).status, result.errors[0].exception_class) == ("FAILED", duly.JobCancelled)


def test_a_queue_that_was_removed_keeps_its_results_and_takes_no_more_jobs(monkeypatch):
    id = finished(add.using(queue_name="old").enqueue(1, 2)).id
    monkeypatch.setattr(add.get_backend(), "queues", {"default"})
    result = add.get_result(id)
    assert (result.task.queue_name, result.return_value) == ("old", 3)
    with pytest.raises(TaskException, match="Queue 'old' is not valid"):
        result.task.enqueue(1, 2)


def test_dulys_options_apply():
    later = tasks.once.using(run_after=timezone.now() + timedelta(hours=1))
    assert later.enqueue("a").id == later.enqueue(key="a").id != later.enqueue("b").id
    with pytest.raises(duly.InvalidOption, match="goes under @task"):
        options(retry=1)(add)


def test_results_that_are_not_there():
    for id in ("nonsense", "0" * 24, tasks.double.enqueue(1).id):
        with pytest.raises(TaskResultDoesNotExist):
            default_task_backend.get_result(id)
    with pytest.raises(TaskResultMismatch):
        echo.get_result(add.enqueue(1, 2).id)


def test_a_task_outside_tasks_py_is_imported():
    assert finished(triple.enqueue(2)).return_value == 6


def test_a_task_of_another_backends_can_be_sent_here():
    assert tasks.usually_inline.enqueue().status == "SUCCESSFUL"
    result = finished(tasks.usually_inline.using(backend="default").enqueue())
    assert (result.return_value, signals_of(result)[-1]) == (1, "Backend SUCCESSFUL 0")


def test_a_job_whose_path_leads_to_no_task_is_held(tmp_path):
    paths = ["probe.elsewhere.plain", "probe.broken.mend", "probe.gone.away", "probe.elsewhere.triple.func"]
    for name, line in {"exits": "sys.exit(3)", "cancels": "raise asyncio.CancelledError"}.items():
        Path(f"{name}.py").write_text(f"import asyncio, sys\n{line}")
        paths.append(f"{name}.task")
    jobs = [app.send(path, {"path": str(tmp_path / "ran")}) for path in paths]
    wait_until(lambda: all(app.get(job.id).state == "held" for job in jobs))
    assert not (tmp_path / "ran").exists()
    for job in jobs:
        with pytest.raises(TaskResultDoesNotExist):
            default_task_backend.get_result(job.id)


def test_no_job_sees_a_context_variable_of_anothers():
    results = [finished(task.enqueue()) for task in [tasks.count, tasks.acount] * 3]
    assert [result.return_value[1] for result in results] == [None] * 6


def test_a_job_outlives_its_process():
    result = finished(tasks.crash_once.enqueue())
    assert (result.status, [error.exception_class for error in result.errors]) == ("SUCCESSFUL", [duly.JobFailed])
    assert len(set(result.worker_ids)) == result.attempts == 2
