"""The keeper of a limit lets a job through for each permit that is free.

A rate is the same thing as a concurrency limit, except that its permits come back a period after each start.
"""

from typing import Any, Final

from duly.client.extend.keepers import Turn
from duly.features.gates.gate import ARRIVALS_PREFIX, gate_name
from duly.features.gates.line import Line
from duly.features.gates.routing import Gates
from duly.features.limits.permits import Permits, PermitState, decode_permit_state
from duly.features.limits.rules import KIND
from duly.model.reads import Places, RecordsByKey
from duly.model.rows import Record
from duly.model.writes import Post
from duly.runtime.procedures import Procedure, Request, read, together

_JOBS_PER_TURN: Final = 1000
_LINES_PER_READ: Final = 200


def run_turn(gates: Gates, turn: Turn) -> Procedure[None]:
    """Take back the returned permits, and give the free ones to the jobs at the head of the line.

    The number of permits comes from this worker's code. Failing that it comes from the last worker whose code had the
    limit, or else from the job's route.
    """
    if turn.key.startswith(ARRIVALS_PREFIX):  # any number of arrivals become one message
        turn.add(Post(KIND, turn.key.removeprefix(ARRIVALS_PREFIX), b""))
        return
    line, permits = Line(gates, turn), Permits(turn)
    state = permits.state
    state.size = gates.sizes.get(gate_name(turn.key), state.size)
    if _is_dropped(gates, turn.key, state):
        count = _JOBS_PER_TURN
    else:  # while the size is unknown, one job is enough to learn it
        count = min(permits.free + len(line.returned), _JOBS_PER_TURN) if state.size else 1
    steps: list[Procedure[Any]] = [line.read_waiting(count), permits.take_back(line.returned)]
    waived, admitted = False, []
    for waiting in (yield from together(steps))[0]:
        state.task = waiting.job.task
        if waiting.gate is None:
            line.waive(waiting)
            waived = True
            continue
        state.size = state.size or waiting.gate.size
        if permits.free > 0:
            line.admit(waiting, permits.issue())
            admitted.append(waiting)
        else:
            line.hold(waiting)
    if unfinished := line.may_have_more and (permits.free > 0 or waived):
        line.call_again()
    elif admitted and (gate := admitted[-1].gate) and not gate.period:  # for speed only
        line.watch(admitted[-1], min(2 * len(admitted), state.size, _JOBS_PER_TURN))
        line.allow_handoff(admitted[-1])
    permits.save(even_if_idle=unfinished)


def _is_dropped(gates: Gates, key: str, state: PermitState) -> bool:
    """Whether a deploy has removed this limit: the worker has the task that waits here, but not the gate."""
    return gate_name(key) not in gates.sizes and state.task in gates.core.tasks


class ChangedLimitScan:
    """A maintenance step that wakes the keepers of changed limits, which might otherwise sleep for hours.

    It reads every line as the worker starts. It reads a few more at each heartbeat, since workers with the old code may
    undo the change.
    """

    def __init__(self, gates: Gates) -> None:
        self._gates = gates
        self._after: str | None = None
        self._has_seen_all = False

    def __call__(self) -> Procedure[None]:
        while True:
            lines = yield from read(Places("held", f"{KIND} on ", _LINES_PER_READ, self._after))
            records = (yield from read(RecordsByKey(lines))) if lines else []
            if wakeups := [Post(KIND, each.key, b"") for each in records if each.value and self._has_changed(each)]:
                yield Request(wakeups)
            self._after = lines[-1] if len(lines) == _LINES_PER_READ else None
            self._has_seen_all |= self._after is None
            if self._has_seen_all:
                return

    def _has_changed(self, record: Record) -> bool:
        key, state = record.key, decode_permit_state(record.value)
        resized = self._gates.sizes.get(gate_name(key), state.size) != state.size
        return resized or _is_dropped(self._gates, key, state)
