"""A new job takes its key in the commit that stores it. Only a conflict costs more."""

from contextlib import suppress
from functools import partial
from typing import Any, Final, cast

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.enqueue.pipeline import build_job, plan_job
from duly.client.extend.plan import EnqueuePlan, hold_by_arrival
from duly.client.tasks.call import Call, with_option
from duly.features.unique.keys import (
    FEATURE,
    KEY_RECORD,
    LINE,
    QUEUED_RECORD,
    VOID_RECORD,
    UniqueNote,
    note_of,
    take_key,
    wake_keeper,
)
from duly.features.unique.options import new_note
from duly.features.unique.resolution import KeyResolution, key_reads
from duly.features.unique.shared_jobs import SHARED_RECORD, protect_from_workflows
from duly.model.clock import NEVER, NOW, after, resolve
from duly.model.errors import DulyError, StoreError, StoreUnavailable
from duly.model.notes import Notes, encode_notes
from duly.model.reads import JobsById, JobsInLane, RecordsByKey
from duly.model.rows import FINISHED, Record, Row
from duly.model.writes import ABSENT, Change, Check, Insert, Put, Refusal, Write
from duly.runtime.procedures import Answer, Procedure, Request, read, together, write

_REPLACING: Final = ("replace", "debounce")
_FOLLOWS: Final = "unique follows"  # these two are options of a call that is planned again after a conflict
_EXPECTS: Final = "unique expects"
_BY_KEEPER: Final = "unique by keeper"
_KEEPER_DELAY: Final = after(1)
_MOST_LOST_RACES: Final = 3


class DuplicateJob(DulyError):
    """The key is taken, and the call said `on_conflict="raise"`. `id` is that of the job that holds it."""

    def __init__(self, task: str, id: str) -> None:
        super().__init__(task, id)
        self.task = task
        self.id = id

    def __str__(self) -> str:
        return f"cannot enqueue {self.task}: job {self.id} holds the same key."


def on_enqueue(core: Core, plan: EnqueuePlan) -> None:
    call, job = plan.call, plan.job
    extra = call.options.extra
    note = plan.notes.features[FEATURE] = new_note(call)
    if extra.get("on_conflict") not in _REPLACING:
        plan.add(take_key(note, job.id, extra.get(_EXPECTS, ABSENT)), partial(_keep_owner, core, call, job.id))
        return
    now = note["since"] = core.client.clock()
    if _FOLLOWS in extra:
        _join_line(plan, note)
        return
    if job.state == "scheduled" and "longest" in note and resolve(job.due, now) > now + note["longest"]:
        job.due = -note["longest"]
    plan.add(take_key(note, job.id, extra.get(_EXPECTS, ABSENT)), partial(_replace, core, call, job.id))
    plan.add(Check(QUEUED_RECORD + note["key"], ABSENT), partial(_replace, core, call, job.id))


def with_key(call: Call[object], job: Insert) -> Change | None:
    """Return the change that `on_enqueue` would plan, if the job has no other notes. It speeds up a bulk enqueue."""
    if job.notes:
        return None
    note = new_note(call)
    key_record = take_key(note, job.id, ABSENT)
    job.notes = encode_notes(Notes(features={FEATURE: note}))
    return job, key_record


def _join_line(plan: EnqueuePlan, note: UniqueNote) -> None:
    call = plan.call
    note["due"], note["after"] = call.options.due, call.options.extra[_FOLLOWS]
    hold_by_arrival(plan.job, plan.notes, LINE + note["key"])
    caller_resolves = call.transaction is None and _BY_KEEPER not in call.options.extra
    plan.add(wake_keeper(note["key"], _KEEPER_DELAY if caller_resolves else NOW))
    if call.transaction is None:
        plan.add(Put(QUEUED_RECORD + note["key"], b""))


def _keep_owner(core: Core, call: Call[object], id: str, refusal: Refusal) -> Procedure[str]:
    """Give way to the key's holder, unless the key turns out to be free."""
    record = refusal.record
    while record is None or (owner := (yield from _rely_on_owner(call, record))) is None:
        planned = _plan_again(core, call, id, _EXPECTS, record.stamp if record else ABSENT)
        change = planned.change()
        if (refused := (yield from write(change))) is None:
            return id
        if type(change[refused.write]) is not Put or refused.write not in planned.fallbacks:
            raise _refused(id)
        record = refused.record
    return owner


