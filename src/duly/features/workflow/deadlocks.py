"""Finds runs that wait for each other through permits or unique keys, and fails one step to break the cycle.

Only a run that has a key or a permit can be waited for, so only such a run checks. It does so a second after it makes a
step that may have to wait, and then less and less often while it has steps under way. A check reads a bounded part of
the wait graph. It assumes that any job which it has not read can finish, so the bound can delay the detection of a
deadlock, but never invent one.
"""

from itertools import accumulate, chain
from typing import Final

from msgspec import Struct

from duly.client.jobs.control import rewrite_notes
from duly.features.gates.gate import SPENT, Gate, gate_name, read_route
from duly.features.limits.permits import decode_permit_state
from duly.features.limits.rules import KIND as LIMIT
from duly.features.unique import keys as unique
from duly.features.workflow.addresses import addresses_in, is_only_for, set_addresses
from duly.features.workflow.history import History, Outcome
from duly.features.workflow.names import DEADLOCK_MESSAGE, KEEPER_PREFIX, PARENT_NOTE, STEP_NOTE, is_waiting, message_to
from duly.features.workflow.retries import note_failure
from duly.features.workflow.run_state import RunState, decode_state
from duly.features.workflow.turn import WorkflowTurn
from duly.model.clock import SECOND, after
from duly.model.notes import Error, Failure, Notes, decode_notes
from duly.model.reads import JobsById, JobsInLane, RecordsByKey, RecordsByPrefix
from duly.model.rows import Row
from duly.model.writes import Put
from duly.runtime.procedures import Procedure, Request, read, together

_LONGEST_GAP: Final = 300 * SECOND
_MOST_JOBS: Final = 3000
_STEPS_OF_A_RUN: Final = 500
_HEAD_OF_A_LINE: Final = 100
_PERMIT_OWNER: Final = "permit holder "
"""With a limit's key and a run's id: that run had a permit of that limit at its last check.

A limit only counts its permits, so this is the only record of who has them.
"""
_PERMIT_OWNER_EXPIRES: Final = after(3 * _LONGEST_GAP / SECOND)
_WAITING_PHASES: Final = ("running", "settling", "undoing")


class _Node(Struct):
    """A held job in the wait graph. It can never finish if `enough` of the jobs that it `needs` never can."""

    job: Row
    notes: Notes
    needs: list[str] = []
    enough: int = 1
    limit: str = ""  # the key of the limit at which it waits

    def __str__(self) -> str:
        return f"{'run' if is_waiting(self.job) else 'job'} {self.job.id} of {self.job.task}"


