"""Lets new jobs into one queue, mostly on the strength of an earlier look."""

import sys
import time
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Final

from msgspec import Struct

from duly.client.core import Core
from duly.features.backpressure.sampler import QueueSampler, describe, sample_queues
from duly.features.backpressure.settings import Pressure, QueueFull
from duly.model.clock import SECOND
from duly.runtime.procedures import Procedure, wait
from duly.store.transactions.orm import has_begun

if TYPE_CHECKING:
    from concurrent.futures import Future

_FRESH: Final = SECOND
_FRESH_WHEN_FULL: Final = SECOND // 5
_PRODUCERS: Final = 8  # each takes this part of the room before it looks again
_MOST_UNSEEN: Final = 1000
_PAUSE: Final = 0.1
_WAIT_FOR_LOOK: Final = 1.0


class _DepthSample(Struct, frozen=True):
    """What a look found. It serves until an instant, or until the door's count of jobs reaches `allowance`.

    Were no job to leave the queue, it would be full when that count reaches `full_at`.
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
    def __init__(self, core: Core, sampler: QueueSampler) -> None:
        self._core = core
        self._sampler = sampler
        self._admitted = 0
        self._sample: _DepthSample | None = None
        self._looking: Future[None] | None = None

    def lets_in(self, jobs: int) -> bool:
        """False if the store must be asked first."""
        sample = self._sample
        if sample and self._admitted < sample.allowance and sample.at <= self._core.client.clock() < sample.until:
            self._admitted += jobs
            return True
        return False

    def wait_for_room(self, jobs: int, transaction: object, timeout: float) -> Procedure[None]:
        """Returns once the queue is under its critical level."""
        client, began = self._core.client, time.monotonic()
        is_locked = not client.store.has_server and has_begun(transaction)
        while (pressure := (yield from self._pressure(transaction, is_locked))).level == "critical":
            left = began + timeout - time.monotonic()
            if left <= 0 or is_locked or client.test_clock:
                raise _refusal(pressure, timeout, is_locked)
            pause = min(left, _PAUSE)
            yield from wait(partial(time.sleep, pause), partial(_sleep, pause))
        self._admitted += jobs

    def _pressure(self, transaction: object, is_locked: bool) -> Procedure[Pressure]:
        from concurrent.futures import Future

        sample = self._sample
        if sample and sample.is_full and sample.at <= self._core.client.clock() < sample.until:
            return sample.pressure
        # Coroutines share a look, however many there are. A thread makes its own: it may be the looker's loop.
        while (looking := self._looking) and (yield from wait(lambda: False, partial(_ends_soon, looking))):
            earlier, sample = sample, self._sample
            if sample and sample is not earlier and (sample.is_full or self._admitted < sample.full_at):
                return sample.pressure
        self._looking = looking = Future()
        looking.set_running_or_notify_cancel()
        try:
            return (yield from self._look(transaction, is_locked))
        finally:
            if self._looking is looking:
                self._looking = None
            looking.set_result(None)

    def _look(self, transaction: object, is_locked: bool) -> Procedure[Pressure]:
        """A caller's transaction may roll back, so nothing is written through it. It is read through only if it has
        SQLite's lock, for which the app's own connection might be waiting.
        """
        core, client, rules, admitted = self._core, self._core.client, self._sampler.rules, self._admitted
        looking = sample_queues(core, [self._sampler], None if is_locked else core.events.deliver)
        if transaction is None or is_locked:
            [pressure] = yield from looking
        else:
            [pressure] = yield from wait(lambda: client.run(looking), lambda: client.arun(looking))
        now, room = client.clock(), (rules.critical_depth or inf) - pressure.depth
        if pressure.level == "critical":
            self._sample = _DepthSample(pressure, now, now + _FRESH_WHEN_FULL, 0, 0)
        else:
            to_warning = rules.warning_depth - pressure.depth if rules.warning_depth else 0
            allowance = min(room / _PRODUCERS, _MOST_UNSEEN, to_warning if to_warning > 0 else inf)
            self._sample = _DepthSample(pressure, now, now + _FRESH, admitted + allowance, admitted + room)
        return pressure


async def _sleep(seconds: float) -> None:
    await sys.modules["asyncio"].sleep(seconds)


async def _ends_soon(looking: "Future[None]") -> bool:
    asyncio = sys.modules["asyncio"]
    done, _ = await asyncio.wait([asyncio.wrap_future(looking)], timeout=_WAIT_FOR_LOOK)
    return bool(done)


def _refusal(pressure: Pressure, timeout: float, is_locked: bool) -> QueueFull:
    if not timeout:
        advice = "Try again later, or wait with .using(wait_for_room=seconds)."
    elif is_locked:
        advice = "It cannot wait here, since no worker can make room while your transaction has SQLite's lock."
    else:
        advice = f"No room came within {timeout:g} s."
    queue, cause = pressure.queue, pressure.cause or "depth"
    message = f"the queue {queue} is at its critical level, or cooling down from it, because of its {cause}"
    return QueueFull(f"{message}: {describe(pressure)}. {advice}", queue, cause, pressure.depth, pressure.error_rate)
