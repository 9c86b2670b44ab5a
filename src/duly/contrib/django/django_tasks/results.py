"""This module presents a stored job as a Django `TaskResult`."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Final, ParamSpec, TypeVar

from django.conf import settings
from django.utils import timezone

from duly.client.serialization import codec
from duly.contrib.django.django_tasks.api import Task, TaskError, TaskResult, TaskResultStatus
from duly.contrib.django.django_tasks.call_converter import CallConverter, TaskExtras, extras_in
from duly.model.clock import to_datetime
from duly.model.ids import created_at
from duly.model.notes import NOTHING, Failure, Notes, own_rank
from duly.model.rows import Row, State, split_rank

P = ParamSpec("P")
R = TypeVar("R")

FEATURE: Final = "django"
"""The key in a job's notes for the id of the worker whose attempt succeeded."""

CANCELLED: Final = TaskError(
    exception_class_path="duly.JobCancelled", traceback="duly.JobCancelled: it was cancelled\n"
)

_STATUS: Final[dict[State, TaskResultStatus]] = {
    "scheduled": TaskResultStatus.READY,
    "held": TaskResultStatus.READY,
    "ready": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "done": TaskResultStatus.SUCCESSFUL,
    "dead": TaskResultStatus.FAILED,
    "cancelled": TaskResultStatus.FAILED,
}


def to_django_datetime(instant: int) -> datetime | None:
    """Converts a store time. The result is naive if the project has USE_TZ off, and None for 0."""
    if not instant:
        return None
    return to_datetime(instant) if settings.USE_TZ else timezone.make_naive(to_datetime(instant))


def set_fields(result: TaskResult[..., Any], **fields: object) -> None:
    """Changes fields of a result, although its class is frozen."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def new_result(task: Task[P, R], args: Any, kwargs: Any) -> TaskResult[P, R]:
    """Returns a result that has no id yet. Creating it normalizes the arguments, or raises as every backend does."""
    return TaskResult(
        task=task, id="", status=TaskResultStatus.READY, args=args, kwargs=kwargs, backend=task.backend, errors=[],
        worker_ids=[], enqueued_at=None, started_at=None, last_attempted_at=None, finished_at=None,
    )  # fmt: skip


def result_of(converter: CallConverter, row: Row, notes: Notes, alias: str | None = None) -> TaskResult[..., Any]:
    """Returns a job's result. `alias` is the backend to name if the job has not recorded one."""
    extras = extras_in(notes.meta)
    task = _task_of(converter.task, row, notes, extras, alias)
    args, kwargs = converter.arguments_of(row.body or b"{}", extras)
    # A job that a worker has only prefetched has not started, and losing that worker is not a failed attempt.
    state = "ready" if row.state == "running" and not (notes.begun or notes.overdue) else row.state
    errors, workers, starts = [], [], []
    for failure in notes.failures:
        if failure.started or failure.reason != "WORKER_LOST":
            errors.append(_error_of(failure))
            workers.append(failure.worker)
            starts.append(failure.started)
    if row.state == "cancelled":
        errors.append(CANCELLED)
    if has_no_result := row.state == "done" and notes.result_error:
        errors.append(unstorable_result_error(notes.result_error))
    workers.append(row.place if state == "running" and not notes.overdue else notes.features.get(FEATURE, ""))
    # The instant in an id may be a little ahead of its clock, and the clocks of two machines differ.
    enqueued = created_at(row.id)
    starts = [max(at, enqueued) for at in (*starts, notes.started) if at] or [0]
    started_at = to_django_datetime(starts[0])
    result: TaskResult[..., Any] = TaskResult(
        task=task,
        id=row.id,
        status=TaskResultStatus.FAILED if has_no_result else _STATUS[state],
        enqueued_at=to_django_datetime(enqueued),
        started_at=started_at,
        last_attempted_at=to_django_datetime(starts[-1]) if len(starts) > 1 else started_at,
        finished_at=to_django_datetime(notes.finished and max(notes.finished, enqueued, starts[-1])),
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=errors,
        worker_ids=[worker for worker in workers if worker],
    )
    if notes.result != NOTHING:
        set_fields(result, _return_value=codec.decode(notes.result))
    return result


def _task_of(task: Task[P, R], row: Row, notes: Notes, extras: TaskExtras, alias: str | None) -> Task[P, R]:
    """Returns the task with the options that the job was enqueued with."""
    priority, backend = split_rank(own_rank(row, notes))[0], extras.backend or alias or task.backend
    if (row.queue, priority, backend, extras.run_after) == (
        task.queue_name,
        task.priority,
        task.backend,
        task.run_after,
    ):
        return task
    return copy_task(task, queue_name=row.queue, priority=priority, backend=backend, run_after=extras.run_after)


def copy_task(task: Task[P, R], **fields: object) -> Task[P, R]:
    """Copies a task with other fields. Unlike `.using` it checks nothing: an old job's queue may be gone from TASKS."""
    copy = object.__new__(type(task))
    for name in task.__dataclass_fields__:
        object.__setattr__(copy, name, fields.get(name, getattr(task, name)))
    return copy


def unstorable_result_error(why: str) -> TaskError:
    """Returns the error for a return value that is not JSON, which Django's backends all count as a failure."""
    return TaskError(exception_class_path="builtins.TypeError", traceback=f"TypeError: {why}\n")


def _error_of(failure: Failure) -> TaskError:
    error = failure.error
    path = error.path or ("builtins.TimeoutError" if failure.reason == "TIMEOUT" else "duly.JobFailed")
    return TaskError(exception_class_path=path, traceback=error.traceback or f"{error}\n")
