"""The job's side of gates: the hooks that send it to its next gate, and that give its permits back."""

from collections.abc import Callable, Collection
from typing import Final, TypeAlias

from duly.client.core import Core
from duly.client.error_text import describe
from duly.client.extend.keepers import NO_PERMIT
from duly.client.extend.plan import Cause, EnqueuePlan, MovePlan, hold_by_arrival
from duly.client.extend.stages import Stage
from duly.client.tasks.definition import Definition
from duly.features.gates.controls import Controls
from duly.features.gates.gate import (
    AHEAD_OF_ARRIVALS,
    FEATURE,
    RECHECK,
    SPENT,
    Gate,
    Route,
    gate_name,
    read_route,
    spend_rate_permits,
    write_permit_ids,
    write_route,
)
from duly.features.gates.long_running import return_scheduler_permits
from duly.features.gates.ordering import BORROWED_PLACE
from duly.model.clock import NOW
from duly.model.errors import InvalidValue
from duly.model.notes import Failure, Notes, own_rank
from duly.model.rows import FINISHED, Row
from duly.model.writes import ARRIVAL, Insert, Move, Post

GateSource: TypeAlias = Callable[[list[Gate], Definition | None, Insert | Row, int], None]
"""Adds one feature's gates to a route, given the job's task, the job and its version.

An ordered gate must be the first of the whole route. All jobs must meet any two gates in one order, or may deadlock.
It raises `InvalidValue` if the job's arguments do not suit a gate.
"""

_HEAD_OF_LINE: Final = 0  # a rank before any that `ARRIVAL` gives


