"""The keeper of a limit lets jobs through from the head of its line, for as long as their permits are free.

A job that does not fit yet holds up those behind it, so cheap jobs cannot starve a costly one. A rate is the same thing
as a concurrency limit, except that its permits come back a period after each start.
"""

from typing import Final

from duly.client.extend.keepers import Turn
from duly.features.gates.gate import AHEAD_OF_ARRIVALS, ARRIVALS_PREFIX, RECHECK, gate_key, gate_name, return_entry
from duly.features.gates.line import Line, WaitingJob
from duly.features.gates.routing import Gates
from duly.features.limits.feedback import CHARGE, Charge
from duly.features.limits.names import KIND, PREFIX
from duly.features.limits.permits import Permits, PermitState, decode_permit_state
from duly.model.clock import NEVER, SECOND, after
from duly.model.reads import Places, RecordsByKey
from duly.model.writes import Post
from duly.runtime.procedures import Procedure, Request, read

_LINES_PREFIX: Final = "lines of "
_JOBS_PER_TURN: Final = 1000
_LINES_PER_READ: Final = 200


def run_turn(gates: Gates, turn: Turn) -> Procedure[None]:
    if turn.key.startswith(ARRIVALS_PREFIX):  # any number of arrivals become one message
        turn.add(Post(KIND, turn.key.removeprefix(ARRIVALS_PREFIX), b""))
    elif turn.key.startswith(_LINES_PREFIX):
        yield from _recheck_lines(turn)
    else:
        yield from _LimitTurn(gates, turn).run()


def recheck_message(name: str) -> Post:
    """Return the message that makes each line of a limit act on a new pause or override, however many there are."""
    return Post(KIND, _LINES_PREFIX + name, b"")


def _recheck_lines(turn: Turn) -> Procedure[None]:
    """Pass a `recheck_message` on to one page of lines. A message's body is the line after which to go on."""
    prefix = gate_key(turn.key.removeprefix(_LINES_PREFIX), "")[:-1]
    after = min(message.body for message in turn.messages).decode()
    lines = yield from read(Places("held", prefix, _LINES_PER_READ, after or None))
    turn.writes += [Post(KIND, line, RECHECK, AHEAD_OF_ARRIVALS) for line in lines]
    if len(lines) == _LINES_PER_READ:
        turn.schedule(body=lines[-1].encode())


