"""Measures queues, and keeps the fleet's record of each one's level up to date.

Producers and workers all look, so the level is right with either alone. Whoever's write changes it tells of the change.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Final, TypeAlias

from msgspec import json

from duly.client.core import Core
from duly.client.events import Event, log
from duly.features.backpressure.attempts import Attempts, error_rate
from duly.features.backpressure.levels import Standing, judge
from duly.features.backpressure.settings import Backpressure, Pressure
from duly.model.reads import Counts, Read, RecordsByKey
from duly.model.rows import Record
from duly.model.writes import ABSENT, Put
from duly.store.procedures import Procedure, Request, write

Tell: TypeAlias = Callable[[Event], object]

PRESSURE_KEY: Final = "pressure:"
_MOST_TRIES: Final = 3
_decode: Final = json.Decoder(Standing).decode


class Gauge:
    def __init__(self, queue: str, rules: Backpressure) -> None:
        self.queue = queue
        self.rules = rules
        self.key = PRESSURE_KEY + queue
        self.attempts = Attempts(queue, rules.window) if any(rules.thresholds("errors")) else None  # type: ignore[arg-type]


def look(core: Core, gauges: Sequence[Gauge], tell: Tell | None) -> Procedure[list[Pressure]]:
    """One exchange, and one more for each queue that has changed. Without `tell`, it writes nothing."""
    rated = [gauge.attempts for gauge in gauges if gauge.attempts]
    adds = [add for each in rated for add in each.take(core.link.clock())] if tell else []
    reads: list[Read] = [Counts([gauge.queue for gauge in gauges]), RecordsByKey([gauge.key for gauge in gauges])]
    answer = yield Request(adds, reads + [each.counters for each in rated])
    counts, records, *counters = answer.reads
    stored, pressures = {record.key: record for record in records}, []
    for gauge in gauges:
        queue, rules = gauge.queue, gauge.rules
        depth = sum(count.jobs for count in counts if count.queue == queue and count.state in rules.states)
        rate = error_rate(counters.pop(0), rules.min_attempts) if gauge.attempts else None
        before, after = yield from _agree(gauge, stored.get(gauge.key), depth, rate, answer.now, tell is not None)
        pressures.append(pressure := Pressure(queue, after.level, after.cause, depth, rate, after.share))
        if tell:
            _report(core, before, pressure, tell)
    return pressures


def _agree(
    gauge: Gauge, record: Record | None, depth: int, rate: float | None, now: int, may_write: bool
) -> Procedure[tuple[Standing, Standing]]:
    """The standing before and after. They are the same if this look has changed nothing in the store."""
    for _ in range(_MOST_TRIES):
        before = _decode(record.value) if record else Standing()
        after = judge(before, gauge.rules, depth, rate, now)
        if after is before or not may_write:
            break
        refusal = yield from write(Put(gauge.key, json.encode(after), record.stamp if record else ABSENT))
        if refusal is None:
            return before, after
        record = refusal.record
    return after, after


def _report(core: Core, before: Standing, now: Pressure, tell: Tell) -> None:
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
