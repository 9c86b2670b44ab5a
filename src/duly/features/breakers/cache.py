"""What one process knows of its breakers. While one is closed, its jobs pass no keeper, and only consult this."""

from collections import deque
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Final

from duly.client.core import Core
from duly.client.extend.middleware import Steps
from duly.client.retry import Snooze
from duly.client.tasks.current import CurrentJob
from duly.client.tasks.definition import Definition
from duly.features.breakers.circuit import FEATURE, KIND, PREFIX, Circuit, StoredOptions, decode_circuit
from duly.features.breakers.options import Breaker
from duly.features.gates import Gate
from duly.model.clock import SECOND
from duly.model.errors import DulyError, InvalidOption, StoreError
from duly.model.notes import Notes
from duly.model.reads import RecordsByKey
from duly.model.writes import Post
from duly.runtime.procedures import Procedure, Request, read

OPTION: Final = "breaker"

_OLDEST_NEWS: Final = 0.1
_TIME_FOR_KEEPER: Final = 0.25


class _CachedState:
    def __init__(self, client: object, options: StoredOptions) -> None:
        self.client = client
        self.asked_at = -inf
        self.serial = 0
        self.bars_below = 0  # jobs that were let through at an earlier serial may not start
        self.failures: deque[float] = deque(maxlen=options.failures)  # in this process
        self.tripped_until = -inf


class BreakerCache:
    def __init__(self, core: Core) -> None:
        self.breakers: dict[str, Breaker] = {}
        self.options: dict[str, StoredOptions] = {}
        self._core = core
        self._states: dict[str, _CachedState] = {}

    def declare(self, definition: Definition) -> None:
        breaker: Breaker = definition.options.extra[OPTION]
        if (first := self.breakers.setdefault(breaker.name, breaker)) != breaker:
            raise InvalidOption(
                f"{definition.name} has {breaker}, but another task has {first}. Breakers that share a name must "
                "agree: make one Breaker and give it to both, or change a name."
            )
        self.options[breaker.name] = StoredOptions.of(breaker)
        definition.middleware.insert(0, partial(self._guard, breaker.name, definition.is_async))

    def name_for(self, definition: Definition) -> str | None:
        breaker = definition.options.extra.get(OPTION)
        return breaker.name if breaker else None

    def detour(self, definition: Definition, notes: Notes) -> Gate | None:
        """In doubt a job goes to the line, where the keeper decides."""
        if (name := self.name_for(definition)) is None:
            return None
        cached = self._state_of(name)
        if _serial(notes.features, name) < cached.bars_below or monotonic() < cached.tripped_until:
            return Gate(KIND, PREFIX + name)
        return None

    def learn(self, name: str, circuit: Circuit, asked_at: float | None = None) -> None:
        asked_at = monotonic() if asked_at is None else asked_at
        if name not in self.options or asked_at < (cached := self._state_of(name)).asked_at:
            return
        if circuit.since and circuit.serial != cached.serial:
            cached.failures.clear()
            cached.tripped_until = -inf
        cached.asked_at, cached.serial = asked_at, circuit.serial
        cached.bars_below = 0 if circuit.position == "closed" else circuit.serial

    def refresh(self, names: list[str]) -> Procedure[dict[str, Circuit]]:
        asked_at = monotonic()
        found = {each.key: each.value for each in (yield from read(RecordsByKey([PREFIX + name for name in names])))}
        circuits = {name: decode_circuit(found.get(PREFIX + name, b"")) for name in names}
        for name, circuit in circuits.items():
            self.learn(name, circuit, asked_at)
        return circuits

    def patrol(self) -> Procedure[None]:
        """For each heartbeat. It calls the keepers whose terms this worker's code has changed."""
        circuits = yield from self.refresh(list(self.options))
        if changed := [name for name, circuit in circuits.items() if circuit.options not in (None, self.options[name])]:
            yield Request([Post(KIND, PREFIX + name, b"") for name in changed])

    def _state_of(self, name: str) -> _CachedState:
        cached, client = self._states.get(name), self._core.client
        if cached is None or cached.client is not client:
            cached = self._states[name] = _CachedState(client, self.options[name])
        return cached

    def _guard(self, name: str, is_async: bool, job: CurrentJob) -> Steps:
        """This runs in the job's slot, where it may wait for the store."""
        cached, client = self._state_of(name), self._core.client
        if monotonic() - cached.asked_at > _OLDEST_NEWS:
            with suppress(StoreError):
                if is_async:
                    yield client.arun(self.refresh([name]))
                else:
                    client.run(self.refresh([name]))
            if _serial(job.features, name) < cached.bars_below:
                raise Snooze
        try:
            yield
        except Exception as error:
            if not isinstance(error, DulyError) and not client.test_clock:
                self._count(cached, self.options[name])
            raise

    def _count(self, cached: _CachedState, options: StoredOptions) -> None:
        """A worker that has seen enough by itself does not run through its prefetched jobs until the keeper hears."""
        failures, now = cached.failures, monotonic()
        failures.append(now)
        with suppress(IndexError):  # another thread has cleared them
            if len(failures) == options.failures and now - failures[0] < options.window / SECOND:
                failures.clear()
                cached.tripped_until = now + _TIME_FOR_KEEPER


def _serial(features: dict[str, tuple[str, int]], name: str) -> int:
    noted, serial = features.get(FEATURE) or ("", 0)
    return serial if noted == name else 0
