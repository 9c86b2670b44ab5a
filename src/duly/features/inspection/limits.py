"""This module describes the limits in a store, from the names of their lines and the records of their keepers."""

from collections import Counter
from typing import Final

from msgspec.structs import replace

from duly.features.gates.controls import OVERRIDE, PAUSE, is_in_force, whole
from duly.features.gates.gate import gate_key, gate_name, read_route
from duly.features.inspection.types import LimitInfo
from duly.features.limits.names import KIND, PREFIX, parse_name, stored_names
from duly.features.limits.permits import decode_permit_state
from duly.features.tenants.lines import LINE_PREFIX, has_limits_ahead, split_line
from duly.model.clock import NEVER, to_datetime
from duly.model.notes import Notes, decode_notes
from duly.model.reads import JobsInLane, LineSizes, Places, Read, RecordsByKey, RecordsByPrefix
from duly.runtime.procedures import Procedure, Request, read, together

_MOST_KEYS: Final = 4000
_MOST_JOBS: Final = 50_000
_MOST_TENANTS_LINES: Final = 200


def limits(declared: dict[str, int]) -> Procedure[list[LimitInfo]]:
    """Describes the stored limits and the `declared` ones. They share one budget of keys and jobs to count."""
    names = sorted({*declared, *(yield from stored_names())})
    keyed = sum(bool(parse_name(name).by) for name in names)
    most_keys, most_jobs = _MOST_KEYS // max(keyed, 1) + 2, _MOST_JOBS // max(len(names), 1) + 100
    found = yield from together(_describe(name, declared.get(name, 0), most_keys, most_jobs) for name in names)
    behind, inexact = yield from _in_tenants_lines()
    return [
        replace(each, waiting=each.waiting + behind[name], exact=each.exact and name not in inexact)
        for name, each in zip(names, found, strict=True)
    ]


def _in_tenants_lines() -> Procedure[tuple[Counter[str], set[str]]]:
    """Counts, by limit, the jobs that wait for it in tenants' lines. Also returns the limits that may have more."""
    listed = yield from read(Places("held", LINE_PREFIX, _MOST_TENANTS_LINES))
    pools = {line: pool for line in listed if has_limits_ahead(pool := split_line(line)[1])}
    jobs, inexact = Counter[str](), set[str]()
    if not pools:
        return jobs, inexact
    # The jobs of a pool all have the same limits ahead, so any one of them tells which.
    samples, most = {pool: line for line, pool in pools.items()}, _MOST_JOBS // len(pools)
    reads: list[Read] = [LineSizes(list(pools), most), *(JobsInLane("held", line, 1) for line in samples.values())]
    sizes, *heads = (yield Request(reads=reads)).reads
    ahead = {pool: limits_ahead(decode_notes(head[0].notes)) for pool, head in zip(samples, heads, strict=True) if head}
    for pool, size in zip(pools.values(), sizes, strict=True):
        for name in map(gate_name, ahead.get(pool, ())):
            jobs[name] += size
            if size == most or len(listed) == _MOST_TENANTS_LINES:
                inexact.add(name)
    return jobs, inexact


def limits_ahead(notes: Notes) -> list[str]:
    """Returns the keys of the limits that a job has yet to pass."""
    route, permit_ids = read_route(notes)
    return [gate.key for gate in route[len(permit_ids) :] if gate.kind == KIND]


def _describe(name: str, size: int, most_keys: int, most_jobs: int) -> Procedure[LimitInfo]:
    prefix, parsed = gate_key(name, "")[:-1], parse_name(name)
    reads: list[Read] = [Places("held", prefix, most_keys), RecordsByPrefix(prefix, most_keys)]
    reads += RecordsByPrefix(PAUSE + prefix, most_keys), RecordsByKey([OVERRIDE + whole(name)])
    answer = yield Request(reads=reads)
    lines, records, stored_pauses, overrides = answer.reads
    states = [decode_permit_state(record.value) for record in records if record.value]
    most_each = max(most_jobs // max(len(lines), 1), 10)
    sizes = yield from read(LineSizes(lines, most_each))
    pauses = [each for each in stored_pauses if is_in_force(each, answer.now)]
    ends = [each.expires for each in pauses if not parsed.by or each.key == PAUSE + whole(name)]
    known = [state.size for state in states if not state.is_overridden]
    in_code = 1 if parsed.kind == "order" else max(known, default=size)
    return LimitInfo(
        name=name.removeprefix(PREFIX),
        kind=parsed.kind,
        size=int(overrides[0].value) if overrides else in_code,
        per=parsed.per,
        by=parsed.by,
        keys=len({*lines, *(record.key for record in records if record.value)}),
        in_use=sum(state.in_use for state in states),
        waiting=sum(sizes),
        exact=most_keys not in (len(lines), len(records), len(stored_pauses)) and most_each not in sizes,
        weighted=parsed.is_weighted,
        overridden=bool(overrides),
        declared=size or None,
        paused=bool(ends),
        paused_until=to_datetime(max(ends)) if ends and max(ends) != NEVER else None,
        paused_keys=len(pauses) - len(ends),
    )
