"""The `Chaos` plugin decides which faults strike a job, records them on it, and carries them out.

The record commits with the enqueue or the start, so it is there even if the fault ends the process.
"""

import os
import signal
from collections.abc import Iterable, Sequence
from sys import maxsize
from typing import Final
from weakref import WeakKeyDictionary

from msgspec import Raw

from duly.client import checks
from duly.client.core import Core
from duly.client.extend.events import log
from duly.client.extend.middleware import Steps
from duly.client.extend.plan import EnqueuePlan, MovePlan
from duly.client.serialization import codec
from duly.client.store_client import StoreClient
from duly.client.tasks.current import CurrentJob
from duly.features.chaos.interceptor import Interceptor
from duly.features.chaos.randomness import Identities, draw
from duly.features.chaos.scenarios import ChaosError, Crash, Duplicate, Fault, Kill, LostReply, Outage, Scenario, Slow
from duly.features.plugins import Plugin
from duly.model.errors import InvalidOption
from duly.model.notes import HISTORY_LENGTH, Notes

FEATURE: Final = "chaos"
ORDER: Final = (Slow, Kill, Crash, Duplicate, Outage, LostReply)

# What can no longer happen in a run once the key has struck, and so must not be recorded.
_RULES_OUT: Final[dict[type, tuple[type, ...]]] = {Kill: ORDER, Crash: (Crash, Duplicate)}
# The worker of `app.testing()` is the test's own thread, and does not wait for a store.
_NEED_A_REAL_WORKER: Final = (Kill, Outage, LostReply)


class Chaos(Plugin):
    """A plugin that injects the faults of these `scenarios`.

    Unless `enabled`, it installs nothing. Without a `seed` it picks one, which workers log.
    """

    def __init__(self, *, enabled: bool, scenarios: Iterable[Scenario], seed: int | None = None) -> None:
        if not isinstance(enabled, bool):  # the string "false" is true
            raise InvalidOption(
                f"enabled must be True or False; got {checks.kind_of(enabled)}. For an environment variable, write "
                'enabled=os.environ.get("CHAOS") == "1".'
            )
        listed = list(scenarios) if isinstance(scenarios, Iterable) else [None]
        if not all(type(scenario) in ORDER for scenario in listed):
            raise InvalidOption("scenarios must be a list of duly's own, such as [chaos.Crash(0.1), chaos.Slow(0.3)].")
        self.enabled = enabled
        self.scenarios: list[Scenario] = list(filter(None, listed))
        self.seed = int.from_bytes(os.urandom(4)) if seed is None else checks.integer("seed", seed, 0, 2**64 - 1)

    def install(self, core: Core) -> None:
        if not self.enabled:
            return
        if any(isinstance(getattr(each, "__self__", None), FaultInjector) for each in core.hooks.middleware):
            raise InvalidOption("this app has a Chaos already. Give all the scenarios to one.")
        injector = FaultInjector(core, self.scenarios, self.seed)
        core.hooks.on_worker.append(injector.on_worker)
        core.hooks.on_enqueue(injector.on_enqueue)
        core.hooks.on_start(injector.on_start)
        core.hooks.middleware.append(injector.around)


