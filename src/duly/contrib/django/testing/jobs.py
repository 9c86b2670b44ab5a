"""This module has what `app.testing()` yields in a Django project."""

from collections.abc import Generator
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, ParamSpec, overload

from asgiref.sync import async_to_sync, sync_to_async

from duly.client.checks import Duration
from duly.client.jobs.job import Job
from duly.client.tasks.task import Producer
from duly.contrib.django.core import ProjectCore
from duly.testing import Jobs
from duly.worker.execution.handler_runner import HandlerRunner
from duly.worker.run import Run

if TYPE_CHECKING:
    from duly.contrib.django.django_tasks.api import Task
    from duly.contrib.django.django_tasks.registry import DjangoTasks

P = ParamSpec("P")

__tracebackhide__ = True


class ProjectJobs(Jobs):
    """A `Jobs` that runs handlers on the test's thread, whose database connection alone can see the test's rows."""

    _core: ProjectCore

    def __init__(self, django_tasks: "DjangoTasks | None", *arguments: Any) -> None:
        super().__init__(*arguments)
        self._django_tasks = django_tasks

    @overload
    def assert_enqueued(self, task: Producer[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Job: ...
    @overload
    def assert_enqueued(self, task: "Task[..., Any]", /, *args: Any, **kwargs: Any) -> Job: ...
    def assert_enqueued(self, task: Any, /, *args: Any, **kwargs: Any) -> Job:
        """As `Jobs.assert_enqueued`, for a duly task or a Django task."""
        if (producer := self._producer_of(task)) is not task:
            from duly.contrib.django.django_tasks.api import normalize_json
            from duly.contrib.django.django_tasks.call_converter import as_stored

            args, kwargs = as_stored(normalize_json((args, kwargs)))
        return super().assert_enqueued(producer, *args, **kwargs)

    def assert_not_enqueued(self, task: "Producer[..., Any] | Task[..., Any]", /) -> None:
        super().assert_not_enqueued(self._producer_of(task))

    def _runs(self, duration: Duration) -> Generator[tuple[HandlerRunner, Run], None, None]:
        self._check_open()
        self._core.client.emulate_commits()
        return super()._runs(duration)

    def _perform(self, handler_runner: HandlerRunner, run: Run) -> None:
        perform = super()._perform
        if run.definition.is_async:  # its loop runs elsewhere, so that this thread is free to serve its ORM calls
            self._off_loop(async_to_sync(sync_to_async(perform, thread_sensitive=False)), handler_runner, run)
        else:
            perform(handler_runner, run)
        self._core.client.emulate_commits()

    async def _aperform(self, handler_runner: HandlerRunner, run: Run) -> None:
        if run.definition.is_async:
            await super()._aperform(handler_runner, run)
        else:
            await sync_to_async(copy_context().run)(handler_runner.run, run)
        self._core.client.emulate_commits()

    def _producer_of(self, task: Any) -> Any:
        return self._django_tasks.producer_of(task) if self._django_tasks else task
