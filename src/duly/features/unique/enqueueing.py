"""Takes a new job's key in the commit that stores the job, and handles the conflict if the key is taken."""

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
from duly.features.unique.options import key_of, new_note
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

# Private options of a call that is planned again after a conflict.
_FOLLOWS: Final = "unique follows"  # the id of the owner that it is to replace
_EXPECTS: Final = "unique expects"  # the stamp of a stale record that it may overwrite
_BY_KEEPER: Final = "unique by keeper"  # a keeper makes the call, so it cannot resolve the line itself

_KEEPER_DELAY: Final = after(1)  # then the keeper resolves a line, in case the caller has failed to
_MOST_LOST_RACES: Final = 3


class DuplicateJob(DulyError):
    """The key is taken, and the call said `on_conflict="raise"`. `id` is that of the job that owns the key."""

    def __init__(self, task: str, id: str) -> None:
        super().__init__(task, id)
        self.task = task
        self.id = id

    def __str__(self) -> str:
        return f"cannot enqueue {self.task}: job {self.id} holds the same key."


def on_enqueue(core: Core, plan: EnqueuePlan) -> None:
    """The enqueue hook. It adds the write that takes the key, with what to do if that is refused."""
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
    note: UniqueNote = {"key": key_of(call)}  # it has no option that adds to this
    key_record = take_key(note, job.id, ABSENT)
    job.notes = encode_notes(Notes(features={FEATURE: note}))
    return job, key_record


def _join_line(plan: EnqueuePlan, note: UniqueNote) -> None:
    """Plan a replacement to wait in the key's line, instead of in its queue."""
    call = plan.call
    note["due"], note["after"] = call.options.due, call.options.extra[_FOLLOWS]
    hold_by_arrival(plan.job, plan.notes, LINE + note["key"])
    caller_resolves = call.transaction is None and _BY_KEEPER not in call.options.extra
    plan.add(wake_keeper(note["key"], _KEEPER_DELAY if caller_resolves else NOW))
    if call.transaction is None:
        plan.add(Put(QUEUED_RECORD + note["key"], b""))


def _keep_owner(core: Core, call: Call[object], id: str, refusal: Refusal) -> Procedure[str]:
    """Handle a conflict by returning the id of the key's owner. If the key is free after all, store the job."""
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
    """Return the key's owner, if any. Since this caller gets its handle, no workflow may cancel or undo it any more."""
    while True:
        reads: list[Procedure[Any]] = [_owner_of(record), read(RecordsByKey([SHARED_RECORD + record.value.decode()]))]
        owner, shared = yield from together(reads)
        _check_may_share(call, owner)
        if owner is None or not shared or (yield from protect_from_workflows(shared[0])):
            return cast(str | None, owner)


def _check_may_share(call: Call[object], owner: str | None) -> None:
    if owner and call.options.extra.get("on_conflict") == "raise":
        raise DuplicateJob(call.task, owner)


def resolve_conflict(call: Call[object], refusal: Refusal) -> Procedure[Call[object] | str]:
    """Handle a conflict for a keeper. Return the id of the job to follow, or else the call to try instead."""
    record = refusal.record
    if record and call.options.extra.get("on_conflict") in _REPLACING:
        return with_option(with_option(call, _FOLLOWS, record.value.decode()), _BY_KEEPER, True)
    _check_may_share(call, owner := (yield from _owner_of(record)) if record else None)
    return owner or with_option(call, _EXPECTS, record.stamp if record else ABSENT)


def owner_of_key(notes: Notes) -> Procedure[str | None]:
    """Return the id of the job that now owns the key in these notes, if there is one."""
    records = (yield from read(RecordsByKey([KEY_RECORD + note_of(notes)["key"]]))) if FEATURE in notes.features else []
    return (yield from _owner_of(records[0])) if records else None


def call_for_stale_key(call: Call[object], write: Write, refusal: Refusal) -> Procedure[Call[object] | None]:
    """Return the call that a keeper should try next, if its job was refused only for a stale record of a free key."""
    record = refusal.record
    if type(write) is not Put or not write.key.startswith(KEY_RECORD) or (record and (yield from _owner_of(record))):
        return None
    return with_option(call, _EXPECTS, record.stamp if record else ABSENT)


def _owner_of(record: Record) -> Procedure[str | None]:
    """Return the id of the job that owns a key, or is next in line for it. None if the key is really free.

    A record can outlast its job: while it is being passed on, if it has a duration, or if the job's notes were damaged.
    """
    id = record.value.decode()
    if record.expires != NEVER:
        is_valid = not (yield from read(RecordsByKey([VOID_RECORD + id])))
    else:
        is_valid = any(job.state not in FINISHED for job in (yield from read(JobsById([id]))))
    if is_valid:
        return id
    line: list[Row] = yield from read(JobsInLane("held", LINE + record.key.removeprefix(KEY_RECORD), 1))
    return line[0].id if line else None


def _replace(core: Core, call: Call[object], id: str, refusal: Refusal) -> Procedure[str]:
    """Handle a conflict by joining the key's line, and then resolving the line without waiting for its keeper.

    Of many calls that come together, only the last resolves it. A call within a transaction leaves that to the keeper,
    so that it locks no row that a worker needs.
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
    """Do the keeper's work in the caller. After losing a few races, leave it to the keeper."""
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
    """Plan a call again with one more option. Every hook runs again, since what they add depends on the job's place."""
    call = with_option(call, option, value)
    planned = plan_job(core, call, replace(build_job(core, call), id=id))
    if planned.vetoed:
        raise _refused(id)
    return planned


def _refused(id: str) -> StoreError:
    return StoreError(f"job {id} was not stored: its key was taken, and a hook refused it when it was tried again.")
