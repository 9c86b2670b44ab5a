"""The hooks that note a job's breaker, and report a failed attempt to its keeper in the commit that records it."""

from msgspec import json

from duly.client.extend.plan import EnqueuePlan, MovePlan
from duly.client.tasks.definition import Definition
from duly.features.breakers.cache import OPTION, BreakerCache
from duly.features.breakers.circuit import FAILED, FEATURE, KIND, PREFIX
from duly.model.notes import Notes
from duly.model.writes import Post


def on_enqueue(plan: EnqueuePlan) -> None:
    plan.notes.features[FEATURE] = plan.call.options.extra[OPTION].name, 0


def lacks_breaker_note(definition: Definition, notes: Notes) -> bool:
    """Whether the job was enqueued by a process in which its task had no breaker."""
    return FEATURE not in notes.features and OPTION in definition.options.extra


def on_start(plan: MovePlan) -> None:
    assert plan.definition is not None
    plan.notes.features = {**plan.notes.features, FEATURE: (plan.definition.options.extra[OPTION].name, 0)}


def on_move(cache: BreakerCache, plan: MovePlan) -> None:
    notes = plan.notes
    if plan.cause not in ("retry", "dead") or plan.job.state != "running" or not notes.failures:
        return
    noted_name, serial = notes.features[FEATURE]
    name = cache.name_for(plan.definition) if plan.definition else noted_name
    if name and notes.failures[-1].reason in ("FAILED", "TIMEOUT"):
        plan.writes.append(Post(KIND, PREFIX + name, FAILED + json.encode((serial, cache.options.get(name)))))
