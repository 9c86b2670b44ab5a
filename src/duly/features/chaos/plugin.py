"""The plugin with which users turn chaos on."""

import os
from collections.abc import Iterable

from duly.client import checks
from duly.client.core import Core
from duly.features.chaos.injector import ORDER, FaultInjector
from duly.features.chaos.scenarios import Scenario
from duly.features.plugins import Plugin
from duly.model.errors import InvalidOption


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
