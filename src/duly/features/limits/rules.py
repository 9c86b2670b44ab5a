"""Turns the limits that an app's tasks declare into gates on their jobs' routes."""

from collections.abc import Iterable, Iterator
from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from duly.client.serialization.fingerprint import canonical, digest
from duly.client.tasks.callables import signature_of
from duly.client.tasks.definition import Definition
from duly.features.gates.gate import Gate, gate_key, spend_rate_permits
from duly.features.gates.long_running import is_long_running
from duly.features.gates.routing import Gates
from duly.features.limits.options import Limit, seconds_of
from duly.model.errors import InvalidOption, InvalidValue
from duly.model.rows import Row
from duly.model.writes import Insert

KIND: Final = "limit"
OPTION: Final = "limit"


class _Rule(NamedTuple):
    """One gate of a task. A `Limit` with both a concurrency and a rate makes two."""

    name: str
    gate: Gate  # with `by`, each job gets a copy that has a key of its own
    limit: Limit

    @property
    def position(self) -> tuple[object, ...]:
        """The order in a route. Narrow gates come first, so a job waiting at one holds nothing that others need."""
        return not self.gate.ordered, not self.limit.by, bool(self.limit.name), self.gate.period, self.name


class LimitRules:
    """The limits of an app's tasks. `extend` is their `GateSource`."""

    def __init__(self, gates: Gates) -> None:
        self._gates = gates
        self._by_task: dict[str, list[_Rule]] = {}
        self._shared: dict[str, tuple[Definition, Limit]] = {}

    def declare(self, definition: Definition) -> None:
        """Check a new task's limits, and remember its gates."""
        limits: tuple[Limit, ...] = definition.options.extra.get(OPTION, ())
        task = definition.name
        shared: dict[str, tuple[Definition, Limit]] = {}
        for limit in limits:
            if limit.by:
                _check_by(definition, limit.by)
            if limit.name:
                first = self._shared.get(limit.name) or shared.get(limit.name) or (definition, limit)
                _check_shared(definition, limit, *first)
                shared[limit.name] = first
        # A crash may waste the permits of starts that are reported late, so those must come back within a lease.
        core, periods = self._gates.core, [seconds_of(limit.rate) for limit in limits if limit.rate]
        if reports_late := bool(periods) and max(periods) <= (core.lease or 0):
            core.ports.spend_rate_permits = spend_rate_permits
        rules = [rule for limit in limits for rule in _rules_of(limit, task, reports_late)]
        if len({rule.name for rule in rules}) < len(rules):
            raise InvalidOption(f"{task} has two limits on the same thing. Keep the stricter, or give one a name=.")
        self._shared.update(shared)
        if rules:
            self._gates.sizes.update({rule.name: rule.gate.size for rule in rules})
            self._gates.names[definition] = frozenset(rule.name for rule in rules)
        self._by_task[task] = sorted(rules, key=lambda rule: rule.position)

    def extend(self, route: list[Gate], definition: Definition | None, job: Insert | Row, version: int) -> None:
        """Add the gates of the job's task.

        A job whose arguments cannot be read gets none. It cannot run here, and gets its gates in a worker where it can.
        """
        if definition is None or version > definition.version:
            return
        gates, arguments = [], None
        for name, gate, limit in self._by_task.get(definition.name, ()):
            if limit.by:
                if (arguments := arguments or _arguments(definition, job.body or b"", version)) is None:
                    return
                gate = replace(gate, key=gate_key(name, _digest(arguments.get(limit.by))))
            gates.append(gate)
        route += gates


def declared_sizes(definitions: Iterable[Definition]) -> dict[str, int]:
    """Return the number of permits of each gate that these tasks declare, by the gate's name."""
    limits = [(limit, each.name) for each in definitions for limit in each.options.extra.get(OPTION, ())]
    return {rule.name: rule.gate.size for limit, task in limits for rule in _rules_of(limit, task)}


def _rules_of(limit: Limit, task: str, reports_late: bool = False) -> Iterator[_Rule]:
    if limit.name:
        scope = f"{'by key ' if limit.by else ''}named {limit.name}"
    else:
        scope = f"{f'by {limit.by} ' if limit.by else ''}of {task}"
    if limit.concurrency:
        name = f"{KIND} on {'order' if limit.ordered else 'concurrency'} {scope}"
        yield _Rule(name, Gate(KIND, gate_key(name), ordered=limit.ordered, size=limit.concurrency), limit)
    if limit.rate:
        period = seconds_of(limit.rate)
        name = f"{KIND} on starts per {period:.12g}s {scope}"
        yield _Rule(
            name, Gate(KIND, gate_key(name), period=period, size=limit.rate.count, reports_late=reports_late), limit
        )


def _check_shared(definition: Definition, limit: Limit, other: Definition, other_limit: Limit) -> None:
    """Raise unless two tasks can share the named limit that both declare."""
    # Each task may have its own name for the `by` argument.
    if replace(limit, by=limit.by and "key") != replace(other_limit, by=other_limit.by and "key"):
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


def _check_by(definition: Definition, by: str) -> None:
    parameters = signature_of(definition.function).parameters
    names = [name for name, parameter in parameters.items() if parameter.kind is not parameter.VAR_KEYWORD]
    if by not in names:
        fix = f"Choose one of: {', '.join(names)}." if names else "Add one, or leave out by=."
        raise InvalidOption(f"{definition.name} has a limit by {by!r}, but no parameter of that name. {fix}")


def _arguments(definition: Definition, body: bytes, version: int) -> dict[str, Any] | None:
    """Decode arguments as the handler would get them, so that a default, or a UUID sent as text, gives the same key."""
    try:
        return definition.signature.load(definition.current_body(body, version))
    except Exception:
        return None


def _digest(value: object) -> str:
    """Hash an argument for the name of a line, since the value may be long or private."""
    try:
        return digest(canonical(value))
    except InvalidValue:  # a default that cannot be stored, such as a sentinel
        return "default"
