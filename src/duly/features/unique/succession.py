"""Decides among the jobs that wait in a key's line. The key's keeper does this, and so may a producer."""

from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.keepers import Turn
from duly.client.steering import find, rewritten
from duly.features.merging import merge
from duly.features.unique.keys import FEATURE, LINE, QUEUED, RECORD, Mark, mark_of, nudge, records_start, taking
from duly.features.unique.sharing import end_shares_unless_one_runs
from duly.model.clock import NEVER, NOW, resolve
from duly.model.notes import Notes, decode_notes, own_rank
from duly.model.reads import JobsInLane, Read, RecordsByKey
from duly.model.rows import FINISHED, Record, Row, rank_of, split_rank
from duly.model.writes import ABSENT, Change, Delete, Write, writes_of
from duly.store.procedures import Answer, Procedure, Request

_JOBS_AT_ONCE: Final = 500


class _Job(Struct, gc=False):
    row: Row
    notes: Notes
    mark: Mark


def survey(key: str, jobs: int) -> list[Read]:
    """The key's records, and the head of its line."""
    return [RecordsByKey([RECORD + key, QUEUED + key]), JobsInLane("held", LINE + key, jobs)]


class Succession:
    """Plans one change, every write of which is guarded. `replaced` has the data of the events that follow it."""

    def __init__(self, core: Core, key: str) -> None:
        self._core = core
        self._key = key
        self._now = 0
        self._heir_waits = False
        self._merged: dict[str, Mark] = {}  # the jobs that replace or are replaced, by id
        self.writes: list[Write] = []
        self.replaced: list[dict[str, Any]] = []
        self.more = False

    def plan(self, seen: Answer | None = None) -> Procedure[None]:
        """`seen` is an answer to `survey` that has the whole line, and then jobs among which the holder may be."""
        answer = seen or (yield Request(reads=survey(self._key, _JOBS_AT_ONCE)))
        keys = RECORD + self._key, QUEUED + self._key
        found: list[Record] = answer.reads[0]
        waiting = [self._job(row) for row in answer.reads[1]]
        self._now, self.more = answer.now, len(waiting) == _JOBS_AT_ONCE
        if (records := [record for record in found if record.key == keys[0]]) or waiting:
            yield from self._decide(records, waiting, seen.reads[2] if seen else [])
        if not (self.more or self._heir_waits):
            self.writes += [Delete(record.key, record.stamp) for record in found if record.key == keys[1]]

    def _decide(self, records: list[Record], waiting: list[_Job], known: list[Row]) -> Procedure[None]:
        row = None
        if records:
            id = records[0].value.decode()
            row = next((row for row in known if row.id == id), None) or (yield from find(id))
        holder = self._job(row) if row and row.state not in FINISHED else None
        holder = holder if holder and "holds" in holder.mark else None
        stamp = records[0].stamp if records else ABSENT
        successors = [job for job in waiting if "due" in job.mark]
        retried = [job for job in waiting if "due" not in job.mark]
        if successors:
            self._succeed(holder, successors, stamp)
            if any("shared" in mark for mark in self._merged.values()):
                self.writes += yield from end_shares_unless_one_runs(list(self._merged))
        elif retried and not holder:
            self._add(taking(retried[0].mark, retried[0].row.id, stamp))
        elif not holder and records[0].expires == NEVER:  # the successor that it was left for has been cancelled
            self._add(Delete(records[0].key, stamp))
        for job in retried:  # someone has asked for it to be run again, so it runs, with its key or without
            self._release(job, own_rank(job.row, job.notes), NOW)

    def _succeed(self, holder: _Job | None, successors: list[_Job], stamp: int) -> None:
        *older, heir = successors
        if holder and not _has_begun(holder) and _is_newer(holder, heir):
            for job in successors:
                self._merge(job, holder)
            self._add(rewritten(holder.row, holder.notes))
            return
        for job in older:
            self._merge(job, heir)
        if holder and _has_begun(holder):
            if not holder.mark.get("followed"):
                holder.mark["followed"] = True
                self._add(rewritten(holder.row, holder.notes))
        elif not self.more:
            if holder:
                self._merge(holder, heir)
            self._add(taking(heir.mark, heir.row.id, stamp))
            self._release(heir, *self._timing(heir))
            return
        self._heir_waits = True
        if older:
            self._add(rewritten(heir.row, heir.notes))

    def _merge(self, job: _Job, heir: _Job) -> None:
        row, notes = job.row, job.notes
        self._merged |= {row.id: job.mark, heir.row.id: heir.mark}
        if "since" in job.mark and not notes.started:
            heir.mark["since"] = min(heir.mark["since"], job.mark["since"])
        notes.features.pop(FEATURE, None)  # so that its end frees nothing
        self._add(merge(self._core, row, notes, heir.row.id, heir.notes))
        self.replaced.append({"id": row.id, "task": row.task, "queue": row.queue, "by": heir.row.id})

    def _timing(self, heir: _Job) -> tuple[int, int]:
        """Its rank and when it is due. One with no delay takes its forerunner's turn, or a busy key would never run."""
        priority, _, lifo = split_rank(own_rank(heir.row, heir.notes))
        since, asked = heir.mark["since"], heir.mark.pop("due")
        due = resolve(asked, heir.row.due)
        if "longest" in heir.mark:
            due = min(due, since + heir.mark["longest"])
        return rank_of(priority, due if asked or lifo else since, lifo), due

    def _release(self, job: _Job, rank: int, due: int) -> None:
        job.notes.rank = None
        row = replace(job.row, rank=rank)
        self._add(self._core.move(row, job.notes, "release", "scheduled" if due > self._now else "ready", due))

    def _job(self, row: Row) -> _Job:
        notes = decode_notes(row.notes)
        return _Job(row, notes, mark_of(notes) if FEATURE in notes.features else Mark(key=self._key))

    def _add(self, change: Change) -> None:
        self.writes += writes_of(change)


def _has_begun(job: _Job) -> bool:
    """A job that is claimed may have begun, unless its start would have been recorded."""
    if job.row.state != "running":
        return job.notes.begun  # a workflow waits held between its steps
    return job.notes.begun or job.notes.cancel is not None or not records_start(job.mark)


def _is_newer(holder: _Job, successor: _Job) -> bool:
    """Whether the holder is a later replacement, which found the key free while the successor was still on its way."""
    found_it_free = "since" in holder.mark and "after" not in holder.mark
    return found_it_free and successor.mark["after"] != holder.row.id and holder.row.id > successor.row.id


def keep(core: Core, turn: Turn) -> Procedure[None]:
    key = turn.key.removeprefix(LINE)
    succession = Succession(core, key)
    yield from succession.plan()
    turn.writes += succession.writes
    for data in succession.replaced:
        turn.emit("job.replaced", **data)
    if succession.more:
        turn.add(nudge(key))
