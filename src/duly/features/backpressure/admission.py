"""Decides whether one queue may take new jobs. Most enqueues rely on a recent sample, and do not ask the store."""

import sys
import time
from concurrent.futures import Future
from functools import partial
from math import inf
from typing import Final

from msgspec import Struct

from duly.client.core import Core
from duly.features.backpressure.sampler import QueueSampler, describe, sample_queues
from duly.features.backpressure.settings import Pressure, QueueFull
from duly.model.clock import SECOND
from duly.runtime.procedures import Procedure, wait
from duly.store.transactions.orm import has_begun

_SAMPLE_LASTS: Final = SECOND
_FULL_SAMPLE_LASTS: Final = SECOND // 5
_PRODUCERS: Final = 8  # the number assumed: each fills only its part of the room before it samples again
_MOST_JOBS_PER_SAMPLE: Final = 1000
_POLL_INTERVAL: Final = 0.1
_SHARED_SAMPLE_TIMEOUT: Final = 1.0


class _DepthSample(Struct, frozen=True):
    """One measurement of a queue. It is valid until `until`, or until the count of admitted jobs reaches `allowance`.

    If no job left the queue, it would be full when that count reaches `full_at`.
    """

    pressure: Pressure
    at: int
    until: int
    allowance: float
    full_at: float

    @property
    def is_full(self) -> bool:
        return self.pressure.level == "critical"


class AdmissionControl:
    """One process's check on the jobs that it enqueues to one queue."""

    def __init__(self, core: Core, sampler: QueueSampler) -> None:
        self._core = core
        self._sampler = sampler
        self._admitted = 0  # by this process, since it began
        self._sample: _DepthSample | None = None
        self._sampling: Future[None] | None = None

    def admits_at_once(self, jobs: int) -> bool:
        """Admit these jobs if the last sample allows it. False if the store must be asked first."""
        sample = self._sample
        if sample and self._admitted < sample.allowance and sample.at <= self._core.client.clock() < sample.until:
            self._admitted += jobs
            return True
        return False

    def wait_for_room(self, jobs: int, transaction: object, timeout: float) -> Procedure[None]:
        """Admit these jobs once the queue is under its critical level, or raise `QueueFull` after `timeout`."""
        client, began = self._core.client, time.monotonic()
        is_locked = not client.store.has_server and has_begun(transaction)  # the caller has SQLite's write lock
        while (pressure := (yield from self._current_pressure(transaction, is_locked))).level == "critical":
            left = began + timeout - time.monotonic()
            if left <= 0 or is_locked or client.test_clock:
                raise _queue_full(pressure, timeout, is_locked)
            pause = min(left, _POLL_INTERVAL)
            yield from wait(partial(time.sleep, pause), partial(_sleep, pause))
        self._admitted += jobs

    def _current_pressure(self, transaction: object, is_locked: bool) -> Procedure[Pressure]:
        sample = self._sample
        if sample and sample.is_full and sample.at <= self._core.client.clock() < sample.until:
            return sample.pressure
        # Coroutines wait for a sample that is under way. A thread takes its own: it may be the sampler's event loop.
        while (sampling := self._sampling) and (yield from wait(lambda: False, partial(_ends_soon, sampling))):
            earlier, sample = sample, self._sample
            if sample and sample is not earlier and (sample.is_full or self._admitted < sample.full_at):
                return sample.pressure
        self._sampling = sampling = Future()
        sampling.set_running_or_notify_cancel()
        try:
            return (yield from self._take_sample(transaction, is_locked))
        finally:
            if self._sampling is sampling:
                self._sampling = None
            sampling.set_result(None)

    def _take_sample(self, transaction: object, is_locked: bool) -> Procedure[Pressure]:
        """Measure the queue, and work out how many jobs may be admitted before the next sample.

        A caller's transaction may roll back, so nothing is written through it. It is read through only if it has
        SQLite's lock, for which the app's own connection might be waiting.
        """
        core, client, rules, admitted = self._core, self._core.client, self._sampler.rules, self._admitted
        sampling = sample_queues(core, [self._sampler], None if is_locked else core.events.deliver)
        if transaction is None or is_locked:
            [pressure] = yield from sampling
        else:
            [pressure] = yield from wait(lambda: client.run(sampling), lambda: client.arun(sampling))
        now, room = client.clock(), (rules.critical_depth or inf) - pressure.depth
        if pressure.level == "critical":
            self._sample = _DepthSample(pressure, now, now + _FULL_SAMPLE_LASTS, 0, 0)
        else:
            to_warning = rules.warning_depth - pressure.depth if rules.warning_depth else 0
            allowance = min(room / _PRODUCERS, _MOST_JOBS_PER_SAMPLE, to_warning if to_warning > 0 else inf)
            self._sample = _DepthSample(pressure, now, now + _SAMPLE_LASTS, admitted + allowance, admitted + room)
        return pressure


async def _sleep(seconds: float) -> None:
    await sys.modules["asyncio"].sleep(seconds)


async def _ends_soon(sampling: Future[None]) -> bool:
    asyncio = sys.modules["asyncio"]
    done, _ = await asyncio.wait([asyncio.wrap_future(sampling)], timeout=_SHARED_SAMPLE_TIMEOUT)
    return bool(done)


def _queue_full(pressure: Pressure, timeout: float, is_locked: bool) -> QueueFull:
    if not timeout:
        advice = "Try again later, or wait with .using(wait_for_room=seconds)."
    elif is_locked:
        advice = "It cannot wait here, since no worker can make room while your transaction has SQLite's lock."
    else:
        advice = f"No room came within {timeout:g} s."
    queue, cause = pressure.queue, pressure.cause or "depth"
    message = f"the queue {queue} is at its critical level, or cooling down from it, because of its {cause}"
    return QueueFull(f"{message}: {describe(pressure)}. {advice}", queue, cause, pressure.depth, pressure.error_rate)
