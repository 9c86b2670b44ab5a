"""The hooks by which a failed attempt reaches its breaker's keeper, in the commit that records it."""

from msgspec import json

from duly.client.extend.plan import EnqueuePlan, MovePlan
from duly.client.tasks.definition import Definition
from duly.features.breakers.cache import OPTION, BreakerCache
from duly.features.breakers.circuit import FAILED, FEATURE, KIND, PREFIX
from duly.model.notes import Notes
from duly.model.writes import Post


def on_enqueue(plan: EnqueuePlan) -> None:
    plan.notes.features[FEATURE] = plan.call.options.extra[OPTION].name, 0


def is_unmarked(definition: Definition, notes: Notes) -> bool:
    """True of a job that was enqueued by a process whose task had no breaker."""
    return FEATURE not in notes.features and OPTION in definition.options.extra


def on_start(plan: MovePlan) -> None:
    assert plan.definition is not None
    plan.notes.features = {**plan.notes.features, FEATURE: (plan.definition.options.extra[OPTION].name, 0)}


def on_move(cache: BreakerCache, plan: MovePlan) -> None:
    notes = plan.notes
    if plan.cause not in ("retry", "dead") or plan.job.state != "running" or not notes.failures:
        return
    noted, serial = notes.features[FEATURE]
    name = cache.name_for(plan.definition) if plan.definition else noted
    if name and notes.failures[-1].reason in ("FAILED", "TIMEOUT"):
        plan.writes.append(Post(KIND, PREFIX + name, FAILED + json.encode((serial, cache.options.get(name)))))