class Gates:
    """An app's gates. It builds each job's route, and holds the job back until it has a permit for every gate.

    `options` names the options that can give a job a gate.
    """

    def __init__(self, core: Core, options: Collection[str]) -> None:
        self.core = core
        self.sources: list[GateSource] = []
        """They extend a route in this order."""
        self.names: dict[Definition, frozenset[str]] = {}
        """For each task that has any, the names of the gates that all its jobs must pass."""
        self.sizes: dict[str, int] = {}
        """How many jobs a gate lets through at a time, by its name, where this app's code fixes that."""
        self.controls = Controls(core)
        self.detour: Callable[[Definition, Notes], Gate | None] | None = None
        """May send a starting job to one more gate. The job then gives up every permit but that of an ordered gate."""
        core.hooks.on_enqueue(self._on_enqueue, options, stage=Stage.GATE)
        core.hooks.on_start(self._on_start, self._must_check_start, stage=Stage.GATE)
        core.hooks.on_move(_on_move, FEATURE, stage=Stage.GATE)
        core.hooks.on_wait.append(return_scheduler_permits)
        core.ports.permit_notes = _SingleGatePermitNotes()

    def size_of(self, name: str, otherwise: int) -> int:
        """Return how many permits the gates with this name have: by an override, or else by this app's code."""
        return self.controls.override(name) or self.sizes.get(name, otherwise)

    def _route(self, definition: Definition | None, job: Insert | Row, version: int) -> list[Gate]:
        route: list[Gate] = []
        for source in self.sources:
            source(route, definition, job, version)
        return route

    def _on_enqueue(self, plan: EnqueuePlan) -> None:
        definition, job, notes = plan.call.definition, plan.job, plan.notes
        if route := self._route(definition, job, notes.version):
            place = plan.call.options.extra.get(BORROWED_PLACE)
            permit_ids = [place.permit_id] if place and place.gate.key == route[0].key else []
            write_route(notes, route, permit_ids)
            if _is_going_to_run(job) and len(permit_ids) < len(route):
                plan.add(_send_to(route[len(permit_ids)], job, job.id, notes))

    def _must_check_start(self, definition: Definition, notes: Notes) -> bool:
        """Whether `_on_start` has work: the job has a rate's permit to spend, or must wait at a gate."""
        route, permit_ids = read_route(notes)
        for gate in route:
            if gate.period and (notes.begun or not gate.reports_late):  # `begun`: the start is being stored anyway
                return True
        if self.controls.may_pause:
            is_in_doubt = not self.controls.is_loaded and any(gate.size for gate in route)
            if is_in_doubt or self._first_paused(definition, route) is not None:
                return True
        if self.detour and self.detour(definition, notes):
            return True
        return len(permit_ids) < len(route) or self._lacks_a_gate(definition, route)

    def _lacks_a_gate(self, definition: Definition, route: Route) -> bool:
        """Whether the task has a gate that is not on the route, as after a deploy that added a limit."""
        names = self.names.get(definition)
        return names is not None and not names.issubset([gate_name(gate.key) for gate in route])

    def _first_paused(self, definition: Definition, route: Route) -> int | None:
        """Return the index of the first gate that is paused, unless this app's code has taken it from the task."""
        for index, gate in enumerate(route):
            if self.controls.pause_left(gate.key) and (
                definition.name not in self.core.tasks or gate_name(gate.key) in self.names.get(definition, ())
            ):
                return index
        return None

    def _on_start(self, plan: MovePlan) -> None:
        """Send a job to a gate that it has not passed, or that is paused. Otherwise spend its rates' permits."""
        definition, move, notes = plan.definition, plan.move, plan.notes
        if move.state != "running" or definition is None:
            return
        route, permit_ids = read_route(notes)
        if self._lacks_a_gate(definition, route):
            try:
                new = self._route(definition, plan.job, notes.version)
            except InvalidValue as error:
                _reject(plan, error)
                return
            permit_ids = _give_back(plan, route, permit_ids, _common_prefix_length(route, new), "release")
            route = [*route[: len(permit_ids)], *new[len(permit_ids) :]]  # a permit returns at the cost that it had
        paused = self._first_paused(definition, route[: len(permit_ids)]) if self.controls.may_pause else None
        if paused is not None:
            keeps_place = route[paused].ordered and permit_ids[paused] > SPENT
            permit_ids = _give_back(plan, route, permit_ids, paused + keeps_place, "release")
            if keeps_place:
                write_route(notes, route, permit_ids)
                _hold_at_head(plan, route[paused])
                return
        if self.detour and (extra := self.detour(definition, notes)):
            kept = 1 if route and route[0].ordered else 0
            permit_ids = _give_back(plan, route, permit_ids, kept, "release")
            route = [*route[:kept], extra, *[gate for gate in route[kept:] if gate.key != extra.key]]
        write_route(notes, route, permit_ids)
        if len(permit_ids) < len(route):
            plan.call_off_start()
            plan.writes.append(_send_to(route[len(permit_ids)], move, plan.job.id, notes))
        else:
            plan.writes += spend_rate_permits(notes)


class _SingleGatePermitNotes:
    """The `PermitNotes` of jobs that have a single gate, with which a worker hands permits on.

    A job that runs on another job's permit is marked `SPENT`: it may start, but has nothing to give back or keep.
    """

    def read(self, notes: Notes) -> tuple[str, int]:
        route, permit_ids = read_route(notes)
        return (route[0].key if len(route) == 1 else "", permit_ids[0] if permit_ids else NO_PERMIT)

    def lacks_any(self, notes: Notes) -> bool:
        route, permit_ids = read_route(notes)
        return len(permit_ids) < len(route)

    def write(self, notes: Notes, permit_id: int) -> None:
        write_permit_ids(notes, [permit_id or SPENT])


