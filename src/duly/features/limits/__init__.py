"""Concurrency limits, rates and strict order, for the whole fleet. Each is a gate that has a number of permits."""

from functools import partial

from duly.client.core import Core
from duly.features.gates import Gates
from duly.features.limits.keeper import ChangedLimitScan, run_turn
from duly.features.limits.options import Limit, Rate, check_limits
from duly.features.limits.rules import KIND, OPTION, LimitRules

__all__ = ["Limit", "Rate", "install"]


def install(core: Core, gates: Gates) -> None:
    rules = LimitRules(gates.sizes)
    core.hooks.task_options[OPTION] = check_limits
    core.hooks.on_declare.append(rules.declare)
    core.hooks.on_worker.append(partial(ChangedLimitScan, core, rules))
    gates.add(KIND, rules, partial(run_turn, gates, rules))
