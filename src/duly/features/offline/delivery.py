"""Takes jobs that were planned earlier into the store, so that each arrives once however often it is sent."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.enqueue.pipeline import new_job, plan
from duly.client.enqueue.store_finished import never_run
from duly.client.error_text import describe, locate
from duly.client.extend.events import log
from duly.client.jobs import control
from duly.features.offline.planned_job import Parcel
from duly.features.offline.receipts import RECEIPT, receipt
from duly.model.clock import NEVER
from duly.model.errors import StoreError
from duly.model.ids import created_at
from duly.model.notes import Failure, Notes
from duly.model.rows import Record, State, rank_of
from duly.model.writes import ABSENT, Change, Put, Refusal, Write
from duly.runtime.procedures import Procedure, write


class Delivered(Struct, frozen=True):
    """What became of one job. `id` is that of the job that stands for the call: another's, if its key was taken.

    `error` is why it was refused, for a caller that waits.
    """

    id: str
    state: Literal["stored", "stored before", "not stored"] = "not stored"
    error: Exception | None = None


class Delivery:
    """One push, of any number of pages. Run the jobs of a page `together`, in their order.

    A job that is refused, as by `on_conflict="raise"`, is stored as dead, unless the `caller_waits` to hear of it.
    """

    def __init__(self, core: Core, caller_waits: bool = False) -> None:
        self._core = core
        self._caller_waits = caller_waits
        self._expiring: dict[str, Put] = {}

    def deliver(self, parcel: Parcel, cancelled: bool = False) -> Procedure[Delivered]:
        if cancelled:
            if (yield from write(self._ending(parcel, "cancelled"))):  # an earlier try did store it
                yield from control.cancel(self._core, parcel.id)
            return Delivered(parcel.id)
        change = (parcel.job, receipt(parcel.id), *parcel.hooks_writes())
        refusal = self._earlier_conflict(parcel, change) or (yield from write(change))
        if refusal is None or refusal.write < 2:
            return Delivered(parcel.id, "stored before" if refusal else "stored")
        try:
            holder = yield from self._fall_back(parcel, change[refusal.write], refusal)
        except Exception as error:
            return (yield from self._refuse(parcel, error))
        if holder == parcel.id:
            return Delivered(parcel.id, "stored")
        yield from write(self._ending(parcel, "cancelled", merged_into=holder))
        return Delivered(holder)

    def _refuse(self, parcel: Parcel, error: Exception) -> Procedure[Delivered]:
        """If the receipt is there already, another sender has dealt with the job, and the error counts for nothing."""
        if self._caller_waits:
            if (yield from write(receipt(parcel.id))):
                return Delivered(parcel.id, "stored before")
            return Delivered(parcel.id, error=error)
        failures = [Failure(0, "ABORTED", describe(error))]
        if not (yield from write(self._ending(parcel, "dead", reason="ABORTED", failures=failures))):
            log.error("job %s of %s is dead: its push raised %s", parcel.id, parcel.job.task, locate(error))
        return Delivered(parcel.id)

    def _earlier_conflict(self, parcel: Parcel, change: Sequence[Write]) -> Refusal | None:
        """A key that is taken for a while may expire in the spool. What counts is whether it was taken at the call."""
        for index, put in enumerate(change[2:], 2):
            if type(put) is Put and put.expect == ABSENT and put.expires != NEVER:
                earlier = self._expiring.get(put.key)
                if earlier is None or earlier.expires <= created_at(parcel.id):
                    self._expiring[put.key] = put
                elif earlier.expires <= self._core.link.clock():
                    return Refusal(index, record=Record(put.key, ABSENT, earlier.expires, value=earlier.value))
        return None

    def _fall_back(self, parcel: Parcel, refused: Write, refusal: Refusal) -> Procedure[str]:
        """What to do about a failed guard is code, which no file can hold. Planning the call again gives it back."""
        call = parcel.call(self._core, **{RECEIPT: True})
        planned = plan(self._core, call, replace(new_job(self._core, call), id=parcel.id))
        guards = {index: planned.writes[index - 1] for index in planned.fallbacks}
        alike = [index for index, guard in guards.items() if type(guard) is type(refused)]
        same = [index for index in alike if getattr(guards[index], "key", None) == getattr(refused, "key", None)]
        if planned.vetoed or not alike:
            raise StoreError("a write that a hook added was refused, and the process that pushed it has no such hook.")
        return (yield from planned.fallbacks[(same or alike)[0]](refusal))

    def _ending(self, parcel: Parcel, state: State, **fields: object) -> Change:
        """The job, stored as finished: for its handle to find, and for `app.retry`."""
        core, job = self._core, parcel.job
        notes: Notes = replace(parcel.call(core).options.first_notes(), **fields)
        rank = rank_of(parcel.priority, created_at(job.id), parcel.lifo)
        ended, *rest = never_run(core, replace(job, rank=rank), notes, state)
        return ended, receipt(job.id), *rest
