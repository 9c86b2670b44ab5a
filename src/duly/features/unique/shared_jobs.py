"""Tracks which workflow steps need a job that has a key, so that only the last of them cancels or undoes it.

A job has a record here only while nothing but steps want it. Whoever else comes to rely on the job deletes the record,
and from then on no workflow may cancel or undo it.
"""

from collections.abc import Iterable
from typing import Final

from msgspec import Struct, json

from duly.model.reads import RecordsByKey
from duly.model.rows import Record
from duly.model.writes import Delete, Post, Put, Write
from duly.runtime.procedures import Procedure, read, write

SHARED_RECORD: Final = "unique shared:"
"""With a job's id: the record that holds its `SharedJob`."""


class SharedJob(Struct, omit_defaults=True):
    """The steps that use one job. Each is a *user*, written as its run's id, a colon and its index."""

    active: list[str] = []  # the users that need the job
    released: list[str] = []  # users whose runs have failed or been cancelled, and may be retried
    closer: str = ""  # the last user, while it cancels or undoes the job
    undone: bool = False
    waiting: list[tuple[str, str]] = []  # the kinds and keys of keepers to wake when the closer has finished

    @property
    def is_open(self) -> bool:
        """Whether the job's work can still be relied on."""
        return not (self.closer or self.undone)


_decode: Final = json.Decoder(SharedJob).decode


def user_of(run: str, index: int) -> str:
    return f"{run}:{index}"


def start_sharing(job: str, user: str) -> Put:
    """Return the write that records the first user of a new job."""
    return Put(SHARED_RECORD + job, json.encode(SharedJob([user])))


def protect_from_workflows(record: Record) -> Procedure[bool]:
    """Make a job safe from workflows, for a caller that is not a step. False if the record has changed meanwhile."""
    return not _decode(record.value).is_open or not (yield from write(Delete(record.key, record.stamp)))


def protect_unless_one_run(jobs: list[str]) -> Procedure[list[Write]]:
    """Return the writes that protect jobs which replace one another from workflows, unless one run made them all."""
    records: list[Record] = yield from read(RecordsByKey([SHARED_RECORD + job for job in jobs]))
    runs = {user.partition(":")[0] for record in records for user in _decode(record.value).active}
    is_one_run = len(records) == len(jobs) and len(runs) <= 1
    return [] if is_one_run else [Delete(record.key, record.stamp) for record in records]


class SharedJobs:
    """The `SharedJob` records that one turn of a keeper has read, and its edits to them.

    `load` a job before using it.
    """

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._jobs: dict[str, SharedJob | None] = {}
        self._to_wake: set[tuple[str, str]] = set()

    def load(self, jobs: Iterable[str]) -> Procedure[None]:
        if unread := {job for job in jobs if job not in self._jobs}:
            records: list[Record] = yield from read(RecordsByKey([SHARED_RECORD + job for job in unread]))
            found = {record.key.removeprefix(SHARED_RECORD): record for record in records}
            self._records |= found
            self._jobs |= {job: _decode(found[job].value) if job in found else None for job in unread}

    def get(self, job: str) -> SharedJob | None:
        return self._jobs[job]

    def join(self, job: str, user: str) -> None:
        """Add a user, or make one that had released the job active again."""
        if (shared := self._jobs[job]) and user not in shared.active:
            shared.active.append(user)
            shared.released = [each for each in shared.released if each != user]

    def release(self, job: str, user: str) -> bool:
        """Give up a user's need. True if it was the last, and so may cancel or undo the job until it calls `close`."""
        if (shared := self._jobs[job]) is None:
            return False
        if user in shared.active:
            shared.active.remove(user)
            shared.released.append(user)
            shared.closer = "" if shared.active else user
        return shared.closer == user

    def close(self, job: str, user: str) -> None:
        """Record that a user has finished cancelling or undoing the job, and wake the runs that waited for that."""
        if (shared := self._jobs[job]) and shared.closer == user:
            self._to_wake.update(shared.waiting)
            shared.closer, shared.waiting = "", []

    def forget(self, job: str, user: str) -> None:
        """Remove a user for good. If it never gave up its need, the work has been used, and must never be undone."""
        self.close(job, user)
        if shared := self._jobs[job]:
            shared.released = [each for each in shared.released if each != user]
            if user in shared.active or not (shared.active or shared.released):
                self._jobs[job] = None

    def writes(self) -> list[Write]:
        """Return the edits as writes, each guarded by the stamp that was read."""
        if not self._records:
            return []
        writes: list[Write] = [Post(kind, key, b"") for kind, key in sorted(self._to_wake)]
        for job, record in self._records.items():
            if (shared := self._jobs[job]) is None:
                writes.append(Delete(record.key, record.stamp))
            elif (value := json.encode(shared)) != record.value:
                writes.append(Put(record.key, value, record.stamp))
        return writes