class _LimitTurn:
    """One turn of the keeper of a limit's line."""

    def __init__(self, gates: Gates, turn: Turn) -> None:
        self._gates = gates
        self._turn = turn
        self._name = gate_name(turn.key)
        self._line = Line(gates, turn)
        self._permits = Permits(turn)
        self._state = self._permits.state

    def run(self) -> Procedure[None]:
        """Take back the returned permits, and give the free ones to the jobs at the head of the line."""
        turn, line, permits, controls = self._turn, self._line, self._permits, self._gates.controls
        bodies = [message.body for message in turn.messages]
        # A pause is confirmed, since nothing would wake a keeper that had slept through the end of one.
        if RECHECK in bodies or not controls.is_loaded or controls.pause_left(turn.key):
            yield from controls.reread(turn.key)
        yield from permits.take_back(line.returned, line.returned_costs)
        if charges := [Charge.decode(body) for body in bodies if body.startswith(CHARGE)]:
            yield from self._apply(charges)
        self._update_size()
        pause_left, is_dropped = controls.pause_left(turn.key), _is_dropped(self._gates, self._name, self._state)
        least = int(RECHECK in bodies)  # an ordered line's first job may have the permit already
        count = _JOBS_PER_TURN if is_dropped else 1 if pause_left else max(self._likely_to_fit(), least)
        waiting = yield from line.read_waiting(count)
        unfinished = self._serve(waiting, pause_left > 0, is_dropped)
        if waiting and 0 < pause_left < NEVER:  # a pause with no end is left to `resume`
            self._set_alarm(turn.now + pause_left)
        else:
            self._state.alarm = 0
        permits.save(even_if_idle=unfinished or bool(self._state.alarm))

    def _update_size(self) -> None:
        """Take the number of permits from an override, or else from this worker's code.

        Failing both it comes from the last worker whose code had the limit, or else from the first job's route.
        """
        state, override = self._state, self._gates.controls.override(self._name)
        state.size = override or self._gates.sizes.get(self._name, 0 if state.is_overridden else state.size)
        state.is_overridden = override > 0

    def _likely_to_fit(self) -> int:
        """Return how many jobs to read. While the size is unknown, one is enough to learn it."""
        state, free = self._state, self._permits.free
        if not state.size:
            return 1
        return min(free // state.usual_cost + 1 if state.usual_cost and free > 0 else free, _JOBS_PER_TURN)

    def _apply(self, charges: list[Charge]) -> Procedure[None]:
        """Apply what handlers have reported with `spent`."""
        permits = self._permits
        replaced = {charge.replaces: charge.replaced_cost for charge in charges if charge.replaced_cost}
        were_out = replaced.keys() - (yield from permits.take_back(replaced, replaced))
        for charge in charges:
            if charge.cost and (charge.replaces in were_out or not charge.replaced_cost):
                entry = return_entry(permits.issue(charge.cost), "start", charge.cost)
                self._turn.schedule(after(charge.lasts / SECOND), entry)
            were_out.discard(charge.replaces)

    def _serve(self, waiting_jobs: list[WaitingJob], is_paused: bool, is_dropped: bool) -> bool:
        """Let jobs through until one does not fit. Return whether another turn must follow at once."""
        line, permits, state = self._line, self._permits, self._state
        is_blocked, has_waived, admitted, costs = is_paused, False, [], []
        for waiting in waiting_jobs:
            state.task, gate = waiting.job.task, waiting.gate
            if waiting.permit_ids and waiting.route[0].ordered and waiting.route[0].key == self._turn.key:
                if is_dropped or not is_paused:
                    line.resume(waiting)
            elif gate is None:
                line.waive(waiting)
                has_waived = True
            elif is_blocked:
                line.hold(waiting)
            else:
                state.size, cost = state.size or gate.size, gate.cost
                if cost is not None:
                    costs.append(cost)
                if permits.fits(cost := 1 if cost is None else cost):
                    line.admit(waiting, permits.issue(cost))
                    admitted.append(waiting)
                else:
                    is_blocked = True
                    line.hold(waiting)
        if costs:
            state.usual_cost = max(sum(costs) // len(costs), 1)
        if line.may_have_more and (has_waived or (permits.free > 0 and not is_blocked)):
            line.call_again()
            return True
        if admitted and (gate := admitted[-1].gate) and not gate.period:  # for speed only
            line.watch(admitted[-1], min(2 * len(admitted) + bool(costs), state.size, _JOBS_PER_TURN))
            line.allow_handoff(admitted[-1])
        return False

    def _set_alarm(self, due: int) -> None:
        """Ask for a turn at the end of a pause, unless one is due by then."""
        if not self._turn.now < self._state.alarm <= due:
            self._state.alarm = due
            self._turn.schedule(due, RECHECK)


def _is_dropped(gates: Gates, name: str, state: PermitState) -> bool:
    """Whether a deploy has removed this limit: the worker has the task that waits here, but not the gate."""
    return name not in gates.sizes and state.task in gates.core.tasks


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
            lines = yield from read(Places("held", PREFIX, _LINES_PER_READ, self._after))
            records = (yield from read(RecordsByKey(lines))) if lines else []
            states = {each.key: each.value for each in records}
            if changed := [line for line in lines if self._has_changed(line, states.get(line))]:
                yield Request([Post(KIND, key, RECHECK) for key in changed])
            self._after = lines[-1] if len(lines) == _LINES_PER_READ else None
            self._has_seen_all |= self._after is None
            if self._has_seen_all:
                return

    def _has_changed(self, key: str, stored: bytes | None) -> bool:
        name = gate_name(key)
        if not stored:  # only a turn can tell whether a paused limit, which may have no state, has been removed
            return name not in self._gates.sizes and self._gates.controls.pause_left(key) == NEVER
        state = decode_permit_state(stored)
        return self._gates.size_of(name, state.size) != state.size or _is_dropped(self._gates, name, state)
