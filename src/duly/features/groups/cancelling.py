"""Cancels some of a cancelled group's members, during a turn of its keeper."""

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.client.jobs.coalescing import commit_coalesced
from duly.client.jobs.control import plan_cancel, stop_notifications
from duly.features.fusion.members import FUSED
from duly.features.groups.notes import MEMBER, MERGED
from duly.features.merging import merged_ids
from duly.model.notes import Notes, decode_notes
from duly.model.reads import JobsById
from duly.model.rows import FINISHED, Row
from duly.runtime.procedures import Procedure, Request, read


def cancel_members(core: Core, turn: Turn, group: str, ids: list[str]) -> Procedure[None]:
    """Cancel those of these members that have not finished.

    The cancels commit by themselves, ahead of the turn. Workers are claiming the same jobs, and one that moved would
    spoil a whole turn. If the turn is run again, it finds them finished.
    """
    ids = list(dict.fromkeys(ids))  # one that a worker has held is listed again
    while ids:
        members = yield from _read(ids)
        jobs = [*members, *(yield from _own_batches(group, members))]
        planned = [(job, change) for job, notes in jobs if (change := plan_cancel(core, job, notes))]
        refusals = yield from commit_coalesced([change for _, change in planned])
        cancelled = [job for index, (job, _) in enumerate(planned) if index not in refusals]
        if wake := [notification for job in cancelled for notification in stop_notifications(job)]:
            yield Request(wake=wake)
        for job in cancelled:
            if job.state != "running":
                turn.emit_for_job("job.cancelled", job)
        moved = {planned[index][0].id for index in refusals}
        ids = [job.id for job, notes in members if job.id in moved or notes.merged_into in moved]


def _own_batches(group: str, members: list[tuple[Row, Notes]]) -> Procedure[list[tuple[Row, Notes]]]:
    """Return the unfinished fused jobs that these members are in, unless a job from outside the group is in one too."""
    batches = []
    for job, notes in (yield from _read(list({notes.merged_into for _, notes in members} - {""}))):
        ids, in_group = merged_ids(notes), notes.features.get(MERGED, {}).get(group, 0)
        if job.state in FINISHED or FUSED not in notes.features or in_group < len(ids):
            continue
        if all(each.features.get(MEMBER) == group for _, each in (yield from _read(ids))):
            batches.append((job, notes))
    return batches


def _read(ids: list[str]) -> Procedure[list[tuple[Row, Notes]]]:
    return [(job, decode_notes(job.notes)) for job in (yield from read(JobsById(ids)))] if ids else []
