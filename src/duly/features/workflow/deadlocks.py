"""Finds runs that wait for each other through permits or keys, and fails one step to break the cycle.

Only a run that has a key or a permit can be waited for, so only such a run looks: a second after it makes a step that
may have to wait, and then less and less often while it has steps under way. A look reads a bounded part of the graph of
waits. What it does not see counts as able to finish, so a limit to its size can delay an alarm but not cause one.
"""

from collections.abc import Iterable
from typing import Final

from msgspec import Struct

from duly.client.steering import rewritten
from duly.features.gates import Gate, name_in, noted
from duly.features.gates.gate import SPENT
from duly.features.limits.permits import decode_stock
from duly.features.limits.rules import KIND as LIMIT
from duly.features.unique import keys as unique
from duly.features.workflow.history import (
    FIND_DEADLOCK,
    KEEPER,
    PARENT,
    STEP,
    History,
    Outcome,
    RunState,
    addresses_in,
    decode_state,
    is_only_for,
    is_waiting,
    kind_of,
    set_addresses,
)
from duly.features.workflow.retrying import note_failure
from duly.features.workflow.sitting import Sitting
from duly.model.clock import SECOND, after
from duly.model.notes import Error, Failure, Notes, decode_notes
from duly.model.reads import JobsById, JobsInLane, RecordsByKey, RecordsByPrefix
from duly.model.rows import Row
from duly.model.writes import Post, Put
from duly.store.procedures import Procedure, read, together

_LONGEST_GAP: Final = 300 * SECOND
_MOST_JOBS: Final = 3000
_STEPS_OF_A_RUN: Final = 500
_HEAD_OF_A_LINE: Final = 100
_HOLDER: Final = "permit holder "
"""With a limit's key and a run's id: that run had a permit there when it last looked. Limits only count theirs."""
_HOLDER_EXPIRES: Final = after(3 * _LONGEST_GAP / SECOND)
_WAITING_PHASES: Final = ("running", "settling", "undoing")


class _Node(Struct):
    """A job that is held. It can never finish if `enough` of the jobs that it `needs` never can."""

    job: Row
    notes: Notes
    needs: list[str] = []
    enough: int = 1
    limit: str = ""  # the key of the limit at which it waits

    def __str__(self) -> str:
        return f"{'run' if is_waiting(self.job) else 'job'} {self.job.id} of {self.job.task}"


