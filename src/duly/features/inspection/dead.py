"""Reads the groups of dead jobs."""

from typing import Final

from duly.client.jobs import dead_groups, queries
from duly.features.inspection.types import DeadGroup
from duly.model.notes import Error, decode_notes
from duly.model.reads import JobsById, RecordsByPrefix
from duly.model.rows import Record, Row
from duly.model.writes import Add, Change, Delete
from duly.runtime.procedures import Procedure, Request, read

_MOST_GROUPS: Final = 10_000
_MOST_SWEPT: Final = 1000
_MOST_REPAIRS: Final = 5
_NO_ERROR: Final = Error("Unknown", "no error was recorded")


def largest_groups(limit: int) -> Procedure[list[DeadGroup]]:
    """A job whose notes were damaged leaves its group without a word. That is put right once it is the example."""
    groups: list[DeadGroup] = []
    for _ in range(_MOST_REPAIRS):
        counters = sorted((yield from prune_empty_groups()), key=lambda counter: -counter.count)[:limit]
        sizes = {counter.key.removeprefix(dead_groups.GROUP): counter.count for counter in counters}
        newest = (
            yield Request(reads=[RecordsByPrefix(dead_groups.job_prefix(key), 1, reverse=True) for key in sizes])
        ).reads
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
    """Delete the counters of groups that have emptied, and give the others."""
    counters = yield from queries.records(dead_groups.GROUP, limit=_MOST_GROUPS)
    if empty := [Delete(counter.key, counter.stamp) for counter in counters if not counter.count]:
        yield Request(empty[:_MOST_SWEPT])
    return [counter for counter in counters if counter.count > 0]


def _group(key: str, jobs: int, example: Row | None) -> DeadGroup | None:
    if example is None or example.state != "dead":
        return None
    if dead_groups.group_key(notes := decode_notes(example.notes)) not in ("", key):
        return None
    error = notes.failures[-1].error if notes.failures else _NO_ERROR
    return DeadGroup(key, example.task, notes.reason or "FAILED", error, jobs, example.id)
