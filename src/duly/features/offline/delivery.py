"""Stores jobs that were planned earlier, so that each arrives once however often it is sent.

The spool's pusher and Django's outbox both use this.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.enqueue.pipeline import build_job, plan_job
from duly.client.enqueue.store_finished import finished_job_writes
from duly.client.error_text import describe, locate
from duly.client.extend.events import log
from duly.client.jobs import control
from duly.features.offline.planned_job import PlannedJob
from duly.features.offline.receipts import RECEIPT, receipt
from duly.model.clock import NEVER
from duly.model.errors import StoreError
from duly.model.ids import created_at
from duly.model.notes import Failure, Notes
from duly.model.rows import Record, State, rank_of
from duly.model.writes import ABSENT, Change, Put, Refusal, Write
from duly.runtime.procedures import Procedure, write


class Delivered(Struct, frozen=True):
    """What became of one job.

    `id` names the job that stands for the call, which is another job if its key was taken. `error` is why the job was
    refused, for a caller that waits.
    """

    id: str
    state: Literal["stored", "stored before", "not stored"] = "not stored"
    error: Exception | None = None


class Delivery:
    """One push, of any number of pages. Deliver the jobs of a page `together`, in their order.

    A job that is refused, as by `on_conflict="raise"`, is stored as dead, unless the `caller_waits` to be told.
    """

    def __init__(self, core: Core, caller_waits: bool = False) -> None:
        self._core = core
        self._caller_waits = caller_waits
        self._expiring: dict[str, Put] = {}

    def deliver(self, planned_job: PlannedJob, cancelled: bool = False) -> Procedure[Delivered]:
        """Store one job together with its receipt."""
        if cancelled:
            if (yield from write(self._finished(planned_job, "cancelled"))):  # an earlier try did store it
                yield from control.cancel(self._core, planned_job.id)
            return Delivered(planned_job.id)
        change = (planned_job.job, receipt(planned_job.id), *planned_job.hooks_writes())
        refusal = self._earlier_conflict(planned_job, change) or (yield from write(change))
        if refusal is None or refusal.write < 2:  # the job or its receipt may be there already
            return Delivered(planned_job.id, "stored before" if refusal else "stored")
        try:
            key_owner = yield from self._fall_back(planned_job, change[refusal.write], refusal)
        except Exception as error:
            return (yield from self._refuse(planned_job, error))
        if key_owner == planned_job.id:
            return Delivered(planned_job.id, "stored")
        yield from write(self._finished(planned_job, "cancelled", merged_into=key_owner))
        return Delivered(key_owner)

    def _refuse(self, planned_job: PlannedJob, error: Exception) -> Procedure[Delivered]:
        """Report a refused job, or store it as dead. If its receipt exists, another sender has dealt with it."""
        if self._caller_waits:
            if (yield from write(receipt(planned_job.id))):
                return Delivered(planned_job.id, "stored before")
            return Delivered(planned_job.id, error=error)
        failures = [Failure(0, "ABORTED", describe(error))]
        if not (yield from write(self._finished(planned_job, "dead", reason="ABORTED", failures=failures))):
            log.error("job %s of %s is dead: its push raised %s", planned_job.id, planned_job.job.task, locate(error))
        return Delivered(planned_job.id)

    def _earlier_conflict(self, planned_job: PlannedJob, change: Sequence[Write]) -> Refusal | None:
        """Return a refusal if an earlier job of this push held the same key when this job was enqueued.

        A key that is taken for a duration may have expired in the spool, so the store could not tell.
        """
        for index, put in enumerate(change[2:], 2):
            if type(put) is Put and put.expect == ABSENT and put.expires != NEVER:
                earlier = self._expiring.get(put.key)
                if earlier is None or earlier.expires <= created_at(planned_job.id):
                    self._expiring[put.key] = put
                elif earlier.expires <= self._core.client.clock():
                    return Refusal(index, record=Record(put.key, ABSENT, earlier.expires, value=earlier.value))
        return None

    def _fall_back(self, planned_job: PlannedJob, refused: Write, refusal: Refusal) -> Procedure[str]:
        """Run the fallback of the refused write. It is code, which no file can hold, so the call is planned again."""
        call = planned_job.call(self._core, **{RECEIPT: True})
        planned = plan_job(self._core, call, replace(build_job(self._core, call), id=planned_job.id))
        guards = {index: planned.writes[index - 1] for index in planned.fallbacks}
        alike = [index for index, guard in guards.items() if type(guard) is type(refused)]
        same = [index for index in alike if getattr(guards[index], "key", None) == getattr(refused, "key", None)]
        if planned.vetoed or not alike:
            raise StoreError("a write that a hook added was refused, and the process that pushed it has no such hook.")
        return (yield from planned.fallbacks[(same or alike)[0]](refusal))

    def _finished(self, planned_job: PlannedJob, state: State, **fields: object) -> Change:
        """Return the change that stores the job as finished, for its handle to find and for `app.retry`."""
        core, job = self._core, planned_job.job
        notes: Notes = replace(planned_job.call(core).options.first_notes(), **fields)
        rank = rank_of(planned_job.priority, created_at(job.id), planned_job.lifo)
        ended, *rest = finished_job_writes(core, replace(job, rank=rank), notes, state)
        return ended, receipt(job.id), *rest
