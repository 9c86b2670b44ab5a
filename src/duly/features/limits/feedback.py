"""What a handler tells its job's limits: to pause, with `Snooze(limit=...)`, and what it has used, with `spent`."""

from typing import TYPE_CHECKING, Final, NamedTuple, Self

from duly.client import checks
from duly.client.retry import LimitLike
from duly.features.gates.gate import AHEAD_OF_ARRIVALS, Gate, gate_name, read_route
from duly.features.gates.routing import Gates
from duly.features.limits.arguments import whole_amount
from duly.features.limits.options import Limit
from duly.features.limits.rules import LimitRules
from duly.model.clock import SECOND
from duly.model.errors import InvalidOption
from duly.model.writes import Post
from duly.runtime.procedures import write

if TYPE_CHECKING:
    from duly.worker.run import Run

CHARGE: Final = b"charge"


class Charge(NamedTuple):
    """A message that makes a rate's keeper issue a permit of this `cost` to itself, for `lasts` microseconds.

    If it `replaces` a job's permit, whose cost was `replaced_cost`, it applies only while that permit is still out.
    """

    cost: int
    lasts: int
    replaces: int = 0
    replaced_cost: int = 0

    def encode(self) -> bytes:
        return b"%b %d %d %d %d" % (CHARGE, *self)

    @classmethod
    def decode(cls, body: bytes) -> Self:
        return cls(*map(int, body.split()[1:]))


class Feedback:
    """The `LimitFeedback` of an app. Its writes go out with the worker's next exchange, no later than the outcome."""

    def __init__(self, gates: Gates, rules: LimitRules) -> None:
        self._controls = gates.controls
        self._rules = rules

    def pause(self, run: "Run", limit: LimitLike | str, seconds: float) -> None:
        """Pause the last of the limit's gates, which is enough to stop every job."""
        if (gates := self._gates_of(run, limit, "Snooze's limit")) and seconds >= 1 / SECOND:
            run.owner.session.submit(self._controls.pause(gates[-1][0].key, seconds))

    def spend(self, run: "Run", limit: LimitLike | str, amount: float) -> None:
        """Refund what was not used of the estimate, or charge the excess for a whole period from now."""
        rates = [each for each in self._gates_of(run, limit, "the limit of spent()") if each[0].period]
        used = whole_amount("the amount of spent()", amount)
        if not rates:
            raise InvalidOption("spent() needs a limit with a rate. A concurrency limit is free again when a job ends.")
        [(gate, permit_id)] = rates
        period = round(gate.period * SECOND)
        estimate = 0 if gate.key in run.corrected else 1 if gate.cost is None else gate.cost
        run.corrected = (*{*run.corrected, gate.key},)
        if used == estimate:
            return
        if used > estimate:
            charge = Charge(used - estimate, period)
        else:
            elapsed = min(max(run.client.clock() - run.started, 0), period)
            charge = Charge(used, period - elapsed, abs(permit_id), estimate)
        run.owner.session.submit(write(Post(gate.kind, gate.key, charge.encode(), AHEAD_OF_ARRIVALS)))

    def _gates_of(self, run: "Run", limit: object, option: str) -> list[tuple[Gate, int]]:
        """Return the gates that a limit has put on a job's route, each with the job's permit id."""
        if not isinstance(limit, Limit | str):
            raise InvalidOption(f"{option} must be a Limit or its name; got {checks.kind_of(limit)}.")
        task = run.definition.name
        names = {rule.name for rule in self._rules.by_task.get(task, ()) if rule.comes_from(limit)}
        if not names:
            raise InvalidOption(f"{option} is not one of the limits of {task}. Add it to the task's limit=.")
        return [each for each in zip(*read_route(run.notes), strict=False) if gate_name(each[0].key) in names]
