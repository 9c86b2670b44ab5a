"""The hooks by which a failed attempt reaches its breaker's keeper, in the commit that records it."""

from msgspec import json

from duly.client.extend.plan import Enqueuing, Moving
from duly.client.tasks.definition import Definition
from duly.features.breakers.cache import OPTION, BreakerCache
from duly.features.breakers.circuit import FAILED, FEATURE, KIND, PREFIX
from duly.model.notes import Notes
from duly.model.writes import Post


def on_enqueue(enqueuing: Enqueuing) -> None:
    enqueuing.notes.features[FEATURE] = enqueuing.call.options.extra[OPTION].name, 0


def is_unmarked(definition: Definition, notes: Notes) -> bool:
    """True of a job that was enqueued by a process whose task had no breaker."""
    return FEATURE not in notes.features and OPTION in definition.options.extra


def on_start(moving: Moving) -> None:
    assert moving.definition is not None
    moving.notes.features = {**moving.notes.features, FEATURE: (moving.definition.options.extra[OPTION].name, 0)}


def on_move(cache: BreakerCache, moving: Moving) -> None:
    notes = moving.notes
    if moving.cause not in ("retry", "dead") or moving.job.state != "running" or not notes.failures:
        return
    noted, serial = notes.features[FEATURE]
    name = cache.name_for(moving.definition) if moving.definition else noted
    if name and notes.failures[-1].reason in ("FAILED", "TIMEOUT"):
        moving.writes.append(Post(KIND, PREFIX + name, FAILED + json.encode((serial, cache.options.get(name)))))
