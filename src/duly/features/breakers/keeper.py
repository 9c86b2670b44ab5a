"""The keeper of a breaker counts failures, keeps jobs while it is open, and picks the probes."""

from typing import Final

from msgspec import json

from duly.client.definition import Definition
from duly.client.keepers import Turn
from duly.features.breakers.circuit import FAILED, FEATURE, PREFIX, Position, Terms, circuit_in
from duly.features.breakers.lookout import Lookout
from duly.features.gates import Gates, Line, Waiting
from duly.model.clock import began_by, to_datetime
from duly.model.notes import Error, Failure
from duly.model.writes import Post
from duly.store.procedures import Procedure

_JOBS_PER_TURN: Final = 1000


def keep(gates: Gates, lookout: Lookout, turn: Turn) -> Procedure[None]:
    return _Keeping(gates, lookout, turn).run()


class _Keeping:
    def __init__(self, gates: Gates, lookout: Lookout, turn: Turn) -> None:
        self._core = gates.core
        self._lookout = lookout
        self._turn = turn
        self._name = turn.key.removeprefix(PREFIX)
        self._line = Line(gates, turn, self._applies)
        self._circuit = circuit = circuit_in(turn.state)
        circuit.serial = circuit.serial or turn.now
        circuit.terms = lookout.terms.get(self._name, circuit.terms)
        circuit.since = began_by(circuit.since, turn.now)
        circuit.failures = [began_by(moment, turn.now) for moment in circuit.failures]
        circuit.probes = {ticket: began_by(given, turn.now) for ticket, given in circuit.probes.items()}

    def run(self) -> Procedure[None]:
        turn, circuit = self._turn, self._circuit
        for message in turn.messages:
            if message.body.startswith(FAILED):
                serial, terms = json.decode(message.body.removeprefix(FAILED), type=tuple[int, Terms | None])
                circuit.terms = self._lookout.terms.get(self._name) or terms or circuit.terms
                self._count_failure(serial, message.due)
        self._count_probes()
        yield from self._serve_line()
        circuit.failures = circuit.recent_failures(turn.now)
        wanted = self._next_look()
        if wanted and not turn.now < circuit.alarm <= wanted:
            circuit.alarm = wanted
            turn.add(Post(turn.kind, turn.key, b"", wanted))
        turn.state = json.encode(circuit) if wanted or circuit.position != "closed" else b""
        self._lookout.learn(self._name, circuit)

    def _applies(self, definition: Definition) -> bool:
        return self._lookout.name_for(definition) == self._name

    def _count_failure(self, serial: int, moment: int) -> None:
        """Unless it is closed, only a probe's failure says anything new."""
        circuit = self._circuit
        if circuit.position == "half_open" and serial == circuit.serial:
            self._turn_to("open")
        elif circuit.position == "closed" and circuit.terms and moment >= circuit.since:
            circuit.failures = [*circuit.recent_failures(moment), moment]
            if len(circuit.failures) >= circuit.terms.failures:
                self._turn_to("open")

    def _count_probes(self) -> None:
        circuit = self._circuit
        if (terms := circuit.terms) is None:
            return
        if circuit.position == "open" and self._turn.now >= circuit.since + terms.reset:
            self._turn_to("half_open")
        for ticket, cause in self._line.returned.items():
            circuit.passed += circuit.probes.pop(ticket, None) is not None and cause == b"done"
        if circuit.position == "half_open" and circuit.passed >= terms.probes:
            self._turn_to("closed")

    def _turn_to(self, position: Position) -> None:
        turn, circuit = self._turn, self._circuit
        if position == "open" and circuit.terms:
            probe_at = to_datetime(turn.now + circuit.terms.reset)
            turn.emit("breaker.opened", name=self._name, failures=len(circuit.failures) or 1, probe_at=probe_at)
        else:
            turn.emit(f"breaker.{'closed' if position == 'closed' else 'half_opened'}", name=self._name)
        circuit.turn_to(position, turn.now)

    def _serve_line(self) -> Procedure[None]:
        circuit, line, now = self._circuit, self._line, self._turn.now
        terms, closed = circuit.terms, circuit.position == "closed"
        kills = bool(terms and terms.kills)
        wanted = 0
        if terms and circuit.position == "half_open":
            wanted = terms.probes - circuit.passed - len(circuit.awaited(terms, now))
        count = self._turn.portion(_JOBS_PER_TURN) if closed or kills else wanted
        empties = closed or kills
        for waiting in (yield from line.waiting(count)):
            if closed or waiting.gate is None:
                empties = True
                line.waive(self._stamped(waiting))
            elif wanted > 0:
                wanted -= 1
                line.admit(self._stamped(waiting), circuit.issue(now))
            elif kills:
                self._kill(waiting)
            else:
                line.hold(waiting)
        if line.may_have_more and empties:
            line.call_again()

    def _stamped(self, waiting: Waiting) -> Waiting:
        """So that a worker whose news of the breaker is older than this lets the job start."""
        waiting.notes.features[FEATURE] = self._name, self._circuit.serial
        return waiting

    def _kill(self, waiting: Waiting) -> None:
        turn, job, notes = self._turn, waiting.job, waiting.notes
        error = Error("CircuitOpen", f"the breaker {self._name!r} is open")
        notes.reason = "CIRCUIT_OPEN"
        notes.record(Failure(notes.attempts + 1, notes.reason, error, ended=turn.now))
        if not turn.add_if_apart(self._core.move(job, notes, "dead", "dead")):
            turn.add(waiting.gate.arrival_at(job.id, turn.now) if waiting.gate else ())
            return
        about = {"id": job.id, "task": job.task, "queue": job.queue}
        turn.emit("job.dead", **about, attempts=notes.attempts, reason=notes.reason, error=error)

    def _next_look(self) -> int:
        """0 if there is nothing to wait for."""
        circuit, now = self._circuit, self._turn.now
        if (terms := circuit.terms) is None:
            return 0
        if circuit.position == "open":
            return circuit.since + terms.reset
        if circuit.position == "half_open":
            return min(circuit.awaited(terms, now), default=0)
        forgotten = max([circuit.since, *circuit.failures]) + terms.window
        return forgotten if forgotten > now else 0
