"""Turns the limits that an app's tasks declare into gates on their jobs' routes."""

from collections.abc import Iterable, Iterator
from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from duly.client.tasks.definition import Definition
from duly.features.fusion.members import OPTION as BATCH
from duly.features.gates.gate import Gate, gate_key, spend_rate_permits
from duly.features.gates.long_running import is_long_running
from duly.features.gates.routing import Gates
from duly.features.limits.arguments import Selector
from duly.features.limits.names import KIND as KIND
from duly.features.limits.names import LimitName
from duly.features.limits.options import Limit, seconds_of
from duly.model.errors import InvalidOption, InvalidValue
from duly.model.rows import Row
from duly.model.writes import Insert

OPTION: Final = "limit"


class Rule(NamedTuple):
    """One gate of a task. A `Limit` with both a concurrency and a rate makes two."""

    name: str
    gate: Gate  # with `by` or `cost`, each job gets a copy that has its own key or cost
    limit: Limit
    by: Selector | None
    cost: Selector | None

    @property
    def position(self) -> tuple[object, ...]:
        """The order in a route. Narrow gates come first, so a job waiting at one holds nothing that others need."""
        return not self.gate.ordered, not self.by, bool(self.limit.name), self.gate.period, self.name

    def comes_from(self, limit: object) -> bool:
        """Whether this is a gate of `limit`, which a user has given as a `Limit` or by its name."""
        name = limit.name if isinstance(limit, Limit) else limit
        return self.limit == limit if name is None else self.limit.name == name


class LimitRules:
    """The limits of an app's tasks. `extend` is their `GateSource`."""

    def __init__(self, gates: Gates) -> None:
        self.by_task: dict[str, list[Rule]] = {}
        """Each task's rules, in the order of its jobs' routes."""
        self._gates = gates
        self._shared: dict[str, tuple[Definition, Limit]] = {}

    def declare(self, definition: Definition) -> None:
        """Check a new task's limits, and remember its gates."""
        limits: tuple[Limit, ...] = definition.options.extra.get(OPTION, ())
        task = definition.name
        # A crash may waste the permits of starts that are reported late, so those must come back within a lease.
        core, periods = self._gates.core, [seconds_of(limit.rate) for limit in limits if limit.rate]
        reports_late = bool(periods) and max(periods) <= (core.lease or 0)
        rules = [rule for limit in limits for rule in _rules_of(limit, definition, reports_late)]
        shared: dict[str, tuple[Definition, Limit]] = {}
        for limit in limits:
            if limit.name:
                first = self._shared.get(limit.name) or shared.get(limit.name) or (definition, limit)
                _check_shared(definition, limit, *first)
                shared[limit.name] = first
        if len({rule.name for rule in rules}) < len(rules):
            raise InvalidOption(f"{task} has two limits on the same thing. Keep the stricter, or give one a name=.")
        if reports_late:
            core.ports.spend_rate_permits = spend_rate_permits
        self._shared.update(shared)
        if rules:
            self._gates.sizes.update({rule.name: rule.gate.size for rule in rules})
            self._gates.names[definition] = frozenset(rule.name for rule in rules)
        self.by_task[task] = sorted(rules, key=lambda rule: rule.position)

    def extend(self, route: list[Gate], definition: Definition | None, job: Insert | Row, version: int) -> None:
        """Add the gates of the job's task.

        A job whose arguments cannot be read gets none. It cannot run here, and gets its gates in a worker where it can.
        Nor does a batch's member, if a key or a cost may depend on the whole batch.
        """
        if definition is None or version > definition.version:
            return
        gates, arguments = [], None
        for name, gate, _, by, cost in self.by_task.get(definition.name, ()):
            if by or cost:
                if (cost or (by and by.is_function)) and _is_for_members(definition):
                    return
                if (arguments := arguments or _arguments(definition, job.body or b"", version)) is None:
                    return
                key = gate_key(name, by.key(arguments)) if by else gate.key
                gate = replace(gate, key=key, cost=cost.cost(arguments) if cost else None)
                if gate.cost and gate.cost > gate.size and isinstance(job, Insert):
                    raise InvalidValue(
                        f"cannot enqueue {definition.name}: the job costs {gate.cost:,}, but the {name} allows only "
                        f"{gate.size:,}, so it could never start. Split the work, or raise the limit."
                    )
            gates.append(gate)
        route += gates


def declared_sizes(definitions: Iterable[Definition]) -> dict[str, int]:
    """Return the number of permits of each gate that these tasks declare, by the gate's name."""
    limits = [(limit, each) for each in definitions for limit in each.options.extra.get(OPTION, ())]
    return {rule.name: rule.gate.size for limit, definition in limits for rule in _rules_of(limit, definition)}


def _rules_of(limit: Limit, definition: Definition, reports_late: bool = False) -> Iterator[Rule]:
    by = None if limit.by is None else Selector("by", limit.by, definition)
    cost = None if limit.cost is None else Selector("cost", limit.cost, definition)
    by_label = None if by is None else "key" if limit.name else by.label
    parts = LimitName("concurrency", None, by_label, limit.name or definition.name, bool(limit.name), bool(cost))
    if limit.ordered:
        name = str(parts._replace(kind="order", is_weighted=False))
        yield Rule(name, Gate(KIND, gate_key(name), ordered=True, size=1), limit, by, None)
    elif limit.concurrency:
        yield Rule(str(parts), Gate(KIND, gate_key(str(parts)), size=limit.concurrency), limit, by, cost)
    if limit.rate:
        period = seconds_of(limit.rate)
        name = str(parts._replace(kind="rate", per=period))
        gate = Gate(KIND, gate_key(name), period=period, size=limit.rate.count, reports_late=reports_late)
        yield Rule(name, gate, limit, by, cost)


def _check_shared(definition: Definition, limit: Limit, other: Definition, other_limit: Limit) -> None:
    """Raise unless two tasks can share the named limit that both declare."""
    if _shared_terms(limit) != _shared_terms(other_limit):
        raise InvalidOption(
            f"{definition.name} has {limit}, but {other.name} has {other_limit}. Limits that share a name must agree: "
            "make one Limit and give it to both, or change a name."
        )
    if limit.concurrency and not (limit.by or limit.ordered) and is_long_running(definition) != is_long_running(other):
        raise InvalidOption(
            f"{definition.name} and {other.name} cannot share the concurrency limit {limit.name!r}: a workflow keeps "
            "its permit while it waits for tasks, so they could wait for each other for ever. Give the limit to the "
            "workflow's steps only, or change a name."
        )


def _shared_terms(limit: Limit) -> tuple[object, ...]:
    """Return what tasks that share a limit must agree on. Each may find its jobs' keys and costs in its own way."""
    return limit.concurrency, limit.rate, limit.ordered, limit.by is None, limit.cost is None


def _is_for_members(definition: Definition) -> bool:
    spec = definition.options.extra.get(BATCH)
    return spec is not None and definition is spec.members


def _arguments(definition: Definition, body: bytes, version: int) -> dict[str, Any] | None:
    """Decode arguments as the handler would get them, so that a default, or a UUID sent as text, gives the same key."""
    try:
        return definition.signature.load(definition.current_body(body, version))
    except Exception:
        return None
