"""This module defines what one row of the outbox holds."""

from typing import Self

from msgspec import Struct, field, msgpack

from duly.features.offline.delivery import Delivered, Delivery
from duly.features.offline.planned_job import PackedWrites, PlannedJob, unpack_writes
from duly.features.offline.receipts import receipt
from duly.runtime.procedures import Procedure, write


class Entry(Struct):
    """The stored payload of an outbox row: a planned job, or else the `writes` of a signal."""

    id: str
    planned_job: PlannedJob | None = field(default=None, name="parcel")
    writes: PackedWrites = []
    cancelled: bool = False

    @classmethod
    def decode(cls, payload: bytes | memoryview) -> Self:
        return msgpack.decode(payload, type=cls)

    def encode(self) -> bytes:
        return msgpack.encode(self)

    @property
    def task(self) -> str:
        return self.planned_job.job.task if self.planned_job else ""

    def __str__(self) -> str:
        return f"job {self.id} of {self.task}" if self.planned_job else "a signal"

    def deliver(self, delivery: Delivery) -> Procedure[Delivered]:
        if self.planned_job:
            return (yield from delivery.deliver(self.planned_job, self.cancelled))
        refusal = yield from write((receipt(self.id), *unpack_writes(self.writes)))
        return Delivered(self.id, "stored before" if refusal else "stored")
