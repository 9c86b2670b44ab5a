"""This module has the backend that `django.tasks` calls to enqueue jobs and read their results."""

from __future__ import annotations

from typing import Any, ParamSpec, TypeVar

from duly.client.enqueue.pipeline import enqueue
from duly.client.jobs.control import find_merge_target
from duly.contrib.django.django_tasks.api import (
    BaseTaskBackend,
    Task,
    TaskResult,
    TaskResultDoesNotExist,
    task_enqueued,
)
from duly.contrib.django.django_tasks.results import new_result, result_of, set_fields, to_django_datetime
from duly.contrib.django.outbox.handle import find_unsent
from duly.contrib.django.project_app import project_app
from duly.model.ids import created_at
from duly.model.notes import decode_notes
from duly.model.rows import Row

P = ParamSpec("P")
R = TypeVar("R")


class Backend(BaseTaskBackend):
    """The duly backend for `django.tasks`, to name in `settings.TASKS`.

    `OPTIONS` takes `url`, `database`, `task_defaults`, and the options of `duly.App`.
    """

    supports_defer = supports_async_task = supports_get_result = supports_priority = True
    stores_in_duly = True

    def validate_task(self, task: Task[..., Any]) -> None:
        """Validates a task and declares it to duly. Django calls this for each `Task`, so workers learn them all."""
        super().validate_task(task)
        project_app().django_tasks.declare(task)

    def enqueue(self, task: Task[P, R], args: Any, kwargs: Any) -> TaskResult[P, R]:
        if task.backend != self.alias:
            task = task.using(backend=self.alias)
        self.validate_task(task)  # a stored result's task, for one, may name a queue that has since been removed
        app, result = project_app(), new_result(task, args, kwargs)
        call = app.django_tasks.declare(task).call_of(task, result.args, result.kwargs)
        id = app.core.client.run(enqueue(app.core, (call,)))[0].id
        set_fields(result, id=id, enqueued_at=to_django_datetime(created_at(id)))
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        app = project_app()
        client, id = app.core.client, str(result_id)

        def stored() -> Row | None:
            return client.run(find_merge_target(id, bodies=True), client.store_transaction())

        row = stored() or find_unsent(app.core, id) or stored()  # the outbox may send it between the first two reads
        if row is None:
            raise TaskResultDoesNotExist(result_id)
        try:
            converter = app.django_tasks.load(row.task)
        except ImportError as error:
            raise TaskResultDoesNotExist(f"job {id} is of {row.task}, which cannot be imported.") from error
        if converter is None:
            raise TaskResultDoesNotExist(f"job {id} is of {row.task}, which is not a task of django.tasks.")
        result = result_of(converter, row, decode_notes(row.notes), self.alias)
        set_fields(result, id=id)
        return result