class FaultInjector:
    """The hooks and middleware of one `Chaos` plugin."""

    def __init__(self, core: Core, scenarios: Sequence[Scenario], seed: int) -> None:
        self._core = core
        self._names = [type(scenario).__name__ for scenario in scenarios]
        self._seed = seed
        # A scenario's draws depend on its name and its number among those of that name. Adding others changes none.
        labels = [f"{name} {self._names[:index].count(name)}" for index, name in enumerate(self._names)]
        self._scenarios = sorted(zip(labels, scenarios, strict=True), key=lambda pair: ORDER.index(type(pair[1])))
        self._by_client: WeakKeyDictionary[StoreClient, tuple[Identities, Interceptor]] = WeakKeyDictionary()

    def on_worker(self) -> None:
        """Log that chaos is on, and warn of scenarios that cannot strike here."""
        core = self._core
        log.warning("chaos is enabled, with seed %d: %s", self._seed, ", ".join(self._names) or "no scenarios")
        for _, scenario in self._scenarios:
            name = type(scenario).__name__
            for task in sorted((scenario.tasks or set()) - core.tasks.keys()):
                log.warning("chaos: %s is meant for %s, which this worker does not know", name, task)
            if core.client.test_clock and isinstance(scenario, _NEED_A_REAL_WORKER) and scenario.side != "producer":
                log.warning("chaos: %s strikes no run under app.testing(); use a real worker", name)
        core.events.emit("chaos.enabled", scenarios=list(self._names), seed=self._seed)

    def on_enqueue(self, plan: EnqueuePlan) -> None:
        job, call = plan.job, plan.call
        identities, interceptor = self._for_client()
        identity = identities.next(job.task, job.body, call.definition)
        # The caller's own transaction goes over the caller's own connection.
        spared = ORDER if call.transaction is not None else ()
        faults = self._decide(call.definition.name if call.definition else job.task, identity, 0, spared)
        _record(plan.notes, identity, 0, faults)
        interceptor.arm(job.id, faults)
        if faults:
            plan.afterwards.append(lambda: self._announce(job.id, job.task, job.queue, faults))

    def on_start(self, plan: MovePlan) -> None:
        job, definition = plan.job, plan.definition
        if plan.move.state != "running" or definition is None:
            return
        identity, run = plan.notes.features.get(FEATURE) or ("", 0)
        identity = identity or self._for_client()[0].next(job.task, job.body or b"", definition)
        spared = _NEED_A_REAL_WORKER if self._core.client.test_clock else ()
        _record(plan.notes, identity, run + 1, self._decide(definition.name, identity, run + 1, spared))

    def around(self, job: CurrentJob) -> Steps:
        """Middleware that applies the faults recorded for this run."""
        _, run = job.features.get(FEATURE) or ("", 0)
        faults = [fault for fault in _recorded(job.meta) if run and fault["run"] == run]
        self._announce(job.id, job.task, job.queue, faults)
        try:
            yield from _run_with(faults)
        finally:
            self._for_client()[1].arm(job.id, faults)

    def _decide(self, task: str, identity: str, run: int, spared: tuple[type, ...]) -> list[Fault]:
        """Draw the faults of one run, where 0 is the enqueue. No scenario of a `spared` type strikes."""
        faults, other_side = [], "producer" if run else "worker"
        for label, scenario in self._scenarios:
            if scenario.side == other_side or isinstance(scenario, spared) or task not in (scenario.tasks or [task]):
                continue
            strikes, chance = draw(self._seed, label, identity, run)
            if strikes < scenario.probability:
                faults.append({"scenario": type(scenario).__name__, "run": run, **scenario.details(chance)})
                spared += _RULES_OUT.get(type(scenario), ())
        return faults

    def _announce(self, id: str, task: str, queue: str, faults: list[Fault]) -> None:
        for fault in faults:
            log.info("chaos strikes job %s of %s: %s", id, task, fault["scenario"])
            self._core.events.emit("chaos.struck", id=id, task=task, queue=queue, fault=fault)

    def _for_client(self) -> tuple[Identities, Interceptor]:
        """Return the state for the store client in use. `app.testing()` and each child process start afresh."""
        client = self._core.client
        state = self._by_client.get(client) or self._by_client.setdefault(client, (Identities(), Interceptor()))
        client.store.interceptor = state[1]
        return state


def _run_with(faults: list[Fault]) -> Steps:
    """Run the handler as middleware does, with a `yield` for each run, and apply the faults around it."""
    runs = 1
    for fault in faults:
        match fault["scenario"]:
            case "Slow":
                yield fault["delay"]
            case "Kill":
                try:
                    if fault["when"] == "after":
                        yield
                finally:
                    os.kill(os.getpid(), signal.SIGKILL)
                    os._exit(128 + signal.SIGKILL)  # a container's first process is immune to its own signals
            case "Crash":
                raise ChaosError(fault["message"])
            case "Duplicate":
                runs += fault["extra_runs"]
    for _ in range(runs):
        yield


def _recorded(meta: dict[str, object]) -> list[Fault]:
    faults = meta.get(FEATURE)
    return [fault for fault in faults if isinstance(fault, dict) and "run" in fault] if isinstance(faults, list) else []


def _record(notes: Notes, identity: str, run: int, faults: list[Fault]) -> None:
    """Record a run's faults in a job's notes. A hook may be called again, so `features` is replaced, not edited."""
    notes.features = notes.features | {FEATURE: (identity, run)}
    meta = codec.decode(notes.meta) or {}
    # A handler that passes its own meta on to a new job must not pass its faults on with it.
    earlier = [fault for fault in _recorded(meta) if fault["run"] < run]
    if faults or earlier != _recorded(meta):
        meta[FEATURE] = (earlier + faults)[-HISTORY_LENGTH:]
        notes.meta = Raw(codec.untyped_codec("meta").dump(meta, maxsize))
