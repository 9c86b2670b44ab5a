"""This module finds the lines in which jobs have been held for long, and the workflows that have stalled."""

from datetime import datetime
from typing import Final, Literal

from msgspec import Struct

from duly.client.jobs import queries
from duly.features.gates.gate import gate_name
from duly.features.limits import names as limit_names
from duly.features.tenants import lines as tenant_lines
from duly.features.workflow.names import STALLED_LINE
from duly.model.clock import to_datetime
from duly.model.reads import JobsInLane, LineSizes, Places
from duly.runtime.procedures import Procedure, Request, read

MOST_STALLED_COUNTED: Final = 1000
_MOST_WORKFLOWS: Final = 20
_MOST_LINES: Final = 100


class HeldJob(Struct, frozen=True):
    """A job at the head of a line of a limit or a tenant, and since when it has been there."""

    kind: Literal["limit", "tenant"]
    name: str
    id: str
    since: datetime


def longest_held() -> Procedure[list[HeldJob]]:
    """Returns the longest wait among the heads of each limit's and each tenant's lines, longest first.

    It looks at the first 100 lines of limits, and as many of tenants.
    """
    listings = [Places("held", prefix, _MOST_LINES) for prefix in (limit_names.PREFIX, tenant_lines.LINE_PREFIX)]
    lines = [line for found in (yield Request(reads=listings)).reads for line in found]
    heads = (yield Request(reads=[JobsInLane("held", line, 1, notes=False) for line in lines])).reads if lines else []
    longest: dict[tuple[str, str], HeldJob] = {}
    for row in sorted([row for head in heads for row in head], key=lambda row: row.due):
        if row.place.startswith(limit_names.PREFIX):
            held = HeldJob("limit", limit_names.parse_name(gate_name(row.place)).scope, row.id, to_datetime(row.due))
        else:
            held = HeldJob("tenant", row.tenant, row.id, to_datetime(row.due))
        longest.setdefault((held.kind, held.name), held)
    return list(longest.values())


def stalled_runs() -> Procedure[dict[str, int]]:
    """Returns how many runs have stalled, up to `MOST_STALLED_COUNTED`, for each of the first 20 such workflows."""
    lines = yield from queries.places("held", STALLED_LINE, _MOST_WORKFLOWS)
    sizes = (yield from read(LineSizes(lines, MOST_STALLED_COUNTED))) if lines else []
    return {line.removeprefix(STALLED_LINE): size for line, size in zip(lines, sizes, strict=True) if size}