def _rely_on_owner(call: Call[object], record: Record) -> Procedure[str | None]:
    """The key's holder, if it has one. No workflow may cancel or undo that job once another caller has its handle."""
    while True:
        looks: list[Procedure[Any]] = [_owner_of(record), read(RecordsByKey([SHARED_RECORD + record.value.decode()]))]
        owner, shares = yield from together(looks)
        _check_may_share(call, owner)
        if owner is None or not shares or (yield from protect_from_workflows(shares[0])):
            return cast(str | None, owner)


def _check_may_share(call: Call[object], owner: str | None) -> None:
    if owner and call.options.extra.get("on_conflict") == "raise":
        raise DuplicateJob(call.task, owner)


def resolve_conflict(call: Call[object], refusal: Refusal) -> Procedure[Call[object] | str]:
    """For a keeper whose job was refused for its key: the id of the job to follow, or else the call to try instead."""
    record = refusal.record
    if record and call.options.extra.get("on_conflict") in _REPLACING:
        return with_option(with_option(call, _FOLLOWS, record.value.decode()), _BY_KEEPER, True)
    _check_may_share(call, owner := (yield from _owner_of(record)) if record else None)
    return owner or with_option(call, _EXPECTS, record.stamp if record else ABSENT)


def owner_of_key(notes: Notes) -> Procedure[str | None]:
    """The job that now holds the key of the job with these notes, which may be that job itself."""
    records = (yield from read(RecordsByKey([KEY_RECORD + note_of(notes)["key"]]))) if FEATURE in notes.features else []
    return (yield from _owner_of(records[0])) if records else None


def call_for_stale_key(call: Call[object], write: Write, refusal: Refusal) -> Procedure[Call[object] | None]:
    """For a keeper whose job was refused: the call to try instead, if what stood in its way is a key that is free."""
    record = refusal.record
    if type(write) is not Put or not write.key.startswith(KEY_RECORD) or (record and (yield from _owner_of(record))):
        return None
    return with_option(call, _EXPECTS, record.stamp if record else ABSENT)


def _owner_of(record: Record) -> Procedure[str | None]:
    """A record can outlast its job: on its way to a successor, for a duration, or if the job's notes were damaged."""
    id = record.value.decode()
    if record.expires != NEVER:
        stands = not (yield from read(RecordsByKey([VOID_RECORD + id])))
    else:
        stands = any(job.state not in FINISHED for job in (yield from read(JobsById([id]))))
    if stands:
        return id
    line: list[Row] = yield from read(JobsInLane("held", LINE + record.key.removeprefix(KEY_RECORD), 1))
    return line[0].id if line else None


def _replace(core: Core, call: Call[object], id: str, refusal: Refusal) -> Procedure[str]:
    """Join the line, and do the keeper's work at once. Of many calls that come together, only the last does that.

    A call within a transaction leaves it to the keeper, and so locks no row that a worker needs.
    """
    assert refusal.record is not None
    owner = refusal.record.value.decode()
    planned = _plan_again(core, call, id, _FOLLOWS, owner)
    line = planned.job.place
    key = line.removeprefix(LINE)
    reads = [*key_reads(key, 2), JobsById([id, owner] if owner else [id])]
    answer = yield Request([planned.change()], reads if call.transaction is None else [])
    if answer.refusals:
        raise _refused(id)
    if not answer.reads:
        return id
    with suppress(StoreUnavailable):  # the job is stored, and the keeper will come
        _, waiting, jobs = answer.reads
        mine = next((row for row in jobs if row.id == id and row.place == line), None)
        if [row.id for row in waiting] == [id]:
            yield from _resolve_line(core, key, answer)
        elif mine and not (yield from read(JobsInLane("held", line, 1, mine.cursor))):
            yield from _resolve_line(core, key)
    return id


def _resolve_line(core: Core, key: str, seen: Answer | None = None) -> Procedure[None]:
    lost = 0
    while lost < _MOST_LOST_RACES:
        resolution = KeyResolution(core, key)
        yield from resolution.plan(seen)
        seen = None
        if resolution.writes and (yield from write(tuple(resolution.writes))):
            lost += 1
            continue
        for data in resolution.replaced:
            core.events.emit("job.replaced", **data)
        if not resolution.more:
            return


def _plan_again(core: Core, call: Call[object], id: str, option: str, value: object) -> EnqueuePlan:
    """From the start, because what later hooks add depends on where the job goes."""
    call = with_option(call, option, value)
    planned = plan_job(core, call, replace(build_job(core, call), id=id))
    if planned.vetoed:
        raise _refused(id)
    return planned


def _refused(id: str) -> StoreError:
    return StoreError(f"job {id} was not stored: its key was taken, and a hook refused it when it was tried again.")
