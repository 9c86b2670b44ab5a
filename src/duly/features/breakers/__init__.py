"""Circuit breakers, which stop a task's jobs in all workers while what it depends on is failing.

Each failed attempt posts a message to its breaker's keeper, which opens the breaker when there are enough. Workers
cache each breaker's state. One that knows a breaker to be open sends its jobs, as they are about to start, on a detour
to the breaker's gate (see `features/gates`). So a backlog of any depth stops at once, and a closed breaker's jobs pass
no keeper.

Read `circuit.py` first, then `keeper.py`. `cache.py` is the worker's side, and `hooks.py` reports the failures.
"""

from datetime import datetime
from functools import partial

from msgspec import Struct, json

from duly.client import checks
from duly.client.core import Core
from duly.client.extend.stages import Stage
from duly.client.jobs import queries
from duly.client.jobs.audit import audited
from duly.client.tasks.definition import Definition
from duly.features.breakers import hooks
from duly.features.breakers.cache import OPTION, BreakerCache
from duly.features.breakers.circuit import FEATURE, KIND, PREFIX, Circuit, Position, decode_circuit
from duly.features.breakers.keeper import BreakerTurn
from duly.features.breakers.options import Breaker, check_breaker
from duly.features.gates.routing import Gates
from duly.model.clock import to_datetime
from duly.model.errors import InvalidOption
from duly.model.writes import Post, Put
from duly.runtime.procedures import Procedure, write

__all__ = ["Breaker", "BreakerInfo", "Breakers"]


class BreakerInfo(Struct, frozen=True):
    """A breaker at one moment.

    `failures` counts those in the window of a closed breaker. `probe_at` is when an open one will let probes through.
    """

    name: str
    state: Position
    failures: int
    since: datetime | None
    probe_at: datetime | None


class Breakers:
    """`app.breakers`, which shows and resets circuit breakers."""

    def __init__(self, core: Core, gates: Gates) -> None:
        self._core = core
        self._gates = gates
        self._cache = cache = BreakerCache(core)
        core.hooks.task_options[OPTION] = check_breaker
        core.hooks.on_declare.append(self._declare)
        core.hooks.on_enqueue(hooks.on_enqueue, [OPTION], stage=Stage.GATE)
        core.hooks.on_move(partial(hooks.on_move, cache), FEATURE, stage=Stage.GATE)
        core.hooks.on_worker.append(lambda: cache.maintain if cache.options else None)
        core.hooks.keepers[KIND] = lambda turn: BreakerTurn(gates, cache, turn).run()

    def get(self, name: str) -> BreakerInfo:
        """Return the state of the breaker with this name."""
        return self._info(*self._core.client.run(self._find(name)))

    def reset(self, name: str) -> None:
        """Close a breaker now, forget its failures, and let its jobs go."""
        self._core.client.run(self._reset(name))

    def list(self, *, after: str = "", limit: int | None = None) -> list[BreakerInfo]:
        """Return the breakers that this app declares, and any other that is not closed or has recent failures.

        They come in order of name: up to `limit` of them, starting past `after`.
        """
        after, limit = queries.check_page(after, limit)
        stored = self._core.client.run(queries.records(PREFIX, after, limit))
        states = dict.fromkeys(self._cache.options, b"")
        states |= {record.key.removeprefix(PREFIX): record.value for record in stored if record.value}
        return [self._info(name, decode_circuit(states[name])) for name in sorted(states) if name > after][:limit]

    def _declare(self, definition: Definition) -> None:
        if OPTION in definition.options.extra:
            self._cache.declare(definition)
            if self._gates.detour is None:
                self._gates.detour = self._cache.detour
                self._core.hooks.on_start(hooks.on_start, hooks.lacks_breaker_note)

    def _find(self, name: str) -> Procedure[tuple[str, Circuit]]:
        name = checks.name("a breaker's name", name)
        circuit = (yield from self._cache.refresh([name]))[name]
        if not circuit.serial and name not in self._cache.options:
            known = ", ".join(map(repr, sorted(self._cache.options))) or "none"
            raise InvalidOption(f"no breaker is named {name!r}. This app has: {known}.")
        return name, circuit

    def _reset(self, name: str) -> Procedure[None]:
        name, circuit = yield from self._find(name)
        was_closed = circuit.position == "closed"
        circuit.switch_to("closed", self._core.client.clock())
        closing = write((Put(PREFIX + name, json.encode(circuit)), Post(KIND, PREFIX + name, b"")))
        yield from audited(self._core, closing, "breaker.reset", breaker=name)
        self._cache.update(name, circuit)
        if not was_closed:
            self._core.events.emit("breaker.closed", name=name)

    def _info(self, name: str, circuit: Circuit) -> BreakerInfo:
        options, failures = circuit.options, circuit.recent_failures(self._core.client.clock())
        probe_at = to_datetime(circuit.since + options.reset) if options and circuit.position == "open" else None
        since = to_datetime(circuit.since) if circuit.since else None
        return BreakerInfo(name, circuit.position, len(failures), since, probe_at)
