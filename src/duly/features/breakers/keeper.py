"""The keeper of a breaker counts failures, holds jobs while the breaker is open, and picks the probes."""

from typing import Final

from msgspec import json

from duly.client.extend.keepers import Turn
from duly.features.breakers.cache import BreakerCache
from duly.features.breakers.circuit import FAILED, FEATURE, PREFIX, Position, StoredOptions, decode_circuit
from duly.features.gates.line import Line, WaitingJob
from duly.features.gates.routing import Gates
from duly.model.clock import began_by, to_datetime
from duly.model.notes import Error, Failure
from duly.model.writes import Post
from duly.runtime.procedures import Procedure

_JOBS_PER_TURN: Final = 1000


class BreakerTurn:
    """One turn of a breaker's keeper."""

    def __init__(self, gates: Gates, cache: BreakerCache, turn: Turn) -> None:
        self._core = gates.core
        self._cache = cache
        self._turn = turn
        self._name = turn.key.removeprefix(PREFIX)
        self._line = Line(gates, turn, lambda definition: cache.name_for(definition) == self._name)
        self._circuit = circuit = decode_circuit(turn.state)
        circuit.serial = circuit.serial or turn.now
        circuit.options = cache.options.get(self._name, circuit.options)
        # The store's clock may have been set back.
        circuit.since = began_by(circuit.since, turn.now)
        circuit.failures = [began_by(moment, turn.now) for moment in circuit.failures]
        circuit.probes = {permit_id: began_by(given, turn.now) for permit_id, given in circuit.probes.items()}

    def run(self) -> Procedure[None]:
        turn, circuit = self._turn, self._circuit
        for message in turn.messages:
            if message.body.startswith(FAILED):
                serial, options = json.decode(message.body.removeprefix(FAILED), type=tuple[int, StoredOptions | None])
                circuit.options = self._cache.options.get(self._name) or options or circuit.options
                self._count_failure(serial, message.due)
        self._count_probes()
        yield from self._serve_line()
        circuit.failures = circuit.recent_failures(turn.now)
        wanted = self._next_alarm()
        if wanted and not turn.now < circuit.alarm <= wanted:
            circuit.alarm = wanted
            turn.add(Post(turn.kind, turn.key, b"", wanted))
        turn.state = json.encode(circuit) if wanted or circuit.position != "closed" else b""
        self._cache.update(self._name, circuit)

    def _count_failure(self, serial: int, moment: int) -> None:
        """Count a failure, which may open the breaker. Unless the breaker is closed, only a probe's failure counts."""
        circuit = self._circuit
        if circuit.position == "half_open" and serial == circuit.serial:
            self._switch_to("open")
        elif circuit.position == "closed" and circuit.options and moment >= circuit.since:
            circuit.failures = [*circuit.recent_failures(moment), moment]
            if len(circuit.failures) >= circuit.options.failures:
                self._switch_to("open")

    def _count_probes(self) -> None:
        """Half open the breaker once its reset time has passed, and close it once enough probes have succeeded."""
        circuit = self._circuit
        if (options := circuit.options) is None:
            return
        if circuit.position == "open" and self._turn.now >= circuit.since + options.reset:
            self._switch_to("half_open")
        for permit_id, cause in self._line.returned.items():
            circuit.passed += circuit.probes.pop(permit_id, None) is not None and cause == b"done"
        if circuit.position == "half_open" and circuit.passed >= options.probes:
            self._switch_to("closed")

    def _switch_to(self, position: Position) -> None:
        turn, circuit = self._turn, self._circuit
        if position == "open" and circuit.options:
            probe_at = to_datetime(turn.now + circuit.options.reset)
            turn.emit("breaker.opened", name=self._name, failures=len(circuit.failures) or 1, probe_at=probe_at)
        else:
            turn.emit(f"breaker.{'closed' if position == 'closed' else 'half_opened'}", name=self._name)
        circuit.switch_to(position, turn.now)

    def _serve_line(self) -> Procedure[None]:
        """Release all waiting jobs if the breaker is closed. Otherwise release probes, and hold or kill the rest."""
        circuit, line, now = self._circuit, self._line, self._turn.now
        options, closed = circuit.options, circuit.position == "closed"
        kills = bool(options and options.kills)
        wanted = 0
        if options and circuit.position == "half_open":
            wanted = options.probes - circuit.passed - len(circuit.probe_deadlines(options, now))
        empties = closed or kills
        count = self._turn.batch_size(_JOBS_PER_TURN) if empties else wanted
        for waiting in (yield from line.read_waiting(count)):
            if closed or waiting.gate is None:
                empties = True
                line.waive(self._with_serial(waiting))
            elif wanted > 0:
                wanted -= 1
                line.admit(self._with_serial(waiting), circuit.issue(now))
            elif kills:
                self._kill(waiting)
            else:
                line.hold(waiting)
        if line.may_have_more and empties:
            line.call_again()

    def _with_serial(self, waiting: WaitingJob) -> WaitingJob:
        """Note the current serial on a job, so that a worker whose cached state is older lets it start."""
        waiting.notes.features[FEATURE] = self._name, self._circuit.serial
        return waiting

    def _kill(self, waiting: WaitingJob) -> None:
        """Make a job dead. If its writes clash with another job's in this turn, leave it for the next."""
        turn, job, notes = self._turn, waiting.job, waiting.notes
        error = Error("CircuitOpen", f"the breaker {self._name!r} is open")
        notes.reason = "CIRCUIT_OPEN"
        notes.record(Failure(notes.attempts + 1, notes.reason, error, ended=turn.now))
        if not turn.add_if_disjoint(self._core.move(job, notes, "dead", "dead")):
            turn.add(waiting.gate.due_message(job.id, turn.now) if waiting.gate else ())
            return
        about = {"id": job.id, "task": job.task, "queue": job.queue}
        turn.emit("job.dead", **about, attempts=notes.attempts, reason=notes.reason, error=error)

    def _next_alarm(self) -> int:
        """Return when the state will next change by itself, or 0."""
        circuit, now = self._circuit, self._turn.now
        if (options := circuit.options) is None:
            return 0
        if circuit.position == "open":
            return circuit.since + options.reset
        if circuit.position == "half_open":
            return min(circuit.probe_deadlines(options, now), default=0)
        forgotten = max([circuit.since, *circuit.failures]) + options.window
        return forgotten if forgotten > now else 0
