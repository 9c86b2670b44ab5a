"""One process's copy of its breakers' states. While a breaker is closed, its jobs consult only this."""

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
from duly.features.gates.gate import Gate
from duly.model.clock import SECOND
from duly.model.errors import DulyError, InvalidOption, StoreError
from duly.model.notes import Notes
from duly.model.reads import RecordsByKey
from duly.model.writes import Post
from duly.runtime.procedures import Procedure, Request, read

OPTION: Final = "breaker"

_STATE_CACHED_FOR: Final = 0.1
_TIME_FOR_KEEPER: Final = 0.25


class _CachedState:
    """What this process knows of one breaker."""

    def __init__(self, client: object, options: StoredOptions) -> None:
        self.client = client
        self.asked_at = -inf
        self.serial = 0
        self.min_serial = 0  # a job that the keeper last let through at a lower serial may not start
        self.failures: deque[float] = deque(maxlen=options.failures)  # the times of the latest ones in this process
        self.tripped_until = -inf  # set when this process alone has seen enough failures


class BreakerCache:
    """The breakers that an app declares, and their last known states. Workers' threads share it."""

    def __init__(self, core: Core) -> None:
        self.breakers: dict[str, Breaker] = {}
        self.options: dict[str, StoredOptions] = {}
        self._core = core
        self._states: dict[str, _CachedState] = {}

    def declare(self, definition: Definition) -> None:
        """Remember a task's breaker, and put its check around the task's handler."""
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
        """Return the breaker's gate if this job may not start. In doubt the job goes there, and the keeper decides."""
        if (name := self.name_for(definition)) is None:
            return None
        cached = self._state_of(name)
        if _passed_at(notes.features, name) < cached.min_serial or monotonic() < cached.tripped_until:
            return Gate(KIND, PREFIX + name)
        return None

    def update(self, name: str, circuit: Circuit, asked_at: float | None = None) -> None:
        """Cache a state that was read at `asked_at`, or just now, unless a newer one is cached."""
        asked_at = monotonic() if asked_at is None else asked_at
        if name not in self.options or asked_at < (cached := self._state_of(name)).asked_at:
            return
        if circuit.since and circuit.serial != cached.serial:
            cached.failures.clear()
            cached.tripped_until = -inf
        cached.asked_at, cached.serial = asked_at, circuit.serial
        cached.min_serial = 0 if circuit.position == "closed" else circuit.serial

    def refresh(self, names: list[str]) -> Procedure[dict[str, Circuit]]:
        """Read these breakers' states from the store, and cache them."""
        asked_at = monotonic()
        found = {each.key: each.value for each in (yield from read(RecordsByKey([PREFIX + name for name in names])))}
        circuits = {name: decode_circuit(found.get(PREFIX + name, b"")) for name in names}
        for name, circuit in circuits.items():
            self.update(name, circuit, asked_at)
        return circuits

    def maintain(self) -> Procedure[None]:
        """A worker's maintenance step: refresh all, and wake the keepers whose options this code has changed."""
        circuits = yield from self.refresh(list(self.options))
        if changed := [name for name, circuit in circuits.items() if circuit.options not in (None, self.options[name])]:
            yield Request([Post(KIND, PREFIX + name, b"") for name in changed])

    def _state_of(self, name: str) -> _CachedState:
        cached, client = self._states.get(name), self._core.client
        if cached is None or cached.client is not client:
            cached = self._states[name] = _CachedState(client, self.options[name])
        return cached

    def _guard(self, name: str, is_async: bool, job: CurrentJob) -> Steps:
        """Middleware that refreshes a stale state before the handler runs, and counts the handler's failures.

        This runs in the job's slot, where it may wait for the store.
        """
        cached, client = self._state_of(name), self._core.client
        if monotonic() - cached.asked_at > _STATE_CACHED_FOR:
            with suppress(StoreError):
                if is_async:
                    yield client.arun(self.refresh([name]))
                else:
                    client.run(self.refresh([name]))
            if _passed_at(job.features, name) < cached.min_serial:
                raise Snooze
        try:
            yield
        except Exception as error:
            if not isinstance(error, DulyError) and not client.test_clock:
                self._count_failure(cached, self.options[name])
            raise

    def _count_failure(self, cached: _CachedState, options: StoredOptions) -> None:
        """Trip the breaker locally after enough failures, so that prefetched jobs stop before the keeper has heard."""
        failures, now = cached.failures, monotonic()
        failures.append(now)
        with suppress(IndexError):  # another thread has cleared them
            if len(failures) == options.failures and now - failures[0] < options.window / SECOND:
                failures.clear()
                cached.tripped_until = now + _TIME_FOR_KEEPER


def _passed_at(features: dict[str, tuple[str, int]], name: str) -> int:
    """Return the serial at which this breaker's keeper last let a job through, or 0."""
    noted_name, serial = features.get(FEATURE) or ("", 0)
    return serial if noted_name == name else 0
