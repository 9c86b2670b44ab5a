"""Measures queues, and keeps the fleet's record of each one's level up to date.

Producers and workers all look, so the level is right with either alone. Whoever's write changes it tells of the change.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Final, TypeAlias

from msgspec import json

from duly.client.core import Core
from duly.client.extend.events import Event, log
from duly.features.backpressure.attempts import AttemptCounter, error_rate
from duly.features.backpressure.levels import SharedLevel, next_level
from duly.features.backpressure.settings import Backpressure, Pressure
from duly.model.reads import Counts, Read, RecordsByKey
from duly.model.rows import Record
from duly.model.writes import ABSENT, Put
from duly.runtime.procedures import Procedure, Request, write

Tell: TypeAlias = Callable[[Event], object]

PRESSURE_KEY: Final = "pressure:"
_MOST_TRIES: Final = 3
_decode: Final = json.Decoder(SharedLevel).decode


class QueueSampler:
    def __init__(self, queue: str, rules: Backpressure) -> None:
        self.queue = queue
        self.rules = rules
        self.key = PRESSURE_KEY + queue
        self.attempts = AttemptCounter(queue, rules.window) if any(rules.thresholds("errors")) else None  # type: ignore[arg-type]


def sample_queues(core: Core, samplers: Sequence[QueueSampler], tell: Tell | None) -> Procedure[list[Pressure]]:
    """One exchange, and one more for each queue that has changed. Without `tell`, it writes nothing."""
    rated = [sampler.attempts for sampler in samplers if sampler.attempts]
    adds = [add for each in rated for add in each.take(core.client.clock())] if tell else []
    reads: list[Read] = [
        Counts([sampler.queue for sampler in samplers]),
        RecordsByKey([sampler.key for sampler in samplers]),
    ]
    answer = yield Request(adds, reads + [each.counters for each in rated])
    counts, records, *counters = answer.reads
    stored, pressures = {record.key: record for record in records}, []
    for sampler in samplers:
        queue, rules = sampler.queue, sampler.rules
        depth = sum(count.jobs for count in counts if count.queue == queue and count.state in rules.states)
        rate = error_rate(counters.pop(0), rules.min_attempts) if sampler.attempts else None
        before, after = yield from _agree(sampler, stored.get(sampler.key), depth, rate, answer.now, tell is not None)
        pressures.append(pressure := Pressure(queue, after.level, after.cause, depth, rate, after.share))
        if tell:
            _report(core, before, pressure, tell)
    return pressures


def _agree(
    sampler: QueueSampler, record: Record | None, depth: int, rate: float | None, now: int, may_write: bool
) -> Procedure[tuple[SharedLevel, SharedLevel]]:
    """The standing before and after. They are the same if this look has changed nothing in the store."""
    for _ in range(_MOST_TRIES):
        before = _decode(record.value) if record else SharedLevel()
        after = next_level(before, sampler.rules, depth, rate, now)
        if after is before or not may_write:
            break
        refusal = yield from write(Put(sampler.key, json.encode(after), record.stamp if record else ABSENT))
        if refusal is None:
            return before, after
        record = refusal.record
    return after, after


def _report(core: Core, before: SharedLevel, now: Pressure, tell: Tell) -> None:
    queue, make = now.queue, core.events.make
    if now.level != before.level:
        severity = logging.INFO if now.level == "normal" else logging.WARNING
        log.log(severity, "queue %s has gone from %s to %s: %s", queue, before.level, now.level, describe(now))
        measures = {"cause": now.cause, "depth": now.depth, "error_rate": now.error_rate}
        tell(make("queue.pressure", queue=queue, level=now.level, previous=before.level, **measures))
    if now.share != before.share:
        log.info("the workers of queue %s now use %d%% of their slots", queue, now.share * 100)
        tell(make("queue.throttled", queue=queue, share=now.share, previous=before.share))


def describe(pressure: Pressure) -> str:
    rate = pressure.error_rate
    return f"{pressure.depth:,} jobs wait" + ("" if rate is None else f", and {rate:.0%} of recent attempts failed")
