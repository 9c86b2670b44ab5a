"""Where tenants' jobs wait.

Jobs that compete for the same thing form a *pool*: those of one queue, or of one queue and the same broad limits.
Each tenant has a line in each pool. A line has a keeper of its own, which only tells the hub that there is something in
it; so one tenant's flood of arrivals never stands in front of another's.
"""

import re
from functools import lru_cache
from typing import Final

from msgspec import json

from duly.client.extend.keepers import Turn
from duly.client.serialization.fingerprint import digest
from duly.client.tasks.definition import Definition
from duly.features.gates import Gate, Gates, Line, is_long_running
from duly.model.rows import Row
from duly.model.writes import Insert, Post
from duly.runtime.procedures import Procedure

KIND: Final = "tenant"
SCHEDULER_KEY: Final = "tenants"
LINE_PREFIX: Final = "line of tenant "

# What the hub hears, besides the return of tickets.
JOINED: Final = b"joined "  # a line
CHECK_TENANT: Final = b"look "  # at a tenant
CHECK_ALL: Final = b"review "  # every account past this key
COUNT_SLOTS: Final = b"survey"  # the workers and the paused queues

_CACHED: Final = 2**14
_PARTS: Final = re.compile(r'("(?:[^"\\]|\\.)*") in ')


@lru_cache(_CACHED)
def line_name(tenant: str, pool: str) -> str:
    return f"{LINE_PREFIX}{json.encode(tenant).decode()} in {pool}"


@lru_cache(_CACHED)
def split_line(line: str) -> tuple[str, str]:
    """Its tenant and its pool."""
    _, tenant, pool = _PARTS.split(line, maxsplit=1)
    return json.decode(tenant), pool


def queue_of(pool: str) -> str:
    return json.decode(pool, type=list[str])[0]


def has_limits_ahead(pool: str) -> bool:
    return len(json.decode(pool)) > 1


@lru_cache(_CACHED)
def _gate(tenant: str, queue: str, limits: tuple[str, ...]) -> Gate:
    pool = json.encode([queue, digest(*limits)[:12]] if limits else [queue]).decode()
    return Gate(KIND, line_name(tenant, pool), scheduler=SCHEDULER_KEY)


class Routes:
    """A tenant's turn comes after a job's own key and before a limit that all share, whose line would be unfair.

    A job that would wait at such a limit for lasting jobs takes no turn: it would hold one that their steps need.
    """

    def names(self, definition: Definition) -> tuple[()]:
        return ()

    def extend(self, route: list[Gate], definition: Definition | None, job: Insert | Row, version: int) -> None:
        if job.tenant:
            index = len(route)
            while index and route[index - 1].is_broad:
                index -= 1
                if definition and not route[index].period and is_long_running(definition):
                    return
            route.insert(index, _gate(job.tenant, job.queue, tuple([gate.key for gate in route[index:]])))


def line_for(gates: Gates, turn: Turn) -> Line:
    return Line(gates, turn, lambda definition: True)


def run_line_turn(gates: Gates, turn: Turn) -> Procedure[None]:
    line = line_for(gates, turn)
    for waiting in (yield from line.read_waiting(0)):
        line.hold(waiting)
    turn.add(Post(KIND, SCHEDULER_KEY, JOINED + turn.key.encode()))
