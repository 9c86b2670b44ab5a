"""A receipt is a record that commits with a delivered job, so that a second delivery is refused.

A job's id prevents that only while the job exists, and a sender that was killed may be followed by another much later.
A receipt is discarded once nobody can send its job again.
"""

from collections.abc import Iterable
from typing import Final

from duly.client.extend.plan import EnqueuePlan
from duly.model.clock import When, after
from duly.model.writes import ABSENT, Delete, Put
from duly.runtime.procedures import Procedure, Request

RECEIPT: Final = "offline:"
_RECEIPTS_LAST: Final = after(365 * 24 * 3600)  # for those that a killed sender leaves behind


def receipt(id: str) -> Put:
    return Put(RECEIPT + id, b"", ABSENT, _RECEIPTS_LAST)


def add_receipt(plan: EnqueuePlan) -> None:
    """Add the receipt to a job that is planned again during its delivery. This is an enqueue hook."""
    plan.add(receipt(plan.job.id))


def discard_receipts(ids: Iterable[str], when: When | None = None) -> Procedure[None]:
    """Delete the receipts now, or have them expire at `when`."""
    yield Request([Delete(RECEIPT + id) if when is None else Put(RECEIPT + id, b"", expires=when) for id in ids])
