"""Idempotency keys for HTTP enqueues. A key's record commits with its job, so a repeated call finds the same job."""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from msgspec import Struct

from duly.client.core import Core
from duly.client.enqueue.pipeline import enqueue
from duly.client.extend.plan import EnqueuePlan
from duly.client.serialization.fingerprint import digest
from duly.client.tasks.call import Call, with_option
from duly.model.clock import after
from duly.model.errors import DulyError, StoreUnavailable
from duly.model.reads import RecordsByKey
from duly.model.rows import Record
from duly.model.writes import ABSENT, Put, Refusal
from duly.runtime.procedures import Procedure, Request, read

OPTION: Final = "sent once"
_KEY: Final = "sent:"
_REMEMBERED: Final = after(24 * 3600)


class KeyReused(DulyError):
    """An idempotency key was sent again with a different request."""


class Enqueued(Struct, frozen=True):
    """The answer to one enqueued call.

    `created` is false if this call stored no new job: `id` is then that of the job which stands for it. If that is
    because a plugin refused it, `vetoed` is true, and there is no such job.
    """

    id: str
    created: bool
    vetoed: bool = False


class _IdempotencyKey(NamedTuple):
    """The key of one call's record, and the digest of the request that the call came in."""

    record_key: str
    request: str

    def record(self, id: str) -> Put:
        """Return the write that remembers the call's job, unless the key is taken."""
        return Put(self.record_key, f"{id} {self.request}".encode(), ABSENT, _REMEMBERED)

    def earlier_answer(self, record: Record) -> Enqueued:
        """Return the answer that the first copy of the call got."""
        id, request = record.value.decode().split()
        if request != self.request:
            raise KeyReused("this idempotency key was first sent with another request. Make a new key for each.")
        return Enqueued(id, False)


def on_enqueue(plan: EnqueuePlan) -> None:
    """Add the key's record to the change that stores the job."""
    key: _IdempotencyKey = plan.call.options.extra[OPTION]
    plan.add(key.record(plan.job.id), _give_way)


def _give_way(refusal: Refusal) -> Procedure[str]:
    """Give way to a copy of the same request that was stored first."""
    yield from ()
    return ""


def send(core: Core, calls: Sequence[Call[Any]]) -> Procedure[list[Enqueued]]:
    return [Enqueued(each.id, each.created, each.vetoed) for each in (yield from enqueue(core, calls))]


def send_once(
    core: Core, calls: Sequence[Call[Any]], idempotency_key: str, request: bytes
) -> Procedure[list[Enqueued]]:
    """Enqueue the calls that have no record yet. Each has its own, as the jobs are stored or refused one by one."""
    prefix, fingerprint = _KEY + digest(idempotency_key), digest(request)
    keys = [_IdempotencyKey(f"{prefix}:{index}", fingerprint) for index in range(len(calls))]
    answers = yield from _recall(keys)
    fresh = {key: with_option(call, OPTION, key) for key, call in zip(keys, calls, strict=True) if key not in answers}
    try:
        answers |= zip(fresh, (yield from send(core, list(fresh.values()))), strict=True)
    except StoreUnavailable:
        raise
    except DulyError:  # perhaps only because a copy of this request has taken the job's unique key
        if len(answers := (yield from _recall(keys))) < len(keys):
            raise
        fresh = {}
    # A call that gave way to another job has no record yet, and must get the same answer once that job has ended.
    if gave_way := [key for key in fresh if not (answers[key].created or answers[key].vetoed)]:
        refusals = (yield Request([key.record(answers[key].id) for key in gave_way])).refusals
        answers |= {
            gave_way[at]: gave_way[at].earlier_answer(each.record) for at, each in refusals.items() if each.record
        }
    return [answers[key] for key in keys]


def _recall(keys: list[_IdempotencyKey]) -> Procedure[dict[_IdempotencyKey, Enqueued]]:
    records = {record.key: record for record in (yield from read(RecordsByKey([key.record_key for key in keys])))}
    return {key: key.earlier_answer(records[key.record_key]) for key in keys if key.record_key in records}
