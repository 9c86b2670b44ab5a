"""A job as enqueue hooks see it."""

from collections.abc import Mapping
from functools import cached_property
from sys import maxsize
from typing import Any, Unpack

from msgspec import Raw
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.options import JobOptions
from duly.client.serialization import codec
from duly.client.serialization.codec import untyped_codec
from duly.client.tasks.call import Call
from duly.client.tasks.signature import Signature
from duly.features.fusion.members import OPTION as BATCH
from duly.model.errors import InvalidValue
from duly.model.notes import NOTHING


class NewJob:
    """A job that is being enqueued.

    `before_enqueue` may edit `arguments` and `meta` in place, and change other options with `set`.
    """

    __slots__ = ("__dict__", "_call", "_core", "_id")  # the dict holds only the cached properties that were read

    def __init__(self, core: Core, id: str, call: Call[Any]) -> None:
        self._core = core
        self._id = id
        self._call = call

    def __repr__(self) -> str:
        return f"<new job {self.id} of {self.task}>"

    @property
    def id(self) -> str:
        return self._id

    @property
    def task(self) -> str:
        return self._call.task

    @property
    def queue(self) -> str:
        return self._call.options.queue

    @property
    def priority(self) -> int:
        return self._call.options.priority

    @property
    def label(self) -> str | None:
        return self._call.options.label or None

    @property
    def tenant(self) -> str | None:
        return self._call.options.tenant or None

    @cached_property
    def meta(self) -> dict[str, Any]:
        return codec.decode(self._call.options.meta) or {}

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The arguments by name: as the handler will get them, or as plain data if this app lacks the task."""
        return self._load()

    def set(self, **options: Unpack[JobOptions]) -> None:
        """Change the job's options. This takes those of `.using(...)`."""
        changed = self._call.options.using(options, self._core.hooks.job_options, "job.set()")
        self._call = replace(self._call, options=changed)
        if "meta" in options:
            vars(self).pop("meta", None)

    def edited(self) -> Call[Any]:
        """Return the call as the hooks have left it, checked as the caller's was."""
        seen = vars(self)
        if "meta" in seen and (self.meta or self._call.options.meta != NOTHING):
            self.set(meta=self.meta or None)
        if "arguments" in seen and self.arguments != self._load():
            try:
                body = (self._signature() or untyped_codec("arguments")).dump(self.arguments, self._core.max_size)
            except InvalidValue as error:
                raise InvalidValue(f"cannot enqueue {self.task} as before_enqueue has left it: {error}") from None
            self._call = replace(self._call, body=body)
        return self._call

    def _signature(self) -> Signature | None:
        definition = self._call.definition
        return definition.signature if definition and definition.version == self._call.options.version else None

    def _load(self) -> dict[str, Any]:
        signature = self._signature()
        return signature.load(self._call.body) if signature else dict(codec.decode(self._call.body))


class StoredJob(NewJob):
    """A job that a keeper has already stored. A fused one has the handler's arguments, and `meta` of any size."""

    def set(self, **options: Unpack[JobOptions]) -> None:
        if not isinstance(meta := options.get("meta"), Mapping):
            return super().set(**options)
        before = codec.decode(self._call.options.meta) or {}
        options["meta"] = {name: value for name, value in meta.items() if name not in before or before[name] != value}
        super().set(**options)  # only what is new counts against the limit
        whole = self._call.options.changed(meta=Raw(untyped_codec("meta").dump(dict(meta), maxsize)))
        self._call = replace(self._call, options=whole)
        return None

    def _signature(self) -> Signature | None:
        signature, definition = super()._signature(), self._call.definition
        batching = definition and definition.options.extra.get(BATCH)
        return batching.handler_signature if signature and batching else signature
