"""An answer is a signal that an operator sends to one waiting step. It needs no key, and no other wait can take it."""

from collections.abc import Iterable

from msgspec import Raw

from duly.client.core import Core
from duly.client.jobs.control import find_job
from duly.features.workflow import signals
from duly.features.workflow.addresses import Address
from duly.features.workflow.history import History, StepRecord
from duly.features.workflow.names import is_waiting, message_to
from duly.model.notes import decode_notes
from duly.model.reads import RecordsByKey
from duly.model.writes import ABSENT, Check, Put
from duly.runtime.procedures import Procedure, read, write


def answer(
    core: Core, run: str, index: int, epoch: int, signal: signals.Signal[object], value: object
) -> Procedure[bool]:
    """Send a value to a step that waits for `signal`. False if it no longer waits, or has been sent one already.

    The `epoch` tells the step from any that has had its index before or since a retry or a restart.
    """
    stored, history = signal.dump(value), History(run)
    job = yield from find_job(run)
    if job is None or not is_waiting(job):
        return False
    records = yield from read(RecordsByKey([history.step_key(index)]))
    step = next((step for _, step in history.parse(records)[0]), None)
    if step is None or not _is_waiting_for(step, signal.name, epoch, core.client.clock()):
        return False
    address = Address(message_to(job, decode_notes(job.notes)).kind, run, history.outcome_key(index, step))
    change = (
        Put(_answered_key(history, index, epoch), b"", ABSENT),
        Check(records[0].key, records[0].stamp),
        Check(address.key, ABSENT),
        Check(history.stop_key, ABSENT),
        signals.message(step.fingerprint, signals.Answer(address, Raw(stored))),
        *(core.ports.audit("signal.sent", job, {"signal": signal.name, "step": index + 1}) if core.ports.audit else ()),
    )
    return (yield from write(change)) is None


def answered_among(history: History, steps: Iterable[tuple[int, int]]) -> Procedure[set[int]]:
    """Given the indices and epochs of some steps, return the indices of those that have been sent an answer."""
    indices = {_answered_key(history, index, epoch): index for index, epoch in steps}
    return {indices[record.key] for record in (yield from read(RecordsByKey(list(indices))))} if indices else set()


def _is_waiting_for(step: StepRecord, name: str, epoch: int, now: int) -> bool:
    return (step.kind, step.name, step.epoch) == ("wait", name, epoch) and not (
        step.lost or step.vacant or step.due <= now
    )


def _answered_key(history: History, index: int, epoch: int) -> str:
    return f"{history.prefix}sent:{index}:{epoch}"
