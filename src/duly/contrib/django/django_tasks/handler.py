"""This module wraps a Django task as a duly handler, which passes it a `TaskContext` and sends Django's signals."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, cast

from duly.client.error_text import describe, why_unstorable
from duly.client.retry import Snooze
from duly.client.tasks.callables import mark_proxy, signature_of
from duly.client.tasks.current import current
from duly.contrib.django.django_tasks import results
from duly.contrib.django.django_tasks.api import (
    Task,
    TaskContext,
    TaskError,
    TaskResultStatus,
    normalize_json,
    task_finished,
    task_started,
)
from duly.contrib.django.django_tasks.call_converter import CallConverter, as_stored
from duly.model.errors import InvalidValue
from duly.model.ids import created_at

if TYPE_CHECKING:
    from duly.worker.run import Run


class _Attempt:
    """One attempt of a Django task, with the `TaskResult` that the task and the signals' receivers see."""

    def __init__(self, converter: CallConverter) -> None:
        self._run = run = cast("Run", current())
        self.result = results.result_of(converter, run.row, run.notes)
        is_own_backend = self.result.backend == converter.task.backend
        self.sender = converter.backend_class if is_own_backend else type(self.result.task.get_backend())
        self.context = (TaskContext(task_result=self.result),) if converter.task.takes_context else ()

    def succeed(self, returned: object) -> Any:
        """Records the handler's return value in the result, and returns the value to store."""
        if self._run.stop:  # the worker discards the result of a stopped job
            raise InterruptedError
        try:
            if (value := returned) is not None:
                value = as_stored(normalize_json(returned))
                self._run.stored_result(value)  # a value that is too large must fail before the success signal
        except Exception as error:  # the job still counts as done: a handler that has returned is never retried
            why = f"cannot store the result of {self._run.task} as JSON: {error}"
            self._run.result_error = why_unstorable(error if isinstance(error, InvalidValue) else InvalidValue(why))
            self.result.errors.append(results.unstorable_result_error(self._run.result_error))
            self._finish(TaskResultStatus.FAILED)
            return None
        self._finish(TaskResultStatus.SUCCESSFUL, _return_value=value)
        return value

    def fail(self, error: BaseException) -> bool:
        """Records a final failure in the result, and returns True. Returns False if the job will run again."""
        from duly.worker.completion.failures import is_abort, is_retried, timeout_error, unwrapped

        run, error = self._run, unwrapped(error)
        if run.stop == "timeout":
            error = timeout_error(run)
        elif run.stop in ("shutdown", "lost") or (isinstance(error, Snooze) and not run.stop):
            return False
        if run.stop == "cancel":
            self.result.errors.append(results.CANCELLED)
        elif is_abort(error) or not is_retried(run, error):
            text = describe(error)
            self.result.errors.append(TaskError(exception_class_path=text.path, traceback=text.traceback))
        else:
            return False
        self._finish(TaskResultStatus.FAILED)
        return True

    def _finish(self, status: TaskResultStatus, **fields: object) -> None:
        finished = max(self._run.owner.core.client.clock(), created_at(self._run.id))
        results.set_fields(self.result, status=status, finished_at=results.to_django_datetime(finished), **fields)


def handler_of(task: Task[..., Any], converter: Callable[[], CallConverter]) -> Callable[..., Any]:
    """Returns the duly handler for a task. Django logs a receiver's error, which never changes the job's outcome."""
    function = task.func

    def handler(*args: Any, **kwargs: Any) -> Any:
        attempt = _Attempt(converter())
        task_started.send_robust(attempt.sender, task_result=attempt.result)
        try:
            value = attempt.succeed(function(*attempt.context, *args, **kwargs))
        except BaseException as error:
            if attempt.fail(error):
                task_finished.send_robust(attempt.sender, task_result=attempt.result)
            raise
        task_finished.send_robust(attempt.sender, task_result=attempt.result)
        return value

    async def ahandler(*args: Any, **kwargs: Any) -> Any:
        attempt = _Attempt(converter())
        await task_started.asend_robust(attempt.sender, task_result=attempt.result)
        try:
            value = attempt.succeed(await function(*attempt.context, *args, **kwargs))
        except BaseException as error:
            if attempt.fail(error):
                await task_finished.asend_robust(attempt.sender, task_result=attempt.result)
            raise
        await task_finished.asend_robust(attempt.sender, task_result=attempt.result)
        return value

    chosen: Any = ahandler if inspect.iscoroutinefunction(function) else handler
    update_wrapper(chosen, function, ("__module__", "__name__", "__qualname__", "__doc__"), ())
    mark_proxy(chosen, _plain_signature(function, task.takes_context), function)
    return cast("Callable[..., Any]", chosen)


def _plain_signature(function: Callable[..., Any], takes_context: bool) -> inspect.Signature:
    """Returns the signature without annotations or `context`: django.tasks passes JSON data, whatever is annotated."""
    parameters = list(signature_of(function).parameters.values())[takes_context:]
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
