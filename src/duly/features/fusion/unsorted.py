"""Moves members whose key is not known yet into the line for their key.

A producer that does not have the task stores a member as a plain job. The worker that claims it puts it in the task's
`UNSORTED` line (see `members.on_start`), whose keeper runs this.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from duly.client.extend.keepers import Turn
from duly.client.jobs.control import rewrite_notes
from duly.features.fusion.members import ARRIVED, MEMBER, arrival, key_of, line_of, membership_of
from duly.features.fusion.spec import BatchSpec
from duly.model.notes import decode_notes
from duly.model.reads import JobsById, JobsInLane
from duly.model.rows import Row
from duly.model.writes import Change, Post
from duly.runtime.procedures import Procedure, read

_PAGE: Final = 250
_BYTES_PER_TURN: Final = 2**20


def sort_members(spec: BatchSpec, turn: Turn) -> Procedure[None]:
    """Take a turn of the `UNSORTED` line's keeper: move a page of its members to their own lines."""
    line: list[Row] = yield from read(JobsInLane("held", turn.key, _PAGE))
    ids, size = [], 0
    for job in line:
        if size <= _BYTES_PER_TURN:
            ids.append(job.id)
            size += membership_of(decode_notes(job.notes)).size
    if ids:
        jobs = [job for job in (yield from read(JobsById(ids, bodies=True))) if job.place == turn.key]
        for change in (yield from turn.run_in_thread(spec.definition.name, _sorted(spec, jobs))):
            turn.add(change)
    if len(line) == _PAGE or len(ids) < len(line):
        turn.add(Post(turn.kind, turn.key, ARRIVED))


def _sorted(spec: BatchSpec, jobs: list[Row]) -> Iterator[Change]:
    """Yield the change that moves each job. Finding a key runs the user's code."""
    for job in jobs:
        notes = decode_notes(job.notes)
        # Without a key, it gets a line to itself. That keeper records what is wrong, or waits for a newer worker.
        key = job.id
        if notes.version <= spec.definition.version:
            with suppress(BaseException):
                key = key_of(job, spec.read(job.body or b"", notes.version)[0])
        notes.features[MEMBER] = membership_of(notes)._replace(key=key)
        line = line_of(job.task, key)
        yield replace(rewrite_notes(job, notes), place=line), arrival(job.task, line, notes)
