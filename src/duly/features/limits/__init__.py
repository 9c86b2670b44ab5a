"""Concurrency limits, rate limits and strict order, which hold across all workers.

Each limit is a gate (see `features/gates`) with a fixed number of permits. A concurrency permit comes back when its
job's run ends, and a rate's permit one period after its job starts. Strict order is a single permit, which its job
keeps until it has finished.

Read `keeper.py` first. `rules.py` turns a task's `Limit` options into gates, and `permits.py` stores which permits are
in use.
"""

from functools import partial

from duly.client.core import Core
from duly.features.gates.routing import Gates
from duly.features.limits.keeper import ChangedLimitScan, run_turn
from duly.features.limits.options import Limit, Rate, check_limits
from duly.features.limits.rules import KIND, OPTION, LimitRules

__all__ = ["Limit", "Rate", "install"]


def install(core: Core, gates: Gates) -> None:
    rules = LimitRules(gates)
    core.hooks.task_options[OPTION] = check_limits
    core.hooks.on_declare.append(rules.declare)
    core.hooks.on_worker.append(partial(ChangedLimitScan, gates))
    gates.sources.append(rules.extend)
    core.hooks.keepers[KIND] = partial(run_turn, gates)
