"""This module checks the guards of changes against jobs and records that have been read."""

from collections.abc import Mapping, Sequence

from duly.model.rows import Record, Row
from duly.model.writes import ABSENT, ANY, Add, Change, Check, Delete, Insert, Move, Put, Refusal, Remove, writes_of


def check_guards(
    changes: Sequence[Change], records: Mapping[str, Record], jobs: Mapping[str, Row] | None
) -> dict[int, Refusal]:
    """Return a refusal for each change with a guard that fails. Without `jobs`, only guards on records are checked."""
    refusals = {}
    for index, change in enumerate(changes):
        if jobs is None and type(change) is Move:  # most of a worker's batch
            continue
        for position, write in enumerate(writes_of(change)):
            job = record = None
            if isinstance(write, Put | Delete | Check):
                record = records.get(write.key)
                holds = write.expect in (ANY, record.stamp if record else ABSENT)
            elif isinstance(write, Add):
                record = records.get(write.key)
                holds = write.cap is None or (record.count if record else 0) + write.amount <= write.cap
            elif jobs is not None and isinstance(write, Insert):
                job = jobs.get(write.id)
                holds = job is None
            elif jobs is not None and isinstance(write, Move | Remove):
                job = jobs.get(write.job.id)
                holds = job is not None and job.stamp == write.job.stamp
            else:
                continue
            if not holds:
                refusals[index] = Refusal(position, job, record)
                break
    return refusals
