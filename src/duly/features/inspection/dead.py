"""This module reads the dead groups: dead jobs, grouped by their error."""

from typing import Final

from duly.client.jobs import dead_groups, queries
from duly.features.inspection.types import DeadGroup
from duly.model.notes import Error, decode_notes
from duly.model.reads import JobsById, RecordsByPrefix
from duly.model.rows import Record, Row
from duly.model.writes import Add, Change, Delete
from duly.runtime.procedures import Procedure, Request, read

_MOST_GROUPS: Final = 10_000
_MOST_PRUNED: Final = 1000
_MOST_REPAIRS: Final = 5
_NO_ERROR: Final = Error("Unknown", "no error was recorded")


def largest_groups(limit: int) -> Procedure[list[DeadGroup]]:
    """Returns the largest groups, each with its newest job as the example.

    A job whose notes were damaged stays listed in its group after it has left. Such an entry is removed when it comes
    up as the example.
    """
    groups: list[DeadGroup] = []
    for _ in range(_MOST_REPAIRS):
        counters = sorted((yield from prune_empty_groups()), key=lambda counter: -counter.count)[:limit]
        sizes = {counter.key.removeprefix(dead_groups.GROUP): counter.count for counter in counters}
        reads = [RecordsByPrefix(dead_groups.job_prefix(key), 1, reverse=True) for key in sizes]
        newest = (yield Request(reads=reads)).reads
        entries: dict[str, Record] = {key: found[0] for key, found in zip(sizes, newest, strict=True) if found}
        ids = {key: dead_groups.hit_of(entry.key).id for key, entry in entries.items()}
        rows = {row.id: row for row in (yield from read(JobsById(list(ids.values()))))}
        groups = []
        repairs: list[Change] = []
        for key, entry in entries.items():
            if group := _group(key, sizes[key], rows.get(ids[key])):
                groups.append(group)
            else:
                repairs.append((Delete(entry.key, entry.stamp), Add(dead_groups.GROUP + key, -1)))
        if not repairs:
            break
        yield Request(repairs)
    return groups


def prune_empty_groups() -> Procedure[list[Record]]:
    """Deletes the counters of empty groups, and returns the other counters."""
    counters = yield from queries.records(dead_groups.GROUP, limit=_MOST_GROUPS)
    if empty := [Delete(counter.key, counter.stamp) for counter in counters if not counter.count]:
        yield Request(empty[:_MOST_PRUNED])
    return [counter for counter in counters if counter.count > 0]


def _group(key: str, jobs: int, example: Row | None) -> DeadGroup | None:
    if example is None or example.state != "dead":
        return None
    if dead_groups.group_key(notes := decode_notes(example.notes)) not in ("", key):
        return None
    error = notes.failures[-1].error if notes.failures else _NO_ERROR
    return DeadGroup(key, example.task, notes.reason or "FAILED", error, jobs, example.id)
