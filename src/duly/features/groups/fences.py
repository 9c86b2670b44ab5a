"""A fence keeps a member's run from adding to its group once the run has been cut short.

A run holds its group open only while it holds its job. But its add may be on its way as it loses the job, for as long
as its worker is frozen or the store is away. So the change that cuts a run short leaves a record, the run's fence, and
each add is guarded by that record's absence. A run that ends by itself has awaited its adds, and needs no fence.
"""

from functools import partial
from typing import Final, NamedTuple, NoReturn

from duly.client.core import Core
from duly.client.extend.plan import EnqueuePlan, MovePlan
from duly.features.groups.notes import FENCED, MEMBER
from duly.model.clock import after
from duly.model.errors import LeaseLost
from duly.model.notes import Notes
from duly.model.writes import ABSENT, Check, Put, Refusal

ADDER: Final = "group adder"
"""In a call's options: the `Adder` that makes it a member."""

_LASTS: Final = after(24 * 3600)


class Adder(NamedTuple):
    """A run that adds members: its job's id, and the key that its fence would have."""

    job: str
    fence: str

    @classmethod
    def of(cls, job: str, notes: Notes) -> "Adder":
        return cls(job, f"group fence:{job}:{notes.features.get(FENCED, 0)}")

    def has_lost_job(self, group: str) -> LeaseLost:
        return LeaseLost(f"cannot add to group {group}: this attempt no longer holds job {self.job}.")


def guard_add(core: Core, plan: EnqueuePlan) -> None:
    """The enqueue hook. It guards a member that a run adds outside any transaction.

    A transaction would keep the fence locked, and its jobs must not be refused once its own rows have committed.
    """
    extra, ambient = plan.call.options.extra, core.ports.ambient
    if plan.call.transaction is None and not (ambient and ambient.is_open()):
        plan.add(Check(extra[ADDER].fence, ABSENT), partial(_refuse, extra[ADDER], extra[MEMBER]))


def fence_if_cut_short(plan: MovePlan) -> None:
    """Leave a fence if this move ends a run whose handler has not ended it."""
    if plan.may_have_started and _cuts_short(plan):
        notes = plan.notes
        plan.writes.append(Put(Adder.of(plan.job.id, notes).fence, b"", expires=_LASTS))
        notes.features = notes.features | {FENCED: notes.features.get(FENCED, 0) + 1}


def _cuts_short(plan: MovePlan) -> bool:
    if plan.cause in ("retry", "dead"):
        return any(last.reason in ("TIMEOUT", "WORKER_LOST") for last in plan.notes.failures[-1:])
    return plan.cause in ("interrupt", "cancel", "remove")


def _refuse(adder: Adder, group: str, refusal: Refusal) -> NoReturn:
    raise adder.has_lost_job(group)
