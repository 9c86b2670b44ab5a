"""The lines in which tenants' jobs wait, their gates, and the messages that tell the scheduler about them.

Jobs that compete for the same thing form a *pool*: those of one queue, or of one queue and the same broad limits. Each
tenant has a line in each pool. A line has a keeper of its own, which only tells the scheduler that the line has jobs.
So one tenant's flood of arrivals never delays another's in the scheduler's inbox.
"""

import re
from collections import Counter
from functools import lru_cache
from typing import Final

from msgspec import json

from duly.client.extend.keepers import Turn
from duly.client.serialization.fingerprint import digest
from duly.client.tasks.definition import Definition
from duly.features.gates.gate import LEFT, Gate
from duly.features.gates.line import Line
from duly.features.gates.long_running import is_long_running
from duly.features.gates.routing import Gates
from duly.model.rows import Message, Row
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

_HAS_RUN: Final = (b"done", b"retry", b"dead", b"snooze", b"start")
_CACHED: Final = 2**14
_PARTS: Final = re.compile(r'("(?:[^"\\]|\\.)*") in ')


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


def add_tenant_gate(route: list[Gate], definition: Definition | None, job: Insert | Row, version: int) -> None:
    """Add the gate of a job's tenant to its route. This is the `GateSource` of tenants.

    A tenant's gate comes after a job's narrow limits and before its broad ones, whose shared lines would be unfair. A
    long-running job with a broad concurrency limit gets no tenant's gate: while it waited at that limit, it would hold
    a share that the steps of the running jobs need.
    """
    if job.tenant:
        index = len(route)
        while index and route[index - 1].is_broad:
            index -= 1
            if definition and not route[index].period and is_long_running(definition):
                return
        route.insert(index, _gate(job.tenant, job.queue, tuple([gate.key for gate in route[index:]])))


def run_line_turn(gates: Gates, turn: Turn) -> Procedure[None]:
    """Put the jobs that have fallen due in their line, and tell the scheduler that the line has jobs."""
    line = Line(gates, turn)
    for waiting in (yield from line.read_waiting(0)):
        line.hold(waiting)
    turn.add(Post(KIND, SCHEDULER_KEY, JOINED + turn.key.encode()))


class InboxSummary:
    """What the messages of one turn of the scheduler say. A line is named by a pair of its tenant and its pool.

    The dicts of None serve as sets that keep the order of the messages.
    """

    def __init__(self, messages: list[Message]) -> None:
        self.joined: dict[tuple[str, str], None] = {}
        self.tenants_to_check: dict[str, None] = {}
        self.check_all_after: set[str] = set()
        self.returns: Counter[tuple[str, str]] = Counter()  # returned permits, by line
        self.ran: Counter[str] = Counter()  # how many of their jobs had run, by pool
        self.must_count_slots = False
        for body, times in Counter(b"\n".join([message.body for message in messages]).split(b"\n")).items():
            if body.startswith(LEFT):
                _, _, cause, line = body.split(b" ", 3)
                tenant, pool = split_line(line.decode())
                self.returns[tenant, pool] += times
                self.ran[pool] += times if cause in _HAS_RUN else 0
            elif body.startswith(JOINED):
                self.joined[split_line(body.removeprefix(JOINED).decode())] = None
            elif body.startswith(CHECK_TENANT):
                self.tenants_to_check[body.removeprefix(CHECK_TENANT).decode()] = None
            elif body.startswith(CHECK_ALL):
                self.check_all_after.add(body.removeprefix(CHECK_ALL).decode())
            elif body == COUNT_SLOTS:
                self.must_count_slots = True