class _WaitGraph:
    def __init__(self, sitting: Sitting) -> None:
        self._sitting = sitting
        self.nodes: dict[str, _Node] = {}
        self._seen: set[str] = set()
        self._limits_seen: set[str] = set()
        self._lines_seen: set[str] = set()
        self._sizes: dict[str, int] = {}

    @property
    def has_limits(self) -> bool:
        return bool(self._limits_seen)

    def explore(self) -> Procedure[None]:
        """Read the jobs that the run waits for, and those that they wait for, breadth first."""
        ids = [self._sitting.id]
        while ids := [id for id in dict.fromkeys(ids) if id not in self._seen][: _MOST_JOBS - len(self._seen)]:
            self._seen.update(ids)
            held = [job for job in (yield from read(JobsById(ids))) if job.state == "held"]
            nodes = [_Node(job, decode_notes(job.notes)) for job in held]
            self.nodes |= {node.job.id: node for node in nodes}
            ids = _flat((yield from together(map(self._awaited_by, nodes))))
            if self.has_limits:  # a job that waits at one limit may have the permit of another
                ids += _flat((yield from together(map(self._holders_in_line, self._unseen_lines()))))
        self._link()

    def blocked(self) -> set[str]:
        """The jobs that can never finish: what is left after striking out, in rounds, each that may."""
        blocked = set(self.nodes)
        while free := {id for id in blocked if len(blocked.intersection(self.nodes[id].needs)) < self.nodes[id].enough}:
            blocked -= free
        return blocked

    def cycle_from(self, start: str, blocked: set[str]) -> list[_Node]:
        """The shortest cycle of blocked jobs through `start`, or none."""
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
        job, (route, tickets) = node.job, noted(node.notes)
        if is_waiting(job):
            node.needs = yield from self._open_steps(job.id)
        elif job.place.startswith(unique.LINE):
            records = yield from read(RecordsByKey([unique.RECORD + job.place.removeprefix(unique.LINE)]))
            node.needs = [record.value.decode() for record in records]
        elif len(tickets) < len(route) and _counts_permits(gate := route[len(tickets)]) and gate.key == job.place:
            node.limit = gate.key
            return (yield from self._noted_holders(gate))
        return node.needs

    def _open_steps(self, id: str) -> Procedure[list[str]]:
        run: RunState | None = self._sitting.run
        if id != self._sitting.id:
            records = yield from read(RecordsByKey([KEEPER + id]))
            run = decode_state(records[0].value) if records and records[0].value else None
        if run is None or run.phase not in _WAITING_PHASES:
            return []
        history = History(id)
        if run.phase == "undoing":
            steps = yield from history.load([run.cursor - 1] if run.undoing else [], undos=True)
            return [history.job_of(index, step, undo=True) or run.undoing for index, step in steps]
        page = range(run.settled, min(run.settled + _STEPS_OF_A_RUN, run.steps))
        steps = yield from history.load(page)
        ended = {index for index, step in steps if not (step.retry or (step.job and history.is_open(index, step)))}
        run.settled = next((index for index in page if index not in ended), page.stop)
        return [history.job_of(index, step) for index, step in steps if step.job and history.is_open(index, step)]

    def _noted_holders(self, gate: Gate) -> Procedure[list[str]]:
        if gate.key in self._limits_seen:
            return []
        self._limits_seen.add(gate.key)
        prefix = _holder_key(gate.key, "")
        keepers, holders = yield from together(
            [read(RecordsByKey([gate.key])), read(RecordsByPrefix(prefix, _MOST_JOBS))]
        )
        self._sizes[gate.key] = (keepers and keepers[0].value and decode_stock(keepers[0].value).size) or gate.terms
        return [record.key.removeprefix(prefix) for record in holders]

    def _unseen_lines(self) -> list[str]:
        lines = {key for node in self.nodes.values() for key in _permits_of(node.notes)} - self._lines_seen
        self._lines_seen |= lines
        return sorted(lines)

    def _holders_in_line(self, line: str) -> Procedure[list[str]]:
        jobs: list[Row] = yield from read(JobsInLane("held", line, _HEAD_OF_A_LINE))
        return [job.id for job in jobs if _permits_of(decode_notes(job.notes))]

    def _link(self) -> None:
        """Keep only the waits that the jobs' own notes show, so that unchanged stamps prove them."""
        holders: dict[str, list[str]] = {}
        for id, node in self.nodes.items():
            for key in _permits_of(node.notes):
                holders.setdefault(key, []).append(id)
        for id, node in self.nodes.items():
            needs = [self.nodes[each] for each in node.needs if each in self.nodes]
            if node.limit:
                node.needs, node.enough = holders.get(node.limit, []), self._sizes[node.limit]
            elif is_waiting(node.job):
                node.needs = [
                    each.job.id for each in needs if any(to.flow == id for to in addresses_in(each.notes, STEP))
                ]
            else:
                node.needs = [
                    each.job.id for each in needs if each.notes.features.get(unique.FEATURE, {}).get("followed")
                ]


