"""A planned job is one that hooks have seen but that is not stored yet, in a form that any process can push."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Final, TypeAlias, get_args

from msgspec import Raw, Struct, msgpack
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.extend.plan import EnqueuePlan
from duly.client.options import Options
from duly.client.serialization import codec
from duly.client.tasks.call import Call
from duly.model.clock import When, resolve, to_datetime
from duly.model.ids import created_at
from duly.model.notes import decode_notes
from duly.model.writes import Add, Insert, Post, Put, Write

PackedWrites: TypeAlias = list[tuple[str, bytes]]

_WRITES: Final = {kind.__name__: kind for kind in get_args(Write)}


class SpooledJob(Struct, frozen=True):
    """A job that waits in the local file. `arguments` are as they are stored, in plain data."""

    id: str
    task: str
    queue: str
    arguments: dict[str, Any]
    priority: int
    label: str | None
    tenant: str | None
    meta: dict[str, Any]
    created_at: datetime
    due_at: datetime
    cancelled: bool

    def __repr__(self) -> str:
        return f"<duly.SpooledJob {self.id} of {self.task}>"


class PlannedJob(Struct, array_like=True):
    """A job in the spool or in Django's outbox. The order of the fields is the stored format.

    `job` and `writes` are what the hooks planned. The other fields are the call's options, with which to plan it again
    if a guard fails.
    """

    job: Insert
    writes: PackedWrites
    priority: int
    lifo: bool
    version: int
    timeout: float | None
    due: When
    meta: bytes
    extra: dict[str, Any]

    @property
    def id(self) -> str:
        return self.job.id

    def hooks_writes(self) -> list[Write]:
        return unpack_writes(self.writes)

    def announce(self, core: Core) -> None:
        core.events.emit("job.enqueued", id=self.id, task=self.job.task, queue=self.job.queue)

    def call(self, core: Core, **extra: Any) -> Call[Any]:
        """Rebuild the call, with `extra` as further options of features."""
        job, definition = self.job, core.tasks.get(self.job.task)
        extra = (definition.options.extra if definition else {}) | self.extra | extra
        notes = decode_notes(job.notes)
        options = Options(job.queue, self.priority, self.lifo, self.version, self.timeout, self.due).changed(
            label=job.label, tenant=job.tenant, meta=Raw(self.meta), extra=extra, retry=notes.retry, trace=notes.trace
        )
        return Call(job.task, options, job.body, definition, core)

    def view(self, cancelled: bool) -> SpooledJob:
        """Return the job as users see it."""
        job, created = self.job, created_at(self.id)
        tags = job.label or None, job.tenant or None, codec.decode(self.meta) or {}
        times = to_datetime(created), to_datetime(resolve(self.due, created))
        return SpooledJob(job.id, job.task, job.queue, codec.decode(job.body), self.priority, *tags, *times, cancelled)


def pack(planned: EnqueuePlan, called_at: int) -> PlannedJob:
    """Return a plan in its stored form. Delays become instants, so that they count from the call, not the push."""
    options = planned.call.options
    extra = {name: value for name, value in options.extra.items() if isinstance(value, str | int | float)}
    if "deadline" in extra:
        extra["deadline"] = resolve(int(extra["deadline"]), called_at)
    due = _fixed(options.due, called_at)
    own = options.priority, options.lifo, options.version, options.timeout, due, bytes(options.meta)
    return PlannedJob(_pinned(planned.job, called_at), pack_writes(planned.writes, called_at), *own, extra)


def pack_writes(writes: Iterable[Write], called_at: int) -> PackedWrites:
    return [(type(write).__name__, msgpack.encode(_pinned(write, called_at))) for write in writes]


def unpack_writes(packed: PackedWrites) -> list[Write]:
    return [msgpack.decode(fields, type=_WRITES[kind]) for kind, fields in packed]


def _fixed(when: When, called_at: int) -> When:
    """Turn a delay into an instant. `NOW` stays as it is."""
    return when and resolve(when, called_at)


def _pinned(write: Write, called_at: int) -> Any:
    """Return a write with its delay or its expiry as an instant."""
    if isinstance(write, Insert | Post):
        return replace(write, due=_fixed(write.due, called_at))
    return replace(write, expires=_fixed(write.expires, called_at)) if isinstance(write, Put | Add) else write
