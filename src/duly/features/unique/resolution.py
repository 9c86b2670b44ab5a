"""Picks a key's next owner among the jobs that wait in its line. The key's keeper does this, and so may a producer.

The newest replacement wins, and the others are merged into it. So is the present owner, unless it has begun: then the
winner waits for it to end.
"""

from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.client.jobs.control import find_job, rewrite_notes
from duly.features.merging import merge
from duly.features.unique.keys import (
    FEATURE,
    KEY_RECORD,
    LINE,
    QUEUED_RECORD,
    UniqueNote,
    note_of,
    records_start,
    take_key,
    wake_keeper,
)
from duly.features.unique.shared_jobs import protect_unless_one_run
from duly.model.clock import NEVER, NOW, resolve
from duly.model.notes import Notes, decode_notes, own_rank
from duly.model.reads import JobsInLane, Read, RecordsByKey
from duly.model.rows import FINISHED, Record, Row, rank_of, split_rank
from duly.model.writes import ABSENT, Change, Delete, Write, writes_of
from duly.runtime.procedures import Answer, Procedure, Request

_JOBS_AT_ONCE: Final = 500


class _Job(Struct, gc=False):
    """A job with its decoded notes, and the note about its key among them."""

    row: Row
    notes: Notes
    note: UniqueNote


def key_reads(key: str, jobs: int) -> list[Read]:
    """Return the reads of a key's records, and of the first `jobs` jobs in its line."""
    return [RecordsByKey([KEY_RECORD + key, QUEUED_RECORD + key]), JobsInLane("held", LINE + key, jobs)]


class KeyResolution:
    """Plans the change that resolves one key's line. Every write is guarded, so it may race with another.

    `plan` fills in `writes`, `replaced` (the data of each `job.replaced` event) and `more` (the line had too many jobs
    for one change).
    """

    def __init__(self, core: Core, key: str) -> None:
        self._core = core
        self._key = key
        self._now = 0
        self._target_waits = False
        self._merged: dict[str, UniqueNote] = {}  # the jobs that replace or are replaced, by id
        self.writes: list[Write] = []
        self.replaced: list[dict[str, Any]] = []
        self.more = False

    def plan(self, seen: Answer | None = None) -> Procedure[None]:
        """Read the key and its line, and plan the change.

        A caller that has just read them passes `seen`: the answer to `key_reads` with the whole line, followed by a
        read of jobs that may include the owner.
        """
        answer = seen or (yield Request(reads=key_reads(self._key, _JOBS_AT_ONCE)))
        records: dict[str, Record] = {record.key: record for record in answer.reads[0]}
        key_record, queued = records.get(KEY_RECORD + self._key), records.get(QUEUED_RECORD + self._key)
        waiting = [self._job(row) for row in answer.reads[1]]
        self._now, self.more = answer.now, len(waiting) == _JOBS_AT_ONCE
        if key_record or waiting:
            yield from self._decide(key_record, waiting, seen.reads[2] if seen else [])
        if queued and not (self.more or self._target_waits):
            self._add(Delete(queued.key, queued.stamp))

    def _decide(self, record: Record | None, waiting: list[_Job], known: list[Row]) -> Procedure[None]:
        row = None
        if record:
            id = record.value.decode()
            row = next((row for row in known if row.id == id), None) or (yield from find_job(id))
        owner = self._job(row) if row and row.state not in FINISHED else None
        owner = owner if owner and "holds" in owner.note else None
        stamp = record.stamp if record else ABSENT
        replacements = [job for job in waiting if "due" in job.note]
        retried = [job for job in waiting if "due" not in job.note]
        if replacements:
            self._replace_owner(owner, replacements, stamp)
            if any("shared" in note for note in self._merged.values()):
                self.writes += yield from protect_unless_one_run(list(self._merged))
        elif retried and not owner:
            self._add(take_key(retried[0].note, retried[0].row.id, stamp))
        elif not owner and record and record.expires == NEVER:  # the replacement that it was left for was cancelled
            self._add(Delete(record.key, stamp))
        for job in retried:  # someone has asked for it to run again, so it does, with its key or without
            self._release(job, own_rank(job.row, job.notes), NOW)

    def _replace_owner(self, owner: _Job | None, replacements: list[_Job], stamp: int) -> None:
        """Merge the replacements into one job, and give that the key if the present owner has not begun."""
        *older, target = replacements
        if owner and not _has_begun(owner) and _is_newer(owner, target):
            for job in replacements:
                self._merge(job, owner)
            self._add(rewrite_notes(owner.row, owner.notes))
            return
        for job in older:
            self._merge(job, target)
        if owner and _has_begun(owner):
            if not owner.note.get("followed"):
                owner.note["followed"] = True
                self._add(rewrite_notes(owner.row, owner.notes))
        elif not self.more:
            if owner:
                self._merge(owner, target)
            self._add(take_key(target.note, target.row.id, stamp))
            self._release(target, *self._timing(target))
            return
        self._target_waits = True
        if older:
            self._add(rewrite_notes(target.row, target.notes))

    def _merge(self, job: _Job, target: _Job) -> None:
        row, notes = job.row, job.notes
        self._merged |= {row.id: job.note, target.row.id: target.note}
        if "since" in job.note and not notes.started:
            target.note["since"] = min(target.note["since"], job.note["since"])
        notes.features.pop(FEATURE, None)  # so that its end frees nothing
        self._add(merge(self._core, row, notes, target.row.id, target.notes))
        self.replaced.append({"id": row.id, "task": row.task, "queue": row.queue, "by": target.row.id})

    def _timing(self, target: _Job) -> tuple[int, int]:
        """Return the new owner's rank and due time.

        Without a delay it takes the place of the first job that it replaced, or else a busy key would never run.
        """
        priority, _, lifo = split_rank(own_rank(target.row, target.notes))
        since, asked = target.note["since"], target.note.pop("due")
        due = resolve(asked, target.row.due)
        if "longest" in target.note:
            due = min(due, since + target.note["longest"])
        return rank_of(priority, due if asked or lifo else since, lifo), due

    def _release(self, job: _Job, rank: int, due: int) -> None:
        job.notes.rank = None
        row = replace(job.row, rank=rank)
        self._add(self._core.move(row, job.notes, "release", "scheduled" if due > self._now else "ready", due))

    def _job(self, row: Row) -> _Job:
        notes = decode_notes(row.notes)
        return _Job(row, notes, note_of(notes) if FEATURE in notes.features else UniqueNote(key=self._key))

    def _add(self, change: Change) -> None:
        self.writes += writes_of(change)


def _has_begun(job: _Job) -> bool:
    """Whether a job may have begun. A claimed job may have, unless its start would have been stored."""
    if job.row.state != "running":
        return job.notes.begun  # a workflow is held while it runs
    return job.notes.begun or job.notes.cancel is not None or not records_start(job.note)


def _is_newer(owner: _Job, replacement: _Job) -> bool:
    """Whether the owner is the later call: it found the key free while this replacement was still being stored."""
    found_it_free = "since" in owner.note and "after" not in owner.note
    return found_it_free and replacement.note["after"] != owner.row.id and owner.row.id > replacement.row.id


def run_turn(core: Core, turn: Turn) -> Procedure[None]:
    """Take a turn of a key's keeper."""
    key = turn.key.removeprefix(LINE)
    resolution = KeyResolution(core, key)
    yield from resolution.plan()
    turn.writes += resolution.writes
    for data in resolution.replaced:
        turn.emit("job.replaced", **data)
    if resolution.more:
        turn.add(wake_keeper(key))
