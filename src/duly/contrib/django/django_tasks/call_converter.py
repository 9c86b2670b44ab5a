"""This module converts a call of a Django task into a duly call, and a stored job's arguments back again."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from types import NoneType
from typing import Any, Final

from django.utils import timezone
from msgspec import Raw, Struct, convert, to_builtins

from duly.client.core import Core
from duly.client.serialization import codec
from duly.client.tasks.call import Call
from duly.client.tasks.definition import Definition
from duly.client.tasks.task import Producer
from duly.contrib.django.django_tasks.api import Task
from duly.model.errors import InvalidValue
from duly.model.notes import NOTHING

_META: Final = "django"
_PLAIN: Final = frozenset({str, int, bool, NoneType})  # types that JSON leaves as they are
_encode: Final = json.JSONEncoder(allow_nan=False).encode


class TaskExtras(Struct, omit_defaults=True):
    """The fields of a `TaskResult` that a job has no place for. They are stored in its `meta`; most jobs have none."""

    positional: int | None = None  # how many arguments were positional, if one that could be was passed by name
    backend: str | None = None
    run_after: datetime | None = None


_NO_EXTRAS: Final = TaskExtras()


def as_stored(value: object) -> Any:
    """Returns normalized data as it is after a round trip through JSON, which makes keys strings and enums plain."""
    if type(value) in _PLAIN:
        return value
    try:
        return json.loads(_encode(value))
    except ValueError:
        raise InvalidValue("NaN and infinity cannot be stored as JSON. Pass None or a string.") from None


class CallConverter:
    """The converter for one Django task. duly stores arguments by name, while Django keeps `args` and `kwargs`."""

    def __init__(self, core: Core, task: Task[..., Any], definition: Definition, stores_backend: bool) -> None:
        """With `stores_backend`, each job records its alias in `TASKS`. That is needed if several aliases use duly."""
        self._stores_backend = stores_backend
        self.task = task
        self.definition = definition
        self.producer: Producer[..., Any] = Producer(core, definition, definition.options)

    @cached_property
    def backend_class(self) -> type:
        """The sender of the task's signals. Django would make a new backend in each job's context to find it."""
        return type(self.task.get_backend())

    def call_of(self, task: Task[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call[Any]:
        """Returns the duly call. `task` is this converter's task, or a copy that `.using` has made."""
        producer, extras = self.producer, TaskExtras(run_after=task.run_after)
        if self._stores_backend:
            extras.backend = task.backend
        if kwargs and not kwargs.keys().isdisjoint(self.definition.signature.positional):
            extras.positional = len(args)
        if task is not self.task or extras != _NO_EXTRAS:
            at = task.run_after
            producer = producer.using(
                queue=task.queue_name,
                priority=int(task.priority),
                at=timezone.make_aware(at) if at and timezone.is_naive(at) else at,
                meta=None if extras == _NO_EXTRAS else {_META: to_builtins(extras)},
            )
        if not _PLAIN.issuperset(map(type, (*args, *kwargs.values()))):
            args, kwargs = as_stored((args, kwargs))  # duly would keep types that django.tasks makes plain
        return producer.bind(*args, **kwargs)

    def arguments_of(self, body: bytes, extras: TaskExtras) -> tuple[list[Any], dict[str, Any]]:
        """Returns a stored job's arguments as the `args` and `kwargs` that it was enqueued with."""
        signature, args = self.definition.signature, list[Any]()
        if signature.replays_calls:
            with suppress(*codec.DECODE_ERRORS):  # the job may be of another version of the task
                return signature.split(signature.load(body))
        kwargs = codec.decode(body)
        for name in signature.positional[: extras.positional]:
            if name not in kwargs:
                return args, kwargs
            args.append(kwargs.pop(name))
        return [*args, *kwargs.pop(signature.var_positional, ())], kwargs


def extras_in(stored_meta: Raw) -> TaskExtras:
    meta = {} if stored_meta == NOTHING else codec.decode(stored_meta)
    return convert(meta[_META], TaskExtras) if _META in meta else _NO_EXTRAS