def _on_move(plan: MovePlan) -> None:
    """Give back the permits that a moving job may not keep, and divert it to its next gate if it is going to run."""
    move, notes = plan.move, plan.notes
    job, state = move.job, move.state
    if state == "running":
        return
    route, permit_ids = read_route(notes)
    has_started = job.state == "running" and plan.may_have_started
    if state == "ready" and plan.cause in ("release", "interrupt"):
        # A job keeps no permit beyond a gate that it must pass again: the jobs that wait there may need it.
        kept = len(permit_ids)
        for index, permit_id in enumerate(permit_ids):
            if permit_id <= SPENT or (has_started and route[index].reports_late):
                kept = index
                break
    else:  # only an ordered gate's permit outlasts a run
        kept = 1 if state not in FINISHED and route and route[0].ordered else 0
    if kept < len(permit_ids):
        write_permit_ids(notes, permit_ids := _give_back(plan, route, permit_ids, kept, plan.cause, has_started))
    if state in FINISHED and notes.rank is None:
        return
    gate = route[len(permit_ids)] if len(permit_ids) < len(route) else None
    in_order = gate and gate.ordered and job.state == "held" and job.place == gate.key
    if in_order and (move.state == "ready" or (move.state, move.place) == ("held", job.place)):
        move.state, move.place, move.rank = "held", job.place, job.rank  # the job keeps its place in the order
        return
    runs = _is_going_to_run(move)
    # A job's own rank is kept in its notes while an ordered line or a scheduler gives it another.
    if notes.rank is not None and move.rank != ARRIVAL and (runs or in_order):
        move.rank, notes.rank = notes.rank, None
    if gate and runs:
        plan.writes.append(_send_to(gate, move, job.id, notes))
    if permit_ids and runs:
        for index, permit_id in enumerate(permit_ids):
            if route[index].scheduler:  # whose permit id is the job's rank in its queue
                move.rank, notes.rank = permit_id, move.rank


def _hold_at_head(plan: MovePlan, gate: Gate) -> None:
    """Make a starting job wait out the pause of its ordered gate. It keeps the permit, so no job can overtake it."""
    plan.call_off_start()
    hold_by_arrival(plan.move, plan.notes, gate.key)
    plan.move.rank = _HEAD_OF_LINE
    plan.writes.append(Post(gate.kind, gate.key, RECHECK, AHEAD_OF_ARRIVALS))


def _reject(plan: MovePlan, error: InvalidValue) -> None:
    """Fail a starting job for good. It goes back to its queue, and the worker that claims it makes it dead."""
    notes, ended = plan.notes, plan.notes.started
    plan.call_off_start()
    notes.reason, notes.failures = "SCHEMA_MISMATCH", list(notes.failures)
    notes.record(Failure(notes.attempts + 1, notes.reason, describe(error), ended=ended))
    plan.move.state, plan.move.place = "ready", plan.job.queue


def _common_prefix_length(old: Route, new: Route) -> int:
    same = [one.key == other.key for one, other in zip(old, new, strict=False)]
    return [*same, False].index(False)


def _give_back(
    plan: MovePlan, route: Route, permit_ids: list[int], kept: int, cause: Cause, has_started: bool = False
) -> list[int]:
    """Give back all but the first `kept` permits, and return the ids that remain.

    If the job `has_started`, that may not have been reported yet, and its rates' permits then wait a period.
    """
    for index in range(kept, len(permit_ids)):
        if permit_ids[index] > SPENT:
            gate = route[index]
            why: Cause = "start" if has_started and gate.reports_late else cause
            plan.writes.append(gate.return_message(permit_ids[index], why))
    return permit_ids[:kept]


def _is_going_to_run(write: Insert | Move) -> bool:
    """Whether the write leaves the job unfinished, and no other feature is keeping it back."""
    return write.state == "ready" or (write.state == "scheduled" and not write.place)


def _send_to(gate: Gate, write: Insert | Move, id: str, notes: Notes) -> Post:
    """Edit a write so that its job waits at this gate. Return the message that tells the gate's keeper."""
    write.place = gate.key
    if write.state == "scheduled":
        return gate.due_message(id, write.due)
    if gate.ordered:
        hold_by_arrival(write, notes, gate.key)
    else:
        write.state, write.due = "held", NOW
        write.rank, notes.rank = own_rank(write, notes), None
    return gate.arrival_message()