class _WaitGraph:
    """The held jobs that one run waits for, directly or through others, and what each of them waits for."""

    def __init__(self, workflow: WorkflowTurn) -> None:
        self._workflow = workflow
        self.nodes: dict[str, _Node] = {}
        self.limits: dict[str, int] = {}  # those at which a job waits, each with its number of permits
        self._seen: set[str] = set()
        self._lines_seen: set[str] = set()

    def explore(self) -> Procedure[None]:
        """Read the jobs that the run waits for, and those that they wait for, breadth first."""
        ids = [self._workflow.id]
        while ids := [id for id in dict.fromkeys(ids) if id not in self._seen][: _MOST_JOBS - len(self._seen)]:
            self._seen.update(ids)
            held = [job for job in (yield from read(JobsById(ids))) if job.state == "held"]
            nodes = [_Node(job, decode_notes(job.notes)) for job in held]
            self.nodes |= {node.job.id: node for node in nodes}
            ids = list(chain(*(yield from together(map(self._awaited_by, nodes)))))
            if self.limits:  # a job that waits at one limit may have the permit of another
                ids += chain(*(yield from together(map(self._permit_owners_in_line, self._unseen_lines()))))
        self._keep_proven_waits()

    def blocked(self) -> set[str]:
        """Return the jobs that can never finish: those that are left after repeatedly removing each that can."""
        blocked = set(self.nodes)
        while free := {id for id in blocked if len(blocked.intersection(self.nodes[id].needs)) < self.nodes[id].enough}:
            blocked -= free
        return blocked

    def cycle_from(self, start: str, blocked: set[str]) -> list[_Node]:
        """Return the shortest cycle of blocked jobs through `start`, or an empty list."""
        paths, seen = [[start]] if start in blocked else [], {start}
        for path in paths:
            for id in self.nodes[path[-1]].needs:
                if id == start:
                    return [self.nodes[each] for each in path]
                if id in blocked and id not in seen:
                    seen.add(id)
                    paths.append([*path, id])
        return []

    def _awaited_by(self, node: _Node) -> Procedure[list[str]]:
        """Find what a held job waits for: its steps, a key's owner, or a permit. Return the ids to read next."""
        job, (route, permit_ids) = node.job, read_route(node.notes)
        if is_waiting(job):
            node.needs, node.enough = yield from self._open_steps(job.id)
        elif job.place.startswith(unique.LINE):
            records = yield from read(RecordsByKey([unique.KEY_RECORD + job.place.removeprefix(unique.LINE)]))
            node.needs = [record.value.decode() for record in records]
        elif len(permit_ids) < len(route) and _counts_permits(gate := route[len(permit_ids)]) and gate.key == job.place:
            node.limit = gate.key
            return (yield from self._recorded_permit_owners(gate))
        return node.needs

    def _open_steps(self, id: str) -> Procedure[tuple[list[str], int]]:
        """Return the jobs of a run's open steps and of its current undo, and how many of them it cannot do without.

        A race may cancel any step. So while one is undecided, a run is blocked only if all of its open steps are.
        """
        run: RunState | None = self._workflow.run
        if id != self._workflow.id:
            records = yield from read(RecordsByKey([KEEPER_PREFIX + id]))
            run = decode_state(records[0].value) if records and records[0].value else None
        if run is None or run.phase not in _WAITING_PHASES:
            return [], 1
        history = History(id)
        if run.phase == "undoing":
            steps = yield from history.load([run.cursor - 1] if run.undoing else [], undos=True)
            return [history.job_of(index, step, undo=True) or run.undoing for index, step in steps], 1
        page = range(run.ended_below, min(run.ended_below + _STEPS_OF_A_RUN, run.steps))
        steps = [pair for pair in (yield from history.load(page)) if pair[1].job and history.is_open(*pair)]
        run.ended_below = steps[0][0] if steps else page.stop
        jobs = [history.job_of(index, step) for index, step in steps if not step.lost or step.has_undo]
        if run.undoing_dropped is not None:
            return [*jobs, run.undoing], 1 + (run.racing if run.phase == "running" else 0)
        return jobs, max(1, run.racing if run.phase == "running" else 0)

    def _recorded_permit_owners(self, gate: Gate) -> Procedure[list[str]]:
        """Read a limit's size, and return the runs that have recorded that they hold its permits."""
        if gate.key in self.limits:
            return []
        self.limits[gate.key] = gate.size
        prefix = _permit_owner_key(gate.key, "")
        keepers, owners = (yield Request(reads=(RecordsByKey([gate.key]), RecordsByPrefix(prefix, _MOST_JOBS)))).reads
        if keepers and keepers[0].value:
            self.limits[gate.key] = decode_permit_state(keepers[0].value).size or gate.size
        return [record.key.removeprefix(prefix) for record in owners]

    def _unseen_lines(self) -> list[str]:
        lines = {key for node in self.nodes.values() for key in _permits_of(node.notes)} - self._lines_seen
        self._lines_seen |= lines
        return sorted(lines)

    def _permit_owners_in_line(self, line: str) -> Procedure[list[str]]:
        """Return the jobs at the head of a limit's line that already hold a permit of another limit."""
        jobs: list[Row] = yield from read(JobsInLane("held", line, _HEAD_OF_A_LINE))
        return [job.id for job in jobs if _permits_of(decode_notes(job.notes))]

    def _keep_proven_waits(self) -> None:
        """Keep only the waits that the jobs' own notes show. Those still hold as long as the stamps are unchanged."""
        owners: dict[str, list[str]] = {}
        for id, node in self.nodes.items():
            for key in _permits_of(node.notes):
                owners.setdefault(key, []).append(id)
        for id, node in self.nodes.items():
            needs = {each: self.nodes[each].notes for each in node.needs if each in self.nodes}
            if node.limit:
                node.needs, node.enough = owners.get(node.limit, []), self.limits[node.limit]
                if (cost := _cost_at(node.limit, node.notes)) is not None:  # enough are those that surely leave no room
                    costs = sorted(_cost_at(node.limit, self.nodes[each].notes) or 0 for each in node.needs)
                    room = max(node.enough - max(cost, 1), 0)
                    node.enough = 1 + sum(total <= room for total in accumulate(costs))
            elif is_waiting(node.job):
                node.needs = [each for each in needs if id in {to.flow for to in addresses_in(needs[each], STEP_NOTE)}]
            else:
                node.needs = [each for each in needs if needs[each].features.get(unique.FEATURE, {}).get("followed")]


