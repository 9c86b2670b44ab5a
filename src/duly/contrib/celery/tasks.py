"""Declares an app's Celery tasks to duly."""

import inspect
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from celery.app import trace
from celery.utils.nodenames import default_nodename
from celery.utils.time import rate
from kombu.serialization import prepare_accept_content
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.tasks.callables import mark_proxy, signature_of
from duly.client.tasks.definition import Definition
from duly.client.tasks.signature import Signature
from duly.contrib.celery.delivery import Delivery, RetryAsTold, watch_body
from duly.contrib.celery.messages import NOTE, Payload, read_body
from duly.contrib.celery.settings import check_own_options
from duly.features.limits import Limit, Rate
from duly.model.errors import InvalidOption
from duly.runtime.threads import ForkAware


class Tasks(ForkAware):
    """An app's Celery tasks, each of which is declared to duly when it is first needed. Thread-safe."""

    def __init__(self, celery: Any, core: Core) -> None:
        self._celery = celery
        self._core = core
        self._tracers: dict[str, Callable[..., Any]] = {}
        self.hostname = default_nodename(None)
        self.watch_forks()

    def _reset(self) -> None:
        self._lock = threading.RLock()

    @cached_property
    def accept(self) -> Any:
        """The content types that may be decoded."""
        return prepare_accept_content(self._celery.conf.accept_content)

    def find(self, name: str) -> Definition | None:
        """Return the definition of the Celery task with this name, or None if the app has none."""
        if (task := self._celery._tasks.get(name)) is None:  # `tasks` would finalize the app
            return None
        with self._lock:
            definition = self._core.tasks.get(name) or self._declare(task)
        if NOTE not in definition.options.extra:
            raise InvalidOption(f"{name} is the name of both a Celery task and a task of app.duly. Rename one.")
        return definition

    def _declare(self, task: Any) -> Definition:
        def handler(*args: Any, **kwargs: Any) -> None:
            raise InvalidOption(f"{task.name} is a Celery task. Call it through the Celery app.")

        mark_proxy(handler, _unannotated_signature(task.run), None)
        try:
            definition = self._core.declare(handler, self._options_of(task))
        except InvalidOption as error:
            raise InvalidOption(f"the Celery task {task.name} cannot run on duly: {error}") from None
        definition.signature = _Signature(handler, task.name, self.accept, partial(self._deliver, task.name))
        definition.options = replace(definition.options, extra=definition.options.extra | {NOTE: {}})
        definition.reports_errors = True
        return definition

    def _options_of(self, task: Any) -> dict[str, Any]:
        conf, options = self._celery.conf, check_own_options(getattr(task, "duly", {}))
        if (per_second := rate(task.rate_limit)) and not conf.worker_disable_rate_limits:
            count = max(1, int(per_second / 10))  # Celery spreads its tasks evenly over the period
            own = options.get("limit") or ()
            limits = own if isinstance(own, list | tuple) else [own]
            options["limit"] = [*limits, Limit(rate=Rate(count, per=count / per_second))]
        return options | {
            "name": task.name,
            "queue": conf.task_default_queue,
            "retry": RetryAsTold(),
            "timeout": task.time_limit or conf.task_time_limit or None,
            "on_crash": "retry" if task.acks_late else "dead",
        }

    def _deliver(self, name: str, payload: Payload) -> Any:
        task = self._celery.tasks[name]
        return Delivery(task, payload, self.hostname).perform(self._tracers.get(name) or self._build_tracer(task))

    def _build_tracer(self, task: Any) -> Callable[..., Any]:
        """Build a tracer at the task's first job, by when the program has connected its signals and set up Sentry."""
        with self._lock:
            if task.name not in self._tracers:
                watch_body(task)
                celery = self._celery
                self._tracers[task.name] = trace.build_tracer(task.name, task, celery.loader, self.hostname, app=celery)
            return self._tracers[task.name]


class _Arguments(dict[str, Any]):
    """A message's arguments by name, as limits and unique keys need them. The task is called with the `payload`."""

    payload: Payload


class _Signature(Signature):
    """The signature of a Celery task. It reads Celery's messages as well as the bodies that duly's producers write."""

    def __init__(self, handler: Callable[..., Any], task: str, accept: Any, deliver: Callable[[Payload], Any]) -> None:
        super().__init__(handler, task)
        self._accept = accept
        self._deliver = deliver

    def load(self, body: bytes) -> dict[str, Any]:
        if (payload := read_body(body, self._accept)) is None:
            return super().load(body)
        args, kwargs, _ = payload
        arguments = _Arguments(self._parameters.defaults)
        arguments.update(zip(self.positional, args, strict=False), **kwargs)
        if len(args) > len(self.positional):
            arguments[self.var_positional or "*"] = args[len(self.positional) :]
        arguments.payload = payload
        return arguments

    def call(self, arguments: dict[str, Any]) -> Any:
        if isinstance(arguments, _Arguments):
            return self._deliver(arguments.payload)
        args, kwargs = self.split(arguments)
        return self._deliver((args, kwargs, {}))


def _unannotated_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return a task's parameters without their annotations, which Celery does not read."""
    try:
        parameters = signature_of(function).parameters.values()
    except (TypeError, ValueError):
        return inspect.signature(lambda *args, **kwargs: None)
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
