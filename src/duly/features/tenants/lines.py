"""The lines in which tenants' jobs wait, and where a tenant's gate stands in a job's route.

Jobs that compete for the same thing form a *pool*: those of one queue, or of one queue and the same broad limits. Each
tenant has a line in each pool. A line has a keeper of its own, which only tells the scheduler that the line has jobs.
So one tenant's flood of arrivals never delays another's in the scheduler's inbox.
"""

import re
from functools import lru_cache
from typing import Final

from msgspec import json

from duly.client.extend.keepers import Turn
from duly.client.serialization.fingerprint import digest
from duly.client.tasks.definition import Definition
from duly.features.gates.gate import Gate
from duly.features.gates.line import Line
from duly.features.gates.long_running import is_long_running
from duly.features.gates.routing import Gates
from duly.model.rows import Row
from duly.model.writes import Insert, Post
from duly.runtime.procedures import Procedure

KIND: Final = "tenant"
SCHEDULER_KEY: Final = "tenants"
LINE_PREFIX: Final = "line of tenant "

# The scheduler's messages, besides returned permits.
JOINED: Final = b"joined "  # then the name of a line that has new jobs
CHECK_TENANT: Final = b"look "  # then the name of a tenant whose caps may have changed
CHECK_ALL: Final = b"review "  # the same for every tenant; then the key of the last state that was checked, if any
COUNT_SLOTS: Final = b"survey"  # the workers or the paused queues have changed

_CACHED: Final = 2**14
_PARTS: Final = re.compile(r'("(?:[^"\\]|\\.)*") in ')


@lru_cache(_CACHED)
def line_name(tenant: str, pool: str) -> str:
    return f"{LINE_PREFIX}{json.encode(tenant).decode()} in {pool}"


@lru_cache(_CACHED)
def split_line(line: str) -> tuple[str, str]:
    """Return a line's tenant and pool."""
    _, tenant, pool = _PARTS.split(line, maxsplit=1)
    return json.decode(tenant), pool


def queue_of(pool: str) -> str:
    return json.decode(pool, type=list[str])[0]


def has_limits_ahead(pool: str) -> bool:
    """Whether a pool's jobs must still pass a broad limit after the scheduler releases them."""
    return len(json.decode(pool)) > 1


@lru_cache(_CACHED)
def _gate(tenant: str, queue: str, limits: tuple[str, ...]) -> Gate:
    """Return a tenant's gate. A pool's name is a JSON list of its queue and, if it has limits, a digest of them."""
    pool = json.encode([queue, digest(*limits)[:12]] if limits else [queue]).decode()
    return Gate(KIND, line_name(tenant, pool), scheduler=SCHEDULER_KEY)


class TenantRoutes:
    """The `GateSource` of tenants.

    A tenant's gate comes after a job's narrow limits and before its broad ones, whose shared lines would be unfair. A
    long-running job with a broad concurrency limit gets no tenant's gate: while it waited at that limit, it would hold
    a share that the steps of the running jobs need.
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
    """Return the turn's `Line`. A tenant's gate belongs to the job, so no change to its task removes it."""
    return Line(gates, turn, lambda definition: True)


def run_line_turn(gates: Gates, turn: Turn) -> Procedure[None]:
    """Put the jobs that have fallen due in their line, and tell the scheduler that the line has jobs."""
    line = line_for(gates, turn)
    for waiting in (yield from line.read_waiting(0)):
        line.hold(waiting)
    turn.add(Post(KIND, SCHEDULER_KEY, JOINED + turn.key.encode()))
