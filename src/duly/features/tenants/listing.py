"""Lists tenants, with what each has waiting and running."""

import re
from typing import Final

from msgspec import Struct, json

from duly.client import checks
from duly.client.jobs import queries
from duly.features.tenants.lines import LINE_PREFIX, split_line
from duly.features.tenants.options import Tier
from duly.features.tenants.other_lines import HeldElsewhere
from duly.features.tenants.states import STATE_PREFIX, decode_tenant_state, read_tenant_records
from duly.features.tenants.tier_cache import TierCache
from duly.features.tenants.tier_table import OVERRIDE_PREFIX, TierTable, decode_override
from duly.model.reads import LineSizes, Places
from duly.runtime.procedures import Procedure, read, together

_SORTS_OTHERWISE: Final = re.compile(r'[ !"\\]')  # these sort differently once a name is quoted, as in a line's name
_LINES_PER_PAGE: Final = 1000
_TENANTS_AT_ONCE: Final = 100


class TenantInfo(Struct, frozen=True):
    """A tenant at one moment.

    `waiting` jobs are in its lines, or in those of limits and breakers. Unless `exact`, there may be more of them.
    `running` ones have been released to the workers, and a few may be yet to start.
    `terms` are those of its `tier`, with any override.
    """

    name: str
    tier: str
    terms: Tier
    waiting: int
    running: int
    exact: bool = True


def describe(
    cache: TierCache, tier_table: TierTable, names: list[str], held: HeldElsewhere, count_to: int
) -> Procedure[list[TenantInfo]]:
    """Describe these tenants."""
    count_to = checks.integer("count_to", count_to, 0)
    infos = []
    for start in range(0, len(names), _TENANTS_AT_ONCE):
        page = names[start : start + _TENANTS_AT_ONCE]
        entries = {name: entry for name in page if (entry := cache.look_up(name))}
        found = yield from read_tenant_records(page, tier_table)
        counts = yield from together(_count(name, count_to) for name in page)
        cache.wait_for(entries.values())
        for name, in_lines in zip(page, counts, strict=True):
            state = decode_tenant_state(found.get(STATE_PREFIX + name))
            answer = entries[name].tier if name in entries else None
            override = decode_override(found.get(OVERRIDE_PREFIX + name))
            tier_name, tier = tier_table.resolve(state.tier if answer is None else answer, override)
            waiting, running = min(in_lines + held.jobs[name], count_to), max(state.in_use - held.released[name], 0)
            infos.append(TenantInfo(name, tier_name, tier, waiting, running, held.exact and waiting < count_to))
    return infos


def page_of_names(after: str, limit: int | None, held: HeldElsewhere) -> Procedure[list[str]]:
    """Return a page of tenants' names. One has no state until a worker has met its jobs, so lines are listed too."""
    names = {name for name in held.jobs if name > after}
    for prefix in (STATE_PREFIX, OVERRIDE_PREFIX):
        names.update(each.key.removeprefix(prefix) for each in (yield from queries.records(prefix, after, limit)))
    with_lines: set[str] = set()
    past = f'{LINE_PREFIX}"{_SORTS_OTHERWISE.split(after)[0]}'
    while lines := (yield from read(Places("held", LINE_PREFIX, _LINES_PER_PAGE, past))):
        with_lines.update(name for line in lines if (name := split_line(line)[0]) > after)
        if len(lines) < _LINES_PER_PAGE or (limit and len(with_lines) > limit):
            break
        past = lines[-1]
    return sorted(names | with_lines)[:limit]


def _count(tenant: str, most: int) -> Procedure[int]:
    """Count a tenant's waiting jobs, up to `most`."""
    lines = yield from queries.places("held", LINE_PREFIX + json.encode(tenant).decode())
    return min(sum((yield from read(LineSizes(lines, most)))), most)
