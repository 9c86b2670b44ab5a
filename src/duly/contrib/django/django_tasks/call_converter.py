"""Turns a call of a Django task into one of duly's, and back. Arguments are stored by name, as every job's are."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from inspect import Parameter
from types import NoneType
from typing import Any, Final

from django.tasks.base import Task
from django.utils import timezone
from msgspec import Struct, convert, to_builtins

from duly.client.core import Core
from duly.client.serialization import codec
from duly.client.tasks.call import Call
from duly.client.tasks.definition import Definition
from duly.client.tasks.task import Producer
from duly.model.errors import InvalidValue

_META: Final = "django"
_PLAIN: Final = frozenset({str, int, bool, NoneType})
_encode: Final = json.JSONEncoder(allow_nan=False).encode


class TaskExtras(Struct, omit_defaults=True):
    """What a result must show and a job has no place for. Most jobs have none."""

    positional: int | None = None  # how many arguments were, if a later one could have been too
    backend: str | None = None
    run_after: datetime | None = None


_NO_EXTRAS: Final = TaskExtras()


def as_stored(value: object) -> Any:
    """Normalized data as it is after a trip through JSON, which makes keys strings and enums plain."""
    try:
        return json.loads(_encode(value))
    except ValueError:
        raise InvalidValue("NaN and infinity cannot be stored as JSON. Pass None or a string.") from None


class CallConverter:
    def __init__(self, core: Core, task: Task[..., Any], definition: Definition, stores_backend: bool) -> None:
        """With `notes_backend`, for a project that has several aliases for duly, each job notes which it came by."""
        self._stores_backend = stores_backend
        self.task = task
        self.definition = definition
        self.producer: Producer[..., Any] = Producer(core, definition, definition.options)

    def call_of(self, task: Task[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call[Any]:
        """`task` is this one, or what `.using` has made of it."""
        producer, usual, extras = self.producer, self.task, TaskExtras(run_after=task.run_after)
        if self._stores_backend:
            extras.backend = task.backend
        if kwargs and not kwargs.keys().isdisjoint(self._positional):
            extras.positional = len(args)
        if task is not usual or extras != _NO_EXTRAS:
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
        args: list[Any] = []
        if self.definition.signature.replays_calls:
            with suppress(*codec.DECODE_ERRORS):  # it may be of another version
                return self.definition.signature.split(self.definition.signature.load(body))
        kwargs = codec.decode(body)
        for name in self._positional[: extras.positional]:
            if name not in kwargs:
                return args, kwargs
            args.append(kwargs.pop(name))
        rest = self._names_of(Parameter.VAR_POSITIONAL)
        return [*args, *(kwargs.pop(rest[0], ()) if rest else ())], kwargs

    @cached_property
    def _positional(self) -> list[str]:
        return self._names_of(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)

    def _names_of(self, *kinds: object) -> list[str]:
        return [name for name, each in self.definition.signature.parameters.items() if each.kind in kinds]


def extras_in(meta: Mapping[str, Any]) -> TaskExtras:
    return convert(meta[_META], TaskExtras) if _META in meta else _NO_EXTRAS
