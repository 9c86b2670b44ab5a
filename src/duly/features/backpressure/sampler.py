"""Measures queues, and keeps each one's stored level up to date.

Producers and workers all sample, so the level is right with either alone. The process whose write changes a level logs
the change and emits its event.
"""

import logging
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Final, TypeAlias

from msgspec import json

from duly.client.core import Core
from duly.client.extend.events import Event, log
from duly.features.backpressure.levels import SharedLevel, next_level
from duly.features.backpressure.settings import Backpressure, Pressure
from duly.model.clock import SECOND
from duly.model.reads import Counts, Read, RecordsByKey, RecordsByPrefix
from duly.model.rows import Record
from duly.model.writes import ABSENT, Add, Put
from duly.runtime.procedures import Procedure, Request, write

Emit: TypeAlias = Callable[[Event], object]

PRESSURE_KEY: Final = "pressure:"
_MOST_TRIES: Final = 3
_SLICES: Final = 10
_MOST_COUNTERS: Final = 1000  # machines whose clocks differ keep different slices
_decode: Final = json.Decoder(SharedLevel).decode


class AttemptCounter:
    """One process's count of the attempts that have ended in one queue. Thread-safe.

    Each sample adds the count to the store, which has a counter of successes and one of failures for each tenth of the
    window. The counters expire, so the error rate fades without anybody's work.
    """

    def __init__(self, queue: str, window: float) -> None:
        self._prefix = f"attempts:{json.encode(queue).decode()}:"
        self._window = round(window * SECOND)
        self._slice = max(1, self._window // _SLICES)
        self._ended: deque[tuple[int, bool, str, int]] = deque()
        self.counters = RecordsByPrefix(self._prefix, _MOST_COUNTERS)

    def count(self, id: str, attempt: int, failed: bool, now: int) -> None:
        self._ended.append((now - now % self._slice, failed, id, attempt))

    def take_writes(self, now: int) -> list[Add]:
        """Return the writes that store what has been counted since the last call."""
        seen = set()  # an outcome may be planned more than once
        with suppress(IndexError):  # another thread is taking them too
            for _ in range(len(self._ended)):
                seen.add(self._ended.popleft())
        totals = Counter((began, failed) for began, failed, _, _ in seen)
        return [
            Add(f"{self._prefix}{began}:{'failed' if failed else 'done'}", count, expires=-left)
            for (began, failed), count in sorted(totals.items())
            if (left := began + self._window - now) > 0
        ]


def _error_rate(counters: list[Record], min_attempts: int) -> float | None:
    """Return the share of attempts that failed, or None if there are too few to tell."""
    attempts = sum(counter.count for counter in counters)
    failed = sum(counter.count for counter in counters if counter.key.endswith(":failed"))
    return failed / attempts if attempts >= min_attempts else None


class QueueSampler:
    """What it takes to measure one queue: its thresholds, its record's key, and its count of attempts."""

    def __init__(self, queue: str, rules: Backpressure) -> None:
        self.queue = queue
        self.rules = rules
        self.key = PRESSURE_KEY + queue
        self.attempts = AttemptCounter(queue, rules.window) if any(rules.thresholds("errors")) else None  # type: ignore[arg-type]


def sample_queues(core: Core, samplers: Sequence[QueueSampler], emit: Emit | None) -> Procedure[list[Pressure]]:
    """Measure these queues, in one exchange and one more for each change. Without `emit`, nothing is written."""
    attempts = [sampler.attempts for sampler in samplers if sampler.attempts]
    adds = [add for each in attempts for add in each.take_writes(core.client.clock())] if emit else []
    reads: list[Read] = [
        Counts([sampler.queue for sampler in samplers]),
        RecordsByKey([sampler.key for sampler in samplers]),
    ]
    answer = yield Request(adds, reads + [each.counters for each in attempts])
    counts, records, *counters = answer.reads
    stored, pressures = {record.key: record for record in records}, []
    for sampler in samplers:
        queue, rules = sampler.queue, sampler.rules
        depth = sum(count.jobs for count in counts if count.queue == queue and count.state in rules.states)
        rate = _error_rate(counters.pop(0), rules.min_attempts) if sampler.attempts else None
        record = stored.get(sampler.key)
        before, after = yield from _update_level(sampler, record, depth, rate, answer.now, may_write=emit is not None)
        pressures.append(pressure := Pressure(queue, after.level, after.cause, depth, rate, after.share))
        if emit:
            _report(core, before, pressure, emit)
    return pressures


def _update_level(
    sampler: QueueSampler, record: Record | None, depth: int, rate: float | None, now: int, may_write: bool
) -> Procedure[tuple[SharedLevel, SharedLevel]]:
    """Store a queue's new level. Return the levels before and after, which are equal unless this call changed it."""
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


def _report(core: Core, before: SharedLevel, now: Pressure, emit: Emit) -> None:
    queue, make = now.queue, core.events.make
    if now.level != before.level:
        severity = logging.INFO if now.level == "normal" else logging.WARNING
        log.log(severity, "queue %s has gone from %s to %s: %s", queue, before.level, now.level, describe(now))
        measures = {"cause": now.cause, "depth": now.depth, "error_rate": now.error_rate}
        emit(make("queue.pressure", queue=queue, level=now.level, previous=before.level, **measures))
    if now.share != before.share:
        log.info("the workers of queue %s now use %d%% of their slots", queue, now.share * 100)
        emit(make("queue.throttled", queue=queue, share=now.share, previous=before.share))


def describe(pressure: Pressure) -> str:
    rate = pressure.error_rate
    return f"{pressure.depth:,} jobs wait" + ("" if rate is None else f", and {rate:.0%} of recent attempts failed")