def check(workflow: WorkflowTurn) -> Procedure[None]:
    """Look for a deadlock that this run is part of, break it if there is one, and schedule the next check."""
    run, turn, graph = workflow.run, workflow.turn, _WaitGraph(workflow)
    if not (workflow.holds_job and run.phase in (*_WAITING_PHASES, "cancelling")):
        run.check_at = 0
        return
    yield from graph.explore()
    if run.check_at <= turn.now:
        has_steps_under_way = run.ended_below < run.steps or run.phase != "running" or bool(run.undoing)
        run.check_gap = min(max(2 * run.check_gap, SECOND), _LONGEST_GAP)
        run.check_at = turn.now + run.check_gap if has_steps_under_way and run.exclusive else 0
        if run.check_at:
            workflow.turn.schedule(run.check_at)
    if graph.limits:
        turn.writes += [
            Put(_permit_owner_key(key, workflow.id), b"", expires=_PERMIT_OWNER_EXPIRES)
            for key in _permits_of(workflow.notes())
        ]
    if cycle := graph.cycle_from(workflow.id, blocked := graph.blocked()):
        # The graph was read in many exchanges. It is true only if none of these jobs has moved since.
        stamps = {job.id: job.stamp for job in (yield from read(JobsById(list(blocked))))}
        if all(stamps.get(id) == graph.nodes[id].job.stamp for id in blocked):
            _break(workflow, cycle)


def _break(workflow: WorkflowTurn, cycle: list[_Node]) -> None:
    """Fail a step of the newest run in the cycle, or ask that run to do so.

    Choosing the newest makes all runs that find the same cycle agree. A parent leaves it to its child.
    """
    waits = list(zip(cycle, [*cycle[1:], cycle[0]], strict=True))
    runs = [node for node, awaited in waits if is_waiting(node.job) and not _is_child(awaited, node)]
    victim = max(runs or cycle[:1], key=lambda node: node.job.id)
    if victim is not cycle[0]:
        return workflow.turn.add(message_to(victim.job, victim.notes, DEADLOCK_MESSAGE))
    path = ", which ".join(_describe(node, awaited) for node, awaited in waits)
    fix = "Take limits and keys in the same order everywhere, or give a limit to a workflow or to its steps, not both."
    error = Error("Deadlock", f"these wait for each other in a cycle: {victim} {path}. {fix}")
    return _fail_step(workflow, waits[0][1], error)


def _fail_step(workflow: WorkflowTurn, awaited: _Node, error: Error) -> None:
    """Kill the step's job. If other runs need that job too, leave it, and only fail this run's step."""
    job, notes, turn = awaited.job, awaited.notes, workflow.turn
    if is_only_for(workflow.id, notes) and not is_waiting(job):
        notes.reason = "FAILED"
        notes.record(Failure(notes.attempts + 1, "FAILED", error, ended=turn.now))
        turn.add(workflow.core.move(job, notes, "dead", "dead"))
        turn.emit_death(job, notes)
        return
    addresses = addresses_in(notes, STEP_NOTE)
    own = [address for address in addresses if address.flow == workflow.id]
    set_addresses(notes, STEP_NOTE, [address for address in addresses if address not in own])
    note_failure(notes, own)
    turn.add(rewrite_notes(job, notes))
    outcome = Outcome("dead", turn.now, job.id, reason="FAILED", error=error)
    turn.writes += [write for address in own for write in address.deliver(outcome)]


def _describe(node: _Node, awaited: _Node) -> str:
    if node.limit:
        return f"waits for a permit of the {gate_name(node.limit)}, held by {awaited}"
    if is_waiting(node.job) and (awaited.notes.features.get(PARENT_NOTE) == node.job.id or not is_waiting(awaited.job)):
        return f"waits for its step, {awaited}"
    return f"waits for the holder of a unique key, {awaited}"


def _is_child(node: _Node, parent: _Node) -> bool:
    return is_waiting(node.job) and node.notes.features.get(PARENT_NOTE) == parent.job.id


def _counts_permits(gate: Gate) -> bool:
    """Whether a gate is a limit on concurrent jobs. A rate limit cannot deadlock: its permits return by themselves."""
    return gate.kind == LIMIT and not gate.period


def _cost_at(limit: str, notes: Notes) -> int | None:
    return next((gate.cost for gate in read_route(notes)[0] if gate.key == limit), None)


def _permits_of(notes: Notes) -> list[str]:
    """Return the keys of the concurrency limits whose permits a job holds."""
    return [
        gate.key
        for gate, permit_id in zip(*read_route(notes), strict=False)
        if permit_id != SPENT and _counts_permits(gate)
    ]


def _permit_owner_key(limit: str, run: str) -> str:
    return f"{_PERMIT_OWNER}{limit} {run}"
