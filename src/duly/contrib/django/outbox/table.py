"""This module has the outbox table: what one row holds, and the queries on the rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final, Self

from django.db import DatabaseError, connections, router
from django.db.models.functions import Length
from msgspec import Struct, field, msgpack

from duly.features.offline.delivery import Delivered, Delivery
from duly.features.offline.planned_job import PackedWrites, PlannedJob, unpack_writes
from duly.features.offline.receipts import receipt
from duly.model.errors import DulyError
from duly.runtime.procedures import Procedure, write

if TYPE_CHECKING:
    from django.db.models import QuerySet

    from duly.contrib.django.models import OutboxEntry

ROWS_PER_PAGE: Final = 500
_BYTES_PER_PAGE: Final = 8 * 2**20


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


class OutboxTable:
    """One namespace's rows in one of the project's databases, through the calling thread's connection."""

    def __init__(self, alias: str, namespace: str) -> None:
        from duly.contrib.django.models import OutboxEntry  # this module is imported before any model may be

        self.alias = alias
        self._namespace = namespace
        self._model = OutboxEntry

    @property
    def is_allowed(self) -> bool:
        """Whether `migrate` makes the table in this database."""
        return connections[self.alias].vendor != "unknown" and router.allow_migrate_model(self.alias, self._model)

    def is_missing(self, error: DatabaseError) -> bool:
        """Returns whether an error says that the table does not exist. A failed transaction allows no other check."""
        message = str(error).partition("\n")[0]
        state = getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "pgcode", None)
        is_named = self._model._meta.db_table in message
        return is_named and (state == "42P01" or "no such table" in message or "doesn't exist" in message)

    def add(self, entries: Sequence[Entry]) -> None:
        rows = [self._model(id=e.id, namespace=self._namespace, task=e.task, payload=e.encode()) for e in entries]
        try:
            self._model._base_manager.using(self.alias).bulk_create(rows, ROWS_PER_PAGE)
        except DatabaseError as error:
            if not self.is_missing(error):
                raise
            raise DulyError(f"cannot enqueue {entries[0].task or 'a signal'} inside atomic(): {self.advice}") from None

    @property
    def advice(self) -> str:
        """The error message for a missing table, with the commands that create it."""
        problem = (
            f"the database {self.alias!r} has no table duly_outbox, where jobs wait between a commit and the store."
        )
        migrate = f"`manage.py migrate --database {self.alias}`"
        if self.is_allowed:
            return f"{problem} Run {migrate}."
        return (
            f'{problem} Let your router\'s allow_migrate accept the app "duly" there, and run `manage.py migrate duly '
            f"zero --fake --database {self.alias}` and {migrate}; or enqueue from transaction.on_commit(..., "
            f"using={self.alias!r}), which loses the job if the store is down."
        )

    def find(self, id: str) -> Entry | None:
        payload = self._rows(id=id).values_list("payload", flat=True).first()
        return None if payload is None else Entry.decode(payload)

    def update(self, entry: Entry) -> None:
        self._rows(id=entry.id).update(payload=entry.encode())

    def existing(self, ids: Sequence[str]) -> set[str]:
        with connections[self.alias].cursor() as cursor:
            cursor.execute(f"SELECT id FROM duly_outbox WHERE {_id_is_among(ids)}", ids)
            return {id for (id,) in cursor.fetchall()}

    def last_id(self) -> str:
        return self._rows().order_by("-id").values_list("id", flat=True).first() or ""

    def page(self, after: str, **where: object) -> list[str]:
        """Returns the ids of the next rows that match `where`: at most 500 rows, or about 8 MiB."""
        ids, room = [], _BYTES_PER_PAGE
        rows = self._rows(id__gt=after, **where).order_by("id").values_list("id", Length("payload"))
        for id, size in rows[:ROWS_PER_PAGE]:
            ids.append(id)
            if (room := room - size) <= 0:
                break
        return ids

    def mark_and_read(self, ids: Sequence[str]) -> list[tuple[str, bytes | memoryview]]:
        """Marks these rows as swept, and then returns the ids and payloads of those that still exist."""
        self._rows(id__in=ids, swept=False).update(swept=True)
        return list(self._rows(id__in=ids).order_by("id").values_list("id", "payload"))

    def delete(self, ids: Sequence[str], unless_swept: bool = False) -> int:
        condition = _id_is_among(ids) + (" AND swept = %s" if unless_swept else "")
        with connections[self.alias].cursor() as cursor:
            cursor.execute(f"DELETE FROM duly_outbox WHERE {condition}", [*ids, False] if unless_swept else ids)
            return int(cursor.rowcount)

    def _rows(self, **where: object) -> "QuerySet[OutboxEntry]":
        return self._model._base_manager.using(self.alias).filter(namespace=self._namespace, **where)


def _id_is_among(ids: Sequence[str]) -> str:
    """Returns a condition in plain SQL. These queries follow every commit, where the ORM would double the cost."""
    return f"id IN ({', '.join(['%s'] * len(ids))})"
