"""What one row of the outbox holds."""

from typing import Self

from msgspec import Struct, msgpack

from duly.features.offline.delivery import Delivered, Delivery
from duly.features.offline.parcel import PackedWrites, Parcel, unpack_writes
from duly.features.offline.receipts import receipt
from duly.store.procedures import Procedure, write


class Entry(Struct):
    """A planned job, or else the `writes` of a signal."""

    id: str
    parcel: Parcel | None = None
    writes: PackedWrites = []
    cancelled: bool = False

    @classmethod
    def decode(cls, payload: bytes | memoryview) -> Self:
        return msgpack.decode(payload, type=cls)

    def encode(self) -> bytes:
        return msgpack.encode(self)

    @property
    def task(self) -> str:
        return self.parcel.job.task if self.parcel else ""

    def __str__(self) -> str:
        return f"job {self.id} of {self.task}" if self.parcel else "a signal"

    def deliver(self, delivery: Delivery) -> Procedure[Delivered]:
        if self.parcel:
            return (yield from delivery.deliver(self.parcel, self.cancelled))
        refusal = yield from write((receipt(self.id), *unpack_writes(self.writes)))
        return Delivered(self.id, "stored before" if refusal else "stored")