def check(sitting: Sitting) -> Procedure[None]:
    """The turn in which a run looks for a deadlock that it is part of."""
    run, turn, graph = sitting.run, sitting.turn, _WaitGraph(sitting)
    if not (sitting.holds_job and run.phase in (*_WAITING_PHASES, "cancelling")):
        run.check_at = 0
        return
    yield from graph.explore()
    if run.check_at <= turn.now:
        has_steps_under_way = run.settled < run.steps or run.phase != "running"
        run.check_gap = min(max(2 * run.check_gap, SECOND), _LONGEST_GAP)
        run.check_at = turn.now + run.check_gap if has_steps_under_way and run.exclusive else 0
        if run.check_at:
            sitting.call_again(run.check_at)
    if graph.has_limits:
        turn.writes += [
            Put(_holder_key(key, sitting.id), b"", expires=_HOLDER_EXPIRES) for key in _permits_of(sitting.notes())
        ]
    if cycle := graph.cycle_from(sitting.id, blocked := graph.blocked()):
        # The graph was read in many exchanges. It is true only if none of these jobs has moved since.
        stamps = {job.id: job.stamp for job in (yield from read(JobsById(list(blocked))))}
        if all(stamps.get(id) == graph.nodes[id].job.stamp for id in blocked):
            _break(sitting, cycle)


def _break(sitting: Sitting, cycle: list[_Node]) -> None:
    """The newest run gives way, so that runs which find the same cycle agree. A parent leaves that to its child."""
    waits = list(zip(cycle, [*cycle[1:], cycle[0]], strict=True))
    runs = [node for node, awaited in waits if is_waiting(node.job) and not _is_child(awaited, node)]
    victim = max(runs or cycle[:1], key=lambda node: node.job.id)
    if victim is not cycle[0]:
        return sitting.turn.add(
            Post(kind_of(victim.job.task, victim.notes.version), KEEPER + victim.job.id, FIND_DEADLOCK)
        )
    chain = ", which ".join(_describe(node, awaited) for node, awaited in waits)
    fix = "Take limits and keys in the same order everywhere, or give a limit to a workflow or to its steps, not both."
    return _fail_step(
        sitting, waits[0][1], Error("Deadlock", f"these wait for each other in a cycle: {victim} {chain}. {fix}")
    )


def _fail_step(sitting: Sitting, awaited: _Node, error: Error) -> None:
    """The step's job dies, unless it is another's too: then only this run stops waiting for it."""
    job, notes, turn = awaited.job, awaited.notes, sitting.turn
    if is_only_for(sitting.id, notes) and not is_waiting(job):
        notes.reason = "FAILED"
        notes.record(Failure(notes.attempts + 1, "FAILED", error, ended=turn.now))
        turn.add(sitting.core.move(job, notes, "dead", "dead"))
        turn.emit(
            "job.dead", id=job.id, task=job.task, queue=job.queue, attempts=notes.attempts, reason="FAILED", error=error
        )
        return
    addresses = addresses_in(notes, STEP)
    own = [address for address in addresses if address.flow == sitting.id]
    set_addresses(notes, STEP, [address for address in addresses if address not in own])
    note_failure(notes, own)
    turn.add(rewritten(job, notes))
    outcome = Outcome("dead", turn.now, job.id, reason="FAILED", error=error)
    turn.writes += [write for address in own for write in address.deliver(outcome)]


def _describe(node: _Node, awaited: _Node) -> str:
    if node.limit:
        return f"waits for a permit of the {name_in(node.limit)}, held by {awaited}"
    if is_waiting(node.job) and (awaited.notes.features.get(PARENT) == node.job.id or not is_waiting(awaited.job)):
        return f"waits for its step, {awaited}"
    return f"waits for the holder of a unique key, {awaited}"


def _is_child(node: _Node, parent: _Node) -> bool:
    return is_waiting(node.job) and node.notes.features.get(PARENT) == parent.job.id


def _counts_permits(gate: Gate) -> bool:
    """The permits of a rate come back by themselves."""
    return gate.kind == LIMIT and not gate.period


def _permits_of(notes: Notes) -> list[str]:
    return [gate.key for gate, ticket in zip(*noted(notes), strict=False) if ticket != SPENT and _counts_permits(gate)]


def _holder_key(limit: str, run: str) -> str:
    return f"{_HOLDER}{limit} {run}"


def _flat(lists: Iterable[list[str]]) -> list[str]:
    return [each for some in lists for each in some]
