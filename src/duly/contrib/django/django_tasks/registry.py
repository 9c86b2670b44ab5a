"""This module declares a duly task, with the same name, for each task of `django.tasks`."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, Final, TypeVar, Unpack

from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.plan import MovePlan
from duly.client.tasks.definition import Definition
from duly.contrib.django.config import Config
from duly.contrib.django.django_tasks.api import Task
from duly.contrib.django.django_tasks.call_converter import CallConverter
from duly.contrib.django.django_tasks.handler import handler_of
from duly.contrib.django.django_tasks.results import FEATURE, copy_task
from duly.features.options import TaskOptions
from duly.model.errors import InvalidOption

F = TypeVar("F", bound=Callable[..., Any])

_log: Final = logging.getLogger("duly.django")
_OPTIONS: Final = "duly_options"
_RESERVED_OPTIONS: Final = {
    "name": "its name is its path",
    "queue": "write @task(queue_name=...)",
    "priority": "write @task(priority=...)",
}


def options(**given: Unpack[TaskOptions]) -> Callable[[F], F]:
    """Gives a task of `django.tasks` the options of `@app.task`. Put it under `@task`. Other backends ignore it."""
    _reject_reserved_options(given)

    def mark(function: F) -> F:
        if isinstance(function, Task):
            raise InvalidOption("@options(...) goes under @task, not above it.")
        setattr(function, _OPTIONS, given)
        return function

    return mark


def _reject_reserved_options(given: Mapping[str, Any]) -> None:
    for name in given.keys() & _RESERVED_OPTIONS:
        raise InvalidOption(f"a task of django.tasks cannot be given {name}=: {_RESERVED_OPTIONS[name]}.")


class DjangoTasks:
    """The registry of the Django tasks that this process knows, by their dotted paths."""

    def __init__(self, core: Core, config: Config) -> None:
        _reject_reserved_options(config.task_defaults)
        self._core = core
        self._config = config
        self._converters: dict[str, CallConverter] = {}
        self._missing: set[str] = set()
        self._lock = threading.Lock()
        core.ports.find_task = self._find_once
        core.hooks.on_move(self._record_worker)
        # A RUNNING result must have `started_at`. Any start hook makes the worker store that before the handler runs.
        core.hooks.on_start(lambda plan: None, lambda definition, notes: FEATURE in definition.options.extra)

    def declare(self, task: Task[..., Any]) -> CallConverter:
        """Declares a task to duly, unless that is already done, and returns its converter."""
        path = task.module_path
        if (converter := self._converters.get(path)) and converter.task.func is task.func:
            return converter
        with self._lock:
            if converter := self._converters.get(path):
                if converter.task.func is task.func:
                    return converter
                del self._core.tasks[path]  # its module has been reloaded
            aliases = self._config.backends or [task.backend]
            if task.backend not in aliases:  # another backend's task, which `.using(backend=...)` may send to duly
                task = copy_task(task, backend=aliases[0])
            own = {"name": path, "queue": task.queue_name, "priority": int(task.priority)}
            given = {**self._config.task_defaults, **getattr(task.func, _OPTIONS, {}), **own}
            definition = self._core.declare(handler_of(task, partial(self._converter_for, path)), given)
            converter = self._converters[path] = CallConverter(self._core, task, definition, len(aliases) > 1)
            # This comes after the converter has taken the options, so that enqueues stay plain and run no hook.
            definition.options = definition.options.changed(extra={**definition.options.extra, FEATURE: True})
        return converter

    def producer_of(self, task: object) -> object:
        """Returns the duly task that stands for a Django task. Anything else is returned as it is."""
        return self.declare(task).producer if isinstance(task, Task) else task

    def load(self, path: str) -> CallConverter | None:
        """Imports the task at a stored path, and returns its converter, or None if no `Task` is there.

        Whatever the module raises becomes an `ImportError`.
        """
        module, _, name = path.rpartition(".")
        parts = path.split(".")
        is_importable = module and all(map(str.isidentifier, parts)) and "__main__" not in parts
        if is_importable and path not in self._converters and path not in self._core.tasks:
            try:
                found = vars(import_module(module)).get(name)
                if issubclass(type(found), Task) and found and found.module_path == path:
                    self.declare(found)
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # a module may call sys.exit(), or let a CancelledError out
                raise ImportError(locate(error)) from error
        return self._converters.get(path)

    def _converter_for(self, path: str) -> CallConverter:
        with self._lock:  # a worker may claim a job while another thread is still declaring its task
            return self._converters[path]

    def _find_once(self, path: str) -> Definition | None:
        """Imports a claimed job's task. If that fails, the job waits for another worker: this one never retries."""
        if path in self._missing:
            return None
        try:
            converter = self.load(path)
        except ImportError as error:
            _log.warning("this worker cannot import the task %s: %s", path, error)
            converter = None
        if converter is None and path not in self._core.tasks:
            self._missing.add(path)
        return self._core.tasks.get(path)

    def _record_worker(self, plan: MovePlan) -> None:
        """Stores the worker id of a successful attempt, for `worker_ids`. duly stores it only for failed attempts."""
        if plan.cause == "done" and plan.job.state == "running" and plan.job.task in self._converters:
            plan.notes.features[FEATURE] = plan.job.place
