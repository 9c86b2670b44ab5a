"""Idempotency keys. A key's record commits with its job, so a call that is sent again finds the job it made."""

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
    """An idempotency key has come with another request than the one that it first came with."""


class Enqueued(Struct, frozen=True):
    """`created` is false if this call stored no new job: `id` is then that of the job which stands for it. If that
    is because a plugin refused it, `vetoed` is true, and there is no such job.
    """

    id: str
    created: bool
    vetoed: bool = False


class _IdempotencyKey(NamedTuple):
    key: str
    request: str

    def record(self, id: str) -> Put:
        return Put(self.key, f"{id} {self.request}".encode(), ABSENT, _REMEMBERED)

    def recall(self, record: Record) -> Enqueued:
        id, request = record.value.decode().split()
        if request != self.request:
            raise KeyReused("this idempotency key was first sent with another request. Make a new key for each.")
        return Enqueued(id, False)


def on_enqueue(plan: EnqueuePlan) -> None:
    once: _IdempotencyKey = plan.call.options.extra[OPTION]
    plan.add(once.record(plan.job.id), _give_way)


def _give_way(refusal: Refusal) -> Procedure[str]:
    """A copy of the same request has come first. Its record is read afterwards."""
    yield from ()
    return ""


def send(core: Core, calls: Sequence[Call[Any]]) -> Procedure[list[Enqueued]]:
    return [Enqueued(each.id, each.created, each.vetoed) for each in (yield from enqueue(core, calls))]


def send_once(core: Core, calls: Sequence[Call[Any]], key: str, request: bytes) -> Procedure[list[Enqueued]]:
    """Each job has a record of its own, since the jobs of one call are stored or refused one by one."""
    prefix, fingerprint = _KEY + digest(key), digest(request)
    keys = [_IdempotencyKey(f"{prefix}:{index}", fingerprint) for index in range(len(calls))]
    answers = yield from _recall(keys)
    fresh = {
        once: with_option(call, OPTION, once) for once, call in zip(keys, calls, strict=True) if once not in answers
    }
    try:
        answers |= zip(fresh, (yield from send(core, list(fresh.values()))), strict=True)
    except StoreUnavailable:
        raise
    except DulyError:  # perhaps only because a copy of this request has taken the job's unique key
        if len(answers := (yield from _recall(keys))) < len(keys):
            raise
        fresh = {}
    # A call that gave way to another job has no record yet, and must get the same answer once that job has ended.
    if yielded := [once for once in fresh if not (answers[once].created or answers[once].vetoed)]:
        refusals = (yield Request([once.record(answers[once].id) for once in yielded])).refusals
        answers |= {yielded[at]: yielded[at].recall(each.record) for at, each in refusals.items() if each.record}
    return [answers[once] for once in keys]


def _recall(keys: list[_IdempotencyKey]) -> Procedure[dict[_IdempotencyKey, Enqueued]]:
    records = {record.key: record for record in (yield from read(RecordsByKey([once.key for once in keys])))}
    return {once: once.recall(records[once.key]) for once in keys if once.key in records}
