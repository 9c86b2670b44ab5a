"""The keeper of a limit lets a job through for each permit that is free.

A rate is the same thing as a concurrency limit, except that its permits come back a period after each start.
"""

from typing import Any, Final

from duly.client.core import Core
from duly.client.keepers import Turn
from duly.features.gates import Gates, Line, name_in
from duly.features.limits.permits import Permits, Stock, decode_stock
from duly.features.limits.rules import KIND, Rules
from duly.model.reads import Places, RecordsByKey
from duly.model.writes import Post
from duly.store.procedures import Procedure, Request, read, together

_JOBS_PER_TURN: Final = 1000
_LINES_PER_LOOK: Final = 200


def keep(gates: Gates, rules: Rules, turn: Turn) -> Procedure[None]:
    """This worker's code says how many permits there are. If it does not know, the last that did, or else the job."""
    line, permits = Line(gates, turn), Permits(turn)
    stock = permits.stock
    stock.size = rules.sizes.get(name_in(turn.key), stock.size)
    if _is_dropped(gates.core, rules, turn.key, stock):
        count = _JOBS_PER_TURN
    else:
        count = min(permits.free + len(line.returned), _JOBS_PER_TURN) if stock.size else 1
    steps: list[Procedure[Any]] = [line.waiting(count), permits.take_back(line.returned)]
    waived, admitted = False, []
    for waiting in (yield from together(steps))[0]:
        stock.task = waiting.job.task
        if waiting.gate is None:
            line.waive(waiting)
            waived = True
            continue
        stock.size = stock.size or waiting.gate.terms
        if permits.free > 0:
            line.admit(waiting, permits.issue())
            admitted.append(waiting)
        else:
            line.hold(waiting)
    if unfinished := line.may_have_more and (permits.free > 0 or waived):
        line.call_again()
    elif admitted and (gate := admitted[-1].gate) and not gate.period:
        line.watch(admitted[-1], min(2 * len(admitted), stock.size, _JOBS_PER_TURN))
        line.relay(admitted[-1])
    permits.save(even_if_idle=unfinished)


def _is_dropped(core: Core, rules: Rules, key: str, stock: Stock) -> bool:
    """Whether this worker has the task that waits at a gate, but not the gate."""
    return name_in(key) not in rules.sizes and stock.task in core.tasks


class Review:
    """Calls the keepers of limits that this worker's code has changed, which might otherwise sleep for hours.

    It looks at every line as the worker starts, and at a few with each heartbeat, since old workers may undo its work.
    """

    def __init__(self, core: Core, rules: Rules) -> None:
        self._core = core
        self._rules = rules
        self._after: str | None = None
        self._has_seen_all = False

    def __call__(self) -> Procedure[None]:
        while True:
            lines = yield from read(Places("held", f"{KIND} on ", _LINES_PER_LOOK, self._after))
            records = (yield from read(RecordsByKey(lines))) if lines else []
            if calls := [Post(KIND, each.key, b"") for each in records if self._has_changed(each.key, each.value)]:
                yield Request(calls)
            self._after = lines[-1] if len(lines) == _LINES_PER_LOOK else None
            self._has_seen_all |= self._after is None
            if self._has_seen_all:
                return

    def _has_changed(self, key: str, state: bytes) -> bool:
        if not state:
            return False
        stock = decode_stock(state)
        resized = self._rules.sizes.get(name_in(key), stock.size) != stock.size
        return resized or _is_dropped(self._core, self._rules, key, stock)
