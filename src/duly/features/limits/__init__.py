"""Concurrency limits, rate limits and strict order, which hold across all workers.

Each limit is a gate (see `features/gates`) with a fixed number of permits. A concurrency permit comes back when its
job's run ends, and a rate's permit one period after its job starts. Strict order is a single permit, which its job
keeps until it has finished. Under a limit with `cost`, each permit counts as its job's cost.

Read `keeper.py` first. `rules.py` turns a task's `Limit` options into gates, with the help of `arguments.py` and
`names.py`, and `permits.py` stores which permits are in use. `feedback.py` has what handlers tell a limit, and
`operations.py` what operators do to one.
"""

from functools import partial

from duly.client.core import Core
from duly.features.gates.routing import Gates
from duly.features.limits.feedback import Feedback
from duly.features.limits.keeper import ChangedLimitScan, run_turn
from duly.features.limits.names import KIND
from duly.features.limits.operations import Limits
from duly.features.limits.options import Limit, Rate, check_limits
from duly.features.limits.rules import OPTION, LimitRules

__all__ = ["Limit", "Limits", "Rate", "install"]


def install(core: Core, gates: Gates) -> Limits:
    rules = LimitRules(gates)
    core.hooks.task_options[OPTION] = check_limits
    core.hooks.on_declare.append(rules.declare)
    core.hooks.on_worker.append(partial(ChangedLimitScan, gates))
    gates.sources.append(rules.extend)
    core.hooks.keepers[KIND] = partial(run_turn, gates)
    core.ports.limit_feedback = Feedback(gates, rules)
    return Limits(gates, rules)
