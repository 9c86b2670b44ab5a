"""This module describes the limits in a store, from the names of their lines and the records of their keepers."""

import re
from typing import Final, Literal, NamedTuple

from duly.features.gates.gate import gate_key, gate_name
from duly.features.inspection.types import LimitInfo
from duly.features.limits.permits import decode_permit_state
from duly.features.limits.rules import KIND
from duly.model.reads import LineSizes, Places, RecordsByPrefix
from duly.runtime.procedures import Procedure, Request, read, together

PREFIX: Final = f"{KIND} on "

# For example "limit on concurrency by user of mail.send", or "limit on starts per 60s named api".
_NAME: Final = re.compile(rf"{PREFIX}(?:(order|concurrency)|starts per (\S+)s) (?:by (\S+) )?(?:of|named) (.*)")
_PAST_ANY_KEY: Final = " [~"  # after a limit's name, this sorts behind all of its keys
_MOST_LIMITS: Final = 500
_MOST_KEYS: Final = 4000
_MOST_JOBS: Final = 50_000


class ParsedName(NamedTuple):
    """What a limit's stored name says about it."""

    kind: Literal["concurrency", "rate", "order"]
    per: float | None
    by: str | None
    scope: str  # the task, or the limit's own name


def parse_name(name: str) -> ParsedName:
    match = _NAME.fullmatch(name)
    assert match is not None
    kind, per, by, scope = match.groups()
    if per:
        return ParsedName("rate", float(per) or None, by, scope)
    return ParsedName("order" if kind == "order" else "concurrency", None, by, scope)


def limits(declared: dict[str, int]) -> Procedure[list[LimitInfo]]:
    """Describes the stored limits and the `declared` ones. They share one budget of keys and jobs to count."""
    stored = yield from together([_names(in_lines=True), _names(in_lines=False)])
    names = sorted({*declared, *stored[0], *stored[1]})
    keyed = sum(bool(parse_name(name).by) for name in names)
    most_keys, most_jobs = _MOST_KEYS // max(keyed, 1) + 2, _MOST_JOBS // max(len(names), 1) + 100
    return (yield from together(_describe(name, declared.get(name, 0), most_keys, most_jobs) for name in names))


def _names(in_lines: bool) -> Procedure[set[str]]:
    """Returns the names of the limits that have lines, or else records. It skips the rest of each limit's keys."""
    names: set[str] = set()
    after = ""
    while len(names) < _MOST_LIMITS:
        if in_lines:
            keys = yield from read(Places("held", PREFIX, 100, after))
        else:
            keys = [record.key for record in (yield from read(RecordsByPrefix(PREFIX, 100, after)))]
        if not (found := [gate_name(key) for key in keys]):
            break
        names.update(found)
        after = found[-1] + _PAST_ANY_KEY
    return names


def _describe(name: str, size: int, most_keys: int, most_jobs: int) -> Procedure[LimitInfo]:
    prefix = gate_key(name, "")[:-1]
    answer = yield Request(reads=[Places("held", prefix, most_keys), RecordsByPrefix(prefix, most_keys)])
    lines, records = answer.reads
    states = [decode_permit_state(record.value) for record in records if record.value]
    most_each = max(most_jobs // max(len(lines), 1), 10)
    sizes = yield from read(LineSizes(lines, most_each))
    parsed = parse_name(name)
    return LimitInfo(
        name=name.removeprefix(PREFIX),
        kind=parsed.kind,
        size=max((state.size for state in states), default=size),
        per=parsed.per,
        by=parsed.by,
        keys=len({*lines, *(record.key for record in records if record.value)}),
        in_use=sum(state.in_use for state in states),
        waiting=sum(sizes),
        exact=most_keys not in (len(lines), len(records)) and most_each not in sizes,
    )
